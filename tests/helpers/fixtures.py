"""Fixtures for every test."""

import pytest

import timlpy as tl

from .paths import on_path


@pytest.fixture(params=tl.cpu_info().available)
def isa(request):
    """Run the test on each instruction set, with dead arena bytes set to NaN."""
    with on_path(request.param):
        yield request.param
