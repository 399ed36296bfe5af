"""Every layer against the float64 reference, on every instruction set, with 1, 2 and 3 threads."""

import pytest
from support.layer_cases import CASES
from support.layer_checks import check_on_every_path, check_outputs
from support.paths import on_path

import timlpy as tl


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_update(name):
    check_on_every_path(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_float16_outputs(name):
    for isa in tl.cpu_info().available:
        with on_path(isa):
            check_outputs(CASES[name], dtype="float16", threads=2)
