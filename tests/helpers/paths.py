"""The code paths of this machine: instruction sets and thread counts."""

import itertools
import os
from unittest import mock

import timlpy as tl


def cpu_paths():
    """Every (instruction set, threads) pair that the tests cover."""
    return list(itertools.product(tl.cpu_info().available, (1, 2, 3)))


def on_path(isa, *, poison=True):
    """Networks built inside this context use `isa`; with `poison`, their dead arena bytes are NaN."""
    return mock.patch.dict(os.environ, {"TIMLPY_ISA": isa} | ({"TIMLPY_POISON": "1"} if poison else {}))


def assert_plan_holds(net, *, training):
    planned = net.memory(training=training).planned
    assert net.allocated == planned, f"allocated {net.allocated}, planned {planned} (training={training})"


def smallest_budget(build, *, training):
    """The minimum that `build(memory_budget=...)` asks for when nothing fits."""
    try:
        build(memory_budget=1).memory(training=training)
    except tl.MemoryBudgetError as error:
        return error.minimum
    raise AssertionError("a budget of one byte was accepted")
