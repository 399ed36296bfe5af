"""Holds an exported file to its forecast and to Python's results."""

import numpy as np
import pytest

import timlpy as tl
from helpers.exported import Program
from helpers.random_networks import each_array
from helpers.reference import by_name

MOST_STACK = 1024


def least_ram(net, **options):
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        net.memory(ram=1, **options)
    return refusal.value.minimum


def exported(net, folder, machine, seed, **options):
    """In turn with the default plan, the leanest and the fastest."""
    options["ram"] = (None, least_ram(net, **options), "1 GiB")[seed % 3]
    program = Program(net, folder, machine, **options)
    assert (
        program.macros["ARENA_BYTES"]
        == net.memory(**options).working
        <= (options["ram"] if seed % 3 == 1 else 2**30)
    )
    return program


def predictions(program, net, x):
    """Each sample starts from a fresh state."""
    for row in range(len(next(iter(by_name(x, net.inputs).values())))):
        program.reset().predict(each_array(lambda array, row=row: array[row : row + 1], x))
    *rows, stack = program.stack().results()
    assert stack <= MOST_STACK
    return {name: np.stack([row[index] for row in rows]) for index, name in enumerate(net.outputs)}


def check_integers(small, x, program):
    rng = np.random.default_rng(0)
    raw = {name: array[: small.max_batch_size] for name, array in by_name(x, small.inputs).items()}
    for name in (name for name in raw if small[name].quantization):
        kind = np.iinfo(small[name].precision[1])
        raw[name] = rng.integers(kind.min, kind.max + 1, raw[name].shape, kind.dtype)
    expected = by_name(small.predict(raw, quantized=True), small.outputs)
    for name, actual in predictions(program, small, raw).items():
        assert actual.dtype == expected[name].dtype
        if small.memory().float_layers:  # a float that rounds the other way is a whole step
            assert np.mean(abs(actual.astype(float) - expected[name]) > 1.01) < 0.02
        else:
            assert np.array_equal(actual, expected[name])
