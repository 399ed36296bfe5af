"""What a prediction's convolutions take over, and the kernels that work on planes."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import network_with, normal, random_weights
from helpers.paths import assert_plan_holds, on_path
from helpers.plans import planned_ops
from helpers.reference import Trace
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl
from timlpy._backends.cpu.lending import lending_of

BATCH = 3


def network(shape, layers, weights=None, **options):
    layers = [tl.Input(shape, name="x"), *layers]
    options = {"max_batch_size": BATCH, "loss": "mse", **options}
    return network_with(layers, weights, **options) if weights else tl.Network(layers, **options)


def check(shape, *layers):
    """On each instruction set, from arrays that can be read in place and from others."""
    rng, plain = np.random.default_rng(0), network(shape, layers)
    weights, x = random_weights(plain, rng), normal(rng, BATCH, *shape)
    expected = Trace(plain, x, weights).output
    for threads, isa in enumerate(reversed(tl.cpu_info().available), 1):
        with on_path(isa, poison=threads != 2):
            net = network(shape, layers, weights, threads=threads)
            assert_close(net.predict(x), expected, what=f"on {isa}")
            assert_close(net.predict(x[:1]), expected[:1], what=f"one sample on {isa}")
            assert_close(net.predict(x.astype(np.float64)), expected, what=f"doubles on {isa}")
            assert_close(net.evaluate(x, expected + 1).loss, 1, what=f"loss on {isa}")
            assert_plan_holds(net, training=False)


def ops(shape, *layers):
    return [op for op, _ in planned_ops(network(shape, layers, threads=1), isa="avx512")]


def gate(channels, source="x"):
    mean = tl.Pooling("global", method="mean", inputs=[source])
    return mean, tl.Conv(channels, 1), tl.Nonlinear("sigmoid", name="g"), tl.Multiply(inputs=[source, "g"])


CONVOLUTIONS = {
    "pointwise": ((20, 5, 7), tl.Conv(70, 1)),
    "strided": ((20, 9, 7), tl.Conv(24, 3, stride=2, padding=1)),
    "long": ((600, 2, 5), tl.Conv(19, 1)),
    "after-zeros": ((64, 5, 7), tl.Nonlinear("relu"), tl.Conv(64, 1)),
    "depthwise": ((35, 6, 11), tl.Scale(), tl.Conv(35, 3, groups=35, padding=1)),
    "planar-depthwise": ((35, 6, 11), tl.Conv(35, 3, groups=35, padding=1)),
    "depthwise-sequence": ((40, 19), tl.Conv(19, 5, groups=19)),
    "groups": ((40, 5, 5), tl.Conv(40, 3, groups=20)),
    "planar": ((3, 17, 21), tl.Conv(2, 3)),
    "transposed": ((20, 4, 5), tl.ConvTranspose(19, 3, stride=2)),
    "added": ((20, 5, 7), tl.Conv(20, 1, name="y"), tl.BatchNorm(name="z"), tl.Add(inputs=["z", "x"])),
}
OTHER_PRODUCTS = {
    "winograd": ((32, 16, 16), tl.Conv(32, 3, padding=1)),
    "dilated": ((32, 25, 23), tl.Conv(32, 3, dilation=2, padding=2)),
    "narrow": ((19, 6, 7), tl.Conv(2, 3)),
    "folded": ((8, 4, 5), tl.ConvTranspose(4, 3, groups=4)),
    "thin": ((600,), tl.Linear(3)),
}


@pytest.mark.parametrize("function", ["silu", "prelu"])
@pytest.mark.parametrize("name", CONVOLUTIONS | OTHER_PRODUCTS)
def test_an_activation_after_any_product(name, function):
    layers = *(CONVOLUTIONS | OTHER_PRODUCTS)[name], tl.Nonlinear(function)
    assert any(op.arguments.get("activates") for op in ops(*layers)) == (name in CONVOLUTIONS)
    check(*layers)


@pytest.mark.parametrize("function", ["hard_swish", "gelu", "leaky_relu", "elu", "tanh", "mish", "abs"])
def test_any_activation_in_a_concat(function):
    branch = tl.Conv(21, 1), tl.Nonlinear(function, name="y")
    check((20, 5, 7), *branch, tl.Concat(inputs=["x", "y"]))


@pytest.mark.parametrize(
    "after", [tl.Nonlinear("relu"), tl.BatchNorm(), tl.Nonlinear("tanh"), tl.Add(inputs=["y", "x"])]
)
def test_nothing_joins_ahead_of_an_activation(after):
    check((20, 5, 7), tl.Conv(20, 1), tl.Nonlinear("silu", name="y"), after)


@pytest.mark.parametrize(("channels", "outputs"), [(19, 19), (40, 70), (530, 9)])
def test_a_gate_goes_into_the_next_weights(channels, outputs):
    added = [tl.Add(inputs=["y", "x"])] if channels == outputs else []
    layers = (channels, 13, 11), *gate(channels), tl.Conv(outputs, 1, name="y"), *added
    assert "combine" not in [op.kind for op in ops(*layers)]
    check(*layers)


def test_a_gate_before_a_thin_linear_layer_is_applied():
    layers = (20, 512), *gate(512), tl.Linear(8)
    assert "thin_linear" in [op.kind for op in ops(*layers)]
    check(*layers)


def test_a_gated_map_that_others_read_is_made():
    *start, _ = gate(20)
    product = tl.Multiply(inputs=["g", "x"], name="gated")
    check((20, 9, 9), *start, product, tl.Conv(20, 1, name="y"), tl.Add(inputs=["y", "gated"]))


@settings(max_examples=20)
@given(
    channels=st.sampled_from([16, 21, 70]),
    outputs=st.sampled_from([9, 16, 50, 70]),
    size=st.sampled_from([(33, 35), (2, 700), (70, 18)]),
    kernel=st.sampled_from([3, 3, 5, (1, 4)]),
    stride=st.integers(1, 2),
    dilation=st.sampled_from([1, 1, 2]),
    padding=st.tuples(*[st.integers(0, 2)] * 4),
    between=st.sampled_from([[], [tl.BatchNorm(), tl.Nonlinear("relu")], [tl.Nonlinear("prelu")]]),
    after=st.sampled_from([[], [tl.Scale(), tl.Nonlinear("relu6")], [tl.Nonlinear("hard_swish")]]),
)
def test_any_separable_convolution(
    channels, outputs, size, kernel, stride, dilation, padding, between, after
):
    depthwise = tl.Conv(channels, kernel, stride=stride, dilation=dilation, padding=padding, groups=channels)
    check((channels, max(size[0], 9), size[1]), depthwise, *between, tl.Conv(outputs, 1), *after)


@pytest.mark.parametrize(
    ("stride", "outputs", "joins"), [(1, 20, True), (1, 64, True), (2, 20, True), (2, 64, False)]
)
def test_a_separable_convolution_is_one_op_unless_that_takes_memory(stride, outputs, joins):
    added = [tl.Add(inputs=["y", "x"])] if (stride, outputs) == (1, 20) else []
    depthwise = tl.Conv(20, 3, stride=stride, padding=1, groups=20)
    layers = (20, 34, 36), depthwise, tl.Conv(outputs, 1, name="y"), *added
    assert ("separable_conv" in [op.kind for op in ops(*layers)]) == joins
    check(*layers)


@pytest.mark.parametrize("isa", tl.cpu_info().available)
@pytest.mark.parametrize("live", [0.1, 0.6])
def test_channels_that_are_zero_in_neighbouring_pixels_are_skipped_rightly(isa, live):
    rng, shape = np.random.default_rng(0), (150, 12, 13)
    layers = tl.Nonlinear("relu"), tl.Conv(70, 3, stride=2, padding=1), tl.Nonlinear("relu"), tl.Conv(40, 1)
    x = normal(rng, BATCH, *shape) * (rng.random((BATCH, 150, 12, 1)) < live)
    with on_path(isa):
        plain = network(shape, layers)
        weights = random_weights(plain, rng)
        assert_close(network(shape, layers, weights).predict(x), Trace(plain, x, weights).output)


@pytest.mark.parametrize("outputs", [33, 48, 64, 88])
@pytest.mark.parametrize("cols", [16, 17, 23, 24])
def test_a_tile_of_any_size_skips_only_its_own_terms(outputs, cols):
    """The marks of a last, short run of terms once kept bits of the run before."""
    rng, shape = np.random.default_rng(0), (81, 1, cols)
    layers = tl.Nonlinear("relu"), tl.Conv(outputs, 1)
    x = np.abs(normal(rng, BATCH, *shape)) * (np.arange(81) % 2).astype(np.float32)[:, None, None]
    plain = network(shape, layers)
    weights = random_weights(plain, rng)
    net, expected = network(shape, layers, weights), Trace(plain, x, weights).output
    for count in 1, BATCH:
        assert_close(net.predict(x[:count]), expected[:count])


def test_fused_layers_run_in_bands():
    shape, rng = (16, 64, 32), np.random.default_rng(0)
    wide = tl.Conv(96, 1), tl.Nonlinear("silu"), tl.Conv(96, 3, groups=96, padding=1), tl.Nonlinear("gelu")
    layers = *gate(16), tl.Conv(16, 1), *wide, tl.Conv(16, 1), tl.Conv(2, 3)
    free, x = network(shape, layers, max_batch_size=1), normal(rng, 1, *shape)
    weights = random_weights(free, rng)
    tight = network(shape, layers, weights, max_batch_size=1, memory_budget=400 << 10)
    banded = [op for op, _ in planned_ops(tight) if op.rows]
    assert any(op.arguments.get("activates") for op in banded)
    assert "separable_conv" in [op.kind for op in banded]
    assert_close(tight.predict(x), Trace(free, x, weights).output)


# Each with the op that reads the caller's planes, and the one that writes them.
PLANES = {
    "three-channels": ((3, 40, 70), [tl.Conv(3, 1)], "planar_conv", "planar_conv"),
    "one-to-many": ((1, 30, 41), [tl.Conv(21, 3, padding=1), tl.BatchNorm()], None, "planar_conv"),
    "narrow-groups": ((60, 17, 19), [tl.Conv(75, 1, groups=15)], "planar_conv", "planar_conv"),
    "transposed": ((9, 16, 21), [tl.ConvTranspose(3, 4, stride=2, padding=1)], "planar_conv", "planar_conv"),
    "depthwise": ((35, 40, 33), [tl.Conv(35, 5, groups=35, padding=2)], *["planar_depthwise"] * 2),
    "small-depthwise": ((200, 7, 7), [tl.Conv(200, 3, stride=2, groups=200)], *["planar_depthwise"] * 2),
    "first-layer": ((3, 40, 50), [tl.Conv(20, 3, stride=2, padding=1)], "conv", None),
    "narrow-first-layer": ((2, 50, 50), [tl.Conv(8, 3, stride=2, padding=1)], "narrow_conv", None),
    "log-softmax": ((21, 23, 25), [tl.Softmax(log=True)], "softmax", "softmax"),
    "last-softmax": ((30, 23, 25), [tl.Conv(19, 1), tl.Softmax()], None, "softmax"),
    "global-mean": ((37, 13, 21), [tl.Pooling("global", method="mean")], "pool", None),
    "global-max": ((37, 13, 21), [tl.Pooling("global"), tl.Nonlinear("relu")], "pool", None),
}


@pytest.mark.parametrize("name", PLANES)
def test_the_callers_planes_are_used_where_they_lie(name):
    shape, layers, reader, writer = PLANES[name]
    net = network(shape, layers, threads=1)
    steps = [op for op, _ in planned_ops(net, isa="avx512")]
    lending = lending_of(steps, net.layers[:1])
    kinds = {
        lending.owners[buffer].role: op.kind
        for op in steps
        for buffer in op.buffers()
        if buffer in lending.planar and op.kind not in ("input", "copy", "loss")
    }
    assert (kinds.get("input"), kinds.get("output")) == (reader, writer)
    check(shape, *layers)


@settings(max_examples=25)
@given(
    kind=st.sampled_from([tl.Conv, tl.ConvTranspose]),
    inputs=st.integers(1, 9),
    outputs=st.integers(1, 8),
    groups=st.sampled_from([1, 1, 2, 7]),
    size=st.tuples(st.integers(9, 20), st.integers(33, 70)),
    kernel=st.sampled_from([1, 2, 3, (1, 5), (4, 2)]),
    stride=st.sampled_from([1, 2, (3, 2), (2, 3)]),
    dilation=st.integers(1, 2),
    padding=st.integers(0, 3),
    after=st.sampled_from([[], [tl.Scale(), tl.Nonlinear("relu")], [tl.Pooling(2)]]),
)
def test_any_convolution_to_few_channels(
    kind, inputs, outputs, groups, size, kernel, stride, dilation, padding, after
):
    options = {"stride": 1 if kind is tl.Conv else stride, "dilation": dilation, "padding": padding}
    check((groups * inputs, *size), kind(groups * outputs, kernel, groups=groups, **options), *after)


@pytest.mark.parametrize("layer", [tl.Conv(3, 3, padding=1), tl.ConvTranspose(2, (1, 2), stride=(1, 2))])
def test_planes_go_into_a_concat(layer):
    other = tl.Resize(scale=(1, 2)) if isinstance(layer, tl.ConvTranspose) else tl.Scale()
    layers = (5, 16, 20), layer, tl.Scale(name="y"), tl.Scale(inputs=["x"]), other, tl.Scale(name="z")
    layers += (tl.Concat(inputs=["z", "y"]),)
    assert "planar_conv" in [op.kind for op in ops(*layers)]
    check(*layers)


@pytest.mark.parametrize("channels", [3, 40])
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_an_enlarged_map_goes_into_a_concat_or_a_map_of_its_own(channels, method):
    first, second = (tl.Resize(scale=(3, 4), method=method, inputs=["x"], name=name) for name in "ab")
    check((channels, 4, 100), first, second, tl.Scale(name="c"), tl.Concat(inputs=["a", "c"]))


def test_a_few_channels_of_a_slice_are_scaled():
    check((70, 5), tl.Slice(1, 3, axis=2), tl.Scale(), tl.Nonlinear("relu"))


def test_planes_give_the_same_bits_in_any_batch_and_on_any_threads():
    shape = 8, 40, 50
    layers = tl.Conv(2, 3), tl.Conv(16, 1), tl.Nonlinear("silu", name="y"), *gate(16, "y"), tl.Conv(8, 1)
    x = normal(np.random.default_rng(0), 5, *shape)
    first, *others = (
        network(shape, layers, max_batch_size=size, threads=threads, seed=0).predict(x)
        for size, threads in ((1, 1), (1, 3), (5, 2))
    )
    for each in others:
        np.testing.assert_array_equal(each, first)
