"""`quantize(weights=...)` and `quantize(flash=...)`."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.tolerance import assert_within, floats

import timlpy as tl

X = normal(np.random.default_rng(0), 300, 64)


def network():
    """Rounding "frail" to 4 bits is far worse than rounding "sturdy", whose weights nearly have 4 already."""
    net = randomised(
        [tl.Input(64), tl.Linear(64, name="frail"), tl.Linear(64, name="sturdy"), tl.Scale(name="s")]
    )
    net["sturdy"].weight = np.random.default_rng(1).integers(-7, 8, (64, 64)) / 32
    return net


def flash_of(net):
    return net.memory(target="portable").read_only


def in_4_bits(net):
    return [layer.name for layer in net.layers if layer.precision[0] == "int4"]


def test_4_bit_weights_keep_a_classifiers_answers_and_are_reported(digits):
    small = digits.net.quantize(digits.x, weights="int4")
    assert_within(small, digits.net, digits.x)
    assert small.evaluate(*digits.test).accuracy > digits.net.evaluate(*digits.test).accuracy - 0.01
    assert flash_of(small) < 0.6 * flash_of(digits.small)
    assert "With 4-bit weights: conv1, linear1" in str(small.memory())
    assert "int8, int4 weights" in str(small.compare(digits.net, digits.x[:5]))


def test_flash_takes_the_layers_that_suffer_least_and_no_more():
    net = network()
    whole = flash_of(net.quantize(X))
    for flash, expected in (whole, []), (whole - 1, ["sturdy"]), (whole - 3000, ["frail", "sturdy"]):
        small = net.quantize(X, flash=flash)
        assert in_4_bits(small) == expected and flash_of(small) <= flash
        assert_within(small, net, X)
    assert in_4_bits(net.quantize(X, flash=whole - 1, weights={"sturdy": "int8"})) == ["frail"]
    assert in_4_bits(net.quantize(X, flash="1 MiB", tolerance=None)) == []


@pytest.mark.parametrize(
    "options", [{}, {"tolerance": None}, {"maps": "int16"}, {"weights": {"frail": "int8"}}], ids=str
)
def test_a_flash_that_nothing_meets_gives_the_least_that_does(options):
    net = network()
    with pytest.raises(tl.MemoryBudgetError, match="flash is 100 bytes, but the constants need") as caught:
        net.quantize(X, flash=100, **options)
    least = caught.value.minimum
    assert flash_of(net.quantize(X, flash=least, **options)) == least
    with pytest.raises(tl.MemoryBudgetError):
        net.quantize(X, flash=least - 1, **options)


def test_wider_maps_count_in_the_flash():
    net = network()
    net["frail"].bias = np.full(64, 1000)
    net["sturdy"].bias = -1000 * net["sturdy"].weight.sum(1)
    flash = flash_of(net.quantize(X, tolerance=None))
    small = net.quantize(X, flash=flash)
    assert small["frail"].precision[1] == "int16" and in_4_bits(small) and flash_of(small) <= flash
    assert_within(small, net, X)


@pytest.mark.parametrize(
    "options", [{"weights": "int4"}, {"weights": {"frail": "int4"}}, {"flash": 6500}], ids=str
)
def test_4_bit_weights_that_miss_the_tolerance_are_named_and_never_made_float(options):
    net = network()
    with pytest.raises(ValueError, match=r"frail: its weights have 4 bits, so nothing meets .* off by \d"):
        net.quantize(X, tolerance=0.02, **options)
    assert floats(net.quantize(X, tolerance=0.02)) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int2"}, "weights must be .*'int4'"),
        ({"weights": {"linear9": "int4"}}, "weights names 'linear9', but there is no such layer"),
        ({"weights": {"frail": "float32"}}, "frail: its format in weights"),
        ({"weights": {"s": "int4"}}, "s: weights asks for int4, but it has no float matrix"),
        ({"weights": {"frail": "int4"}, "maps": {"frail": "float32"}}, "frail: .* maps makes it float32"),
        ({"flash": "plenty"}, "flash"),
        ({"flash": -1}, "flash"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        network().quantize(X, **options)
