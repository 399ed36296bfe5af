"""What Winograd's method must not change, and the option that turns it off."""

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close, assert_small, gradient_errors
from helpers.layer_checks import LayerCase, check_on_every_path
from helpers.plans import planned_ops
from helpers.reference import Trace

import timlpy as tl


def uses_winograd(net, training=False):
    return any("winograd" in op.kind for op, _ in planned_ops(net, training=training))


def strokes(rng, samples, channels, side):
    x = np.zeros((samples, channels, side, side), np.float32)
    for sample in x:
        row, col = rng.integers(0, side - 5, 2)
        sample[rng.integers(channels), row : row + 5, col] = rng.uniform(0.5, 1, 5)
    return x


@pytest.mark.parametrize(("kernel", "groups"), [(3, 1), (5, 1), (3, 2)])
def test_a_stroke_on_black_has_the_gradients_of_float64(isa, kernel, groups):
    rng, layers = np.random.default_rng(kernel), [tl.Input((32 * groups, 28, 28))]
    for _ in range(2):
        conv = tl.Conv(32 * groups, kernel, padding="same", groups=groups)
        conv.bias = np.zeros(32 * groups)
        layers += [conv, tl.Nonlinear("relu")]
    net = tl.Network([*layers, tl.Linear(3), tl.Softmax()], max_batch_size=4, seed=0)
    x, y = strokes(rng, 4, 32 * groups, 28), np.arange(4) % 3
    assert uses_winograd(net, training=True)
    assert_small(gradient_errors(net.gradients(x, y), Trace(net, x, training=True).gradients(y)), 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_outputs_are_zero_exactly_where_a_direct_sum_is(isa, seed):
    rng, kernel = np.random.default_rng(seed), (3, 5)[seed % 2]
    shape = (int(rng.integers(33, 50)), *map(int, rng.integers(28, 36, 2)))
    layers = [tl.Input(shape), tl.Conv(32, kernel, padding=int(rng.integers(kernel)), bias=False)]
    net = tl.Network(layers, max_batch_size=3, seed=seed)
    x = rng.normal(size=(3, *shape)) * (rng.random((3, *shape)) < 0.001)
    fast, direct = net.predict(x), net.copy(winograd=False).predict(x)
    assert uses_winograd(net) and 0.1 < np.mean(direct == 0) < 0.9
    assert not fast[direct == 0].any()
    assert_close(fast, direct)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("channels", "layer"),
    [
        (32, tl.Conv(32, 3, padding=1)),
        (35, tl.Conv(41, 5, padding=1)),
        (80, tl.Conv(32, 3, dilation=2, padding=2)),
        (64, tl.Conv(48, 3, groups=2)),
        (70, tl.ConvTranspose(40, 3)),
    ],
    ids=repr,
)
def test_a_nan_or_an_infinity_spoils_only_the_outputs_in_its_reach(isa, channels, layer, dtype):
    net = tl.Network([tl.Input((channels, 39, 42)), layer], max_batch_size=3, dtype=dtype, seed=0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, channels, 39, 42)).astype(np.float16)
    marked = np.zeros(x.shape, bool)
    for row, col in (0, 0), (38, 41), *((5 + 9 * i, 2 + 9 * j + i) for i, j in np.ndindex(4, 4)):
        marked[rng.integers(3), rng.integers(channels), row, col] = True
    finite, moved = Trace(net, x).output, Trace(net, x + 1e9 * marked).output
    reached = abs(moved - finite) > 1e-3
    assert uses_winograd(net)
    for value in np.nan, np.inf:
        found = net.predict(np.where(marked, value, x))
        assert np.array_equal(~np.isfinite(found), reached)
        assert_close(found[~reached], finite[~reached], TOLERANCE[dtype])
    infinite = np.isinf(found)
    assert infinite.sum() > 0.9 * reached.sum()  # the others meet two infinities
    assert np.array_equal(np.sign(found[infinite]), np.sign(moved - finite)[infinite])


def test_a_tile_that_goes_the_direct_way_keeps_what_is_fused_into_it(isa):
    block = [tl.BatchNorm(), tl.Nonlinear("relu"), tl.Conv(32, 3, padding=1, name="conv")]
    net = tl.Network(
        [tl.Input((32, 28, 28), name="x"), *block, tl.Add(["x", "conv"]), tl.Clip(-1, 1)], seed=0
    )
    x = np.random.default_rng(0).normal(size=(1, 32, 28, 28))
    expected = Trace(net, x).output
    x[0, 5, 13, 14] = expected[0, :, 12:15, 13:16] = np.nan
    assert uses_winograd(net)
    np.testing.assert_allclose(net.predict(x), expected, atol=1e-4)


def test_the_option_is_planned_saved_and_copied(tmp_path):
    layers = [tl.Input((32, 28, 28)), tl.Conv(32, 3), tl.Conv(32, 3)]
    net = tl.Network(layers, winograd=False, max_batch_size=2)
    net.save(tmp_path / "direct.timl")
    for each in net, net.copy(), net.share(), tl.load(tmp_path / "direct.timl"):
        assert each.winograd is False and not uses_winograd(each, training=True)
    assert uses_winograd(tl.load(tmp_path / "direct.timl", winograd=True), training=True)
    with pytest.raises(TypeError, match="winograd must be True or False"):
        tl.Network(layers, winograd="no")


def holds_filters(net, **options):
    return {op.phase for op, _ in planned_ops(net, **options) if op.arguments.get("holds_filters")}


@pytest.mark.parametrize(
    ("shape", "conv"),
    [
        ((40, 37, 50), tl.Conv(45, 3, padding=1)),
        ((80, 61, 58), tl.Conv(24, 3)),
        ((34, 30, 45), tl.Conv(70, 3, padding=1, groups=2)),
        ((20, 27, 33), tl.Conv(37, 5, padding=2)),
    ],
)
def test_filters_that_are_held_from_band_to_band(shape, conv):
    case = LayerCase(shape, [tl.BatchNorm(), conv], probe=False, paths=(0, 4, -2, -1))
    net = tl.Network(case.all_layers(), max_batch_size=case.batch, loss="mse", threads=1)
    assert holds_filters(net, training=True, isa="avx2") == {"forward", "backward"}
    check_on_every_path(case)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_tile_that_is_summed_directly_leaves_the_held_filters_alone(dtype):
    net = tl.Network([tl.Input((32, 60, 60)), tl.Conv(32, 3, padding=1)], dtype=dtype, threads=1, seed=0)
    x = np.random.default_rng(0).random((1, 32, 60, 60), np.float32)
    assert holds_filters(net)
    expected = net.predict(x)
    x[0, 3, 1, 1] = np.nan
    np.testing.assert_array_equal(net.predict(x)[..., 4:, :], expected[..., 4:, :])
