"""Each variant of Helium's assembly and intrinsics gives Python's bits, under each compiler."""

import functools

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.exported import MACHINES
from helpers.integer_checks import FORMATS, is_all_int8

import timlpy as tl
from benchmarks.cycles import estimate


def convolutions():
    """Whole and ragged blocks, with each ending. Tiny weights make long biases; huge ones, large factors."""
    for name in "plain", "relu", "tiny", "huge":
        yield tl.Conv(7, 3, padding=1, inputs="x", name=name)
        yield from [tl.Nonlinear("relu6")] * (name != "plain")
        for kernel in 3, 5:
            options = {"padding": kernel // 2, "groups": 19, "name": f"{name} {kernel}"}
            yield tl.Conv(19, kernel, inputs="x", **options)
            yield from [tl.Nonlinear("relu6")] * (name != "plain")


def others():
    yield tl.Conv(6, 1, inputs="x", name="narrow")
    yield tl.Conv(9, 1)
    yield tl.Conv(19, 1, inputs="narrow", name="other")
    yield tl.Add(inputs=["x", "other"])
    yield tl.Add(inputs=["x", "x"])
    yield tl.Nonlinear("hard_swish", inputs="x")
    for method in "max", "mean":
        yield tl.Pooling(3, stride=2, padding=1, method=method, inputs="x")
        yield tl.Pooling("global", method=method, inputs="x")
    yield tl.Reshape((6, -1), inputs="x", name="steps")
    yield tl.LSTM(9, sequence=True)
    yield tl.RNN(10, inputs="steps", sequence=True)
    yield tl.GRU(10, inputs="steps", sequence=True)
    yield tl.GRU(5, inputs="steps", sequence=True, reset_after=False)


@functools.cache
def every_variant(formats):
    net = randomised([tl.Input((19, 6, 7), name="x"), *convolutions(), *others()], threads=1)
    for name, factor in ("tiny", 1e-4), ("huge", 1e4):
        for layer in net[name], net[f"{name} 3"], net[f"{name} 5"]:
            layer.weight = factor * layer.weight
    x = normal(np.random.default_rng(0), 4, 19, 6, 7)
    small = net.quantize(x, tolerance=None, **FORMATS[formats])
    assert is_all_int8(small)
    return small, 1.3 * x[:2]


def ran(formats, **options):
    """`estimate` raises an error if any bit differs."""
    MACHINES["m55"].require()
    MACHINES["clang"].require()
    return estimate(*every_variant(formats), core="cortex-m55", **options)


@pytest.mark.parametrize("formats", FORMATS)
def test_each_format(formats):
    result = ran(formats)
    assert result.stack <= 1024
    tiles = {name.partition(".")[0] for name in result.functions}
    assert {"conv_tile", "depthwise_tile"} <= tiles
    assert ({"long_conv_tile", "long_depthwise_tile"} <= tiles) == ("int16" in formats)


@pytest.mark.parametrize(
    ("compiler", "level", "formats"),
    [
        ("clang", "2", "int8"),
        ("clang", "s", "int16"),
        ("clang", "0", "int16 with int4"),
        ("gcc", "0", "int4"),
    ],
)
def test_other_compilers_and_levels(compiler, level, formats):
    ran(formats, compiler=compiler, level=level, profile=False)
