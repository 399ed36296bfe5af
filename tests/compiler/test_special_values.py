"""Zeros, infinities, NaN and extreme sizes, through the functions, the moves and the normalisations."""

import random

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.layer_cases.table import FURTHER_ACTIVATIONS
from helpers.random_networks import seeds
from helpers.reference import Trace
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl

SIZES = 0, 1e-30, 1e-10, 1e-3, 0.5, 1, 2, 5, 10, 20, 50, 80, 88.5, 100, 1e4, 1e10, 1e20, 3e38, np.inf
VALUES = np.array([[np.nan, *SIZES, *np.negative(SIZES)]], np.float32)
FUNCTIONS = [tl.Nonlinear(function) for function in (*FURTHER_ACTIVATIONS, "log", "sqrt", "reciprocal")]
FUNCTIONS += [tl.Nonlinear("power", alpha=alpha) for alpha in (0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 0.3)]
FUNCTIONS += [tl.Clip(-1, 2), tl.Clip(0.5), tl.Clip(high=-0.5)]


def in_pytorch(layer):
    """The layer's values and slopes at VALUES, from double precision."""
    from helpers.torch_twin import KINDS, torch

    x = torch.tensor(VALUES, dtype=torch.float64, requires_grad=True)
    y = KINDS[layer._kind](layer, layer._arguments(), {}, x)
    y.sum().backward()
    return y.detach().float().numpy()[0], x.grad.float().numpy()[0]


@pytest.mark.parametrize("layer", FUNCTIONS, ids=repr)
def test_a_function_matches_pytorch_everywhere(isa, layer):
    found, (expected, _) = tl.Network([tl.Input(VALUES.size), layer]).predict(VALUES)[0], in_pytorch(layer)
    function, alpha = (layer._arguments().get(key) for key in ("function", "alpha"))
    if function == "power" and alpha % 1:
        found, expected = found[:-1], expected[:-1]  # no root of minus infinity is better than another
    # A gate that has closed is right to within its rounding, and subnormal numbers count as zero.
    least = 1e-8 if function in ("gelu", "gelu_tanh", "mish") else 1e-37
    assert_allclose(found, expected, rtol=2e-5, atol=least)


@pytest.mark.parametrize("layer", FUNCTIONS, ids=repr)
def test_a_slope_matches_pytorch_wherever_it_is_finite(isa, layer):
    values, slopes = in_pytorch(layer)
    finite = (np.abs(values) < 1e15) & (np.abs(slopes) < 1e15) & np.isfinite(VALUES[0])
    finite &= ~np.isin(
        VALUES[0], [bound for bound in layer._arguments().values() if layer._kind == "clip" and bound]
    )
    x, values, slopes = VALUES[:, finite], values[finite], slopes[finite]
    net = tl.Network([tl.Input(x.size), tl.Scale(), layer], loss="mse")
    misses = np.maximum(np.abs(values), 1)
    found = net.gradients(x, [values - misses])["scale1.bias"] * x.size / 2 / misses
    assert_allclose(found, slopes, rtol=1e-4, atol=1e-6)


def test_maximum_lets_nan_through_from_either_side(isa):
    first, second = np.meshgrid(VALUES, VALUES)
    net = tl.Network([*(tl.Input(VALUES.size, name=name) for name in "ab"), tl.Maximum(["a", "b"])])
    assert_array_equal(net.predict({"a": first, "b": second}), np.maximum(first, second))


def test_log_softmax_keeps_what_softmax_would_round_to_zero(isa):
    net = tl.Network([tl.Input(3), tl.Softmax(log=True)])
    assert_allclose(
        net.predict([[1000, 0, -1000], [-np.inf, 5, 5]]),
        [[0, -1000, -2000], [-np.inf, *np.log([0.5, 0.5])]],
        1e-6,
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "layer",
    [
        *(tl.Slice(1, None, step, axis=axis) for axis in (1, 2, 3) for step in (1, 2, -1)),
        *(
            tl.Pad((2, 1), mode=mode, axis=axis)
            for mode in ("constant", "reflect", "edge")
            for axis in (None, 1)
        ),
        tl.Resize(scale=(2, 1.5)),
        tl.Resize(scale=2, method="linear"),
        tl.Resize((7, 9), method="linear", coordinates="align_corners"),
        tl.ConvTranspose(3, 2, stride=3, groups=3),
    ],
    ids=repr,
)
def test_a_nan_or_an_infinity_reaches_only_the_values_that_depend_on_it(isa, layer, dtype):
    net = tl.Network([tl.Input((3, 4, 5)), layer], dtype=dtype, seed=0)
    marks = np.eye(60).reshape(-1, 3, 4, 5)
    reached = np.abs(Trace(net, marks).output - Trace(net, 0 * marks).output) > 1e-9
    assert_array_equal(np.isnan(net.predict(np.where(marks, np.nan, 1))), reached)
    assert_array_equal(np.isinf(net.predict(np.where(marks, np.inf, 1))), reached)


NORMALISATIONS = [tl.LayerNorm(), tl.GroupNorm(1), tl.GroupNorm(18)]


@pytest.mark.parametrize("layer", NORMALISATIONS, ids=repr)
def test_a_normalisation_survives_a_large_mean(isa, layer):
    x = 10_000 + normal(np.random.default_rng(0), 2, 18, 30, 31)
    net = tl.Network([tl.Input(x.shape[1:]), layer])
    assert_close(net.predict(x), Trace(net, x).output)


@pytest.mark.parametrize("layer", NORMALISATIONS, ids=repr)
def test_a_flat_map_is_normalised_to_zero(isa, layer):
    x = np.ones((3, 18, 12, 5)) * np.reshape([0.7, 33.3, -1234.5678], (3, 1, 1, 1))
    assert_allclose(tl.Network([tl.Input(x.shape[1:]), layer]).predict(x), 0, atol=1e-5)


@pytest.mark.parametrize("seed", seeds(40))
def test_a_nan_reaches_only_what_it_must_in_any_convolution(isa, seed):
    pick = random.Random(seed).choice
    groups, inputs = pick([(1, 1), (1, 3), (1, 5), (1, 40), (2, 9), (6, 2), (20, 1)])
    settings = {"stride": pick([1, 1, 2]), "dilation": pick([1, 1, 2]), "padding": pick([0, 1, 2])}
    conv = tl.Conv(groups * pick([1, 2, 3, 8, 40]), pick([1, 2, 3, 3, 5, (1, 3)]), groups=groups, **settings)
    shape = groups * inputs, 19, 22
    net = tl.Network([tl.Input(shape), *pick([[], [tl.Nonlinear("relu")]]), conv], max_batch_size=2, seed=0)
    x = normal(np.random.default_rng(seed), 2, *shape)
    marks = np.zeros(x.shape)
    marks[(pick(range(2)), *(pick(range(size)) for size in shape))] = 1e9
    reached = np.abs(Trace(net, x + marks).output - Trace(net, x).output) > 1e-3
    assert_array_equal(np.isnan(net.predict(np.where(marks, np.nan, x))), reached)
