"""The kernels for awkward shapes and for zeros: that a plan picks them, and that they are right."""

import math

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.layer_checks import LayerCase, check_on_every_path, check_outputs
from helpers.paths import on_path
from helpers.plans import planned_ops
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl


def case(shape, *layers, **options):
    """One count of threads on each instruction set."""
    return LayerCase(shape, list(layers), paths=(0, 4, 8), **options)


def relu():
    return tl.Nonlinear("relu")


def skips(op):
    return op.kind == "conv" and "marks" in op.arguments


def gradient_skips(op):
    return op.kind == "conv_gradient" and "marks" in op.arguments


def is_(kind):
    return lambda op: op.kind == kind


def reads_in_place(op):
    return op.kind == "conv" and op.arguments["backward"] and "staged" not in op.arguments


def undilated(op):
    return op.kind == "winograd" and op.arguments["input"].map.col_stride > op.arguments["input"].map.channels


def residual(channels):
    return relu(), tl.Conv(channels, 1, name="y"), tl.Add(inputs=["y", "x"])


NARROW, THIN, GROUPS = is_("narrow_conv"), is_("thin_linear"), is_("depthwise")

# Each case, and what its plan for AVX-512 must hold.
CASES = {
    "one-channel": (case((1, 6, 70), tl.Conv(1, 3, padding=1)), NARROW),
    "one-channel-of-5": (case((1, 7, 131), tl.Conv(1, (2, 5), dilation=(2, 1))), NARROW),
    "one-channel-strided": (case((1, 9, 40), tl.Conv(1, 3, stride=2)), NARROW),
    "long-filter": (case((150, 1), tl.Conv(1, 65, padding=32)), NARROW),
    "filter-bank": (case((90, 1), tl.Conv(8, 33, stride=2)), NARROW),
    "two-outputs": (case((19, 6, 7), tl.Conv(2, 3, padding=1), tl.BatchNorm()), NARROW),
    "three-outputs-dilated": (case((6, 9, 9), tl.BatchNorm(), tl.Conv(3, 3, dilation=2)), NARROW),
    "four-outputs-added": (case((4, 5, 7), *residual(4)), NARROW),
    "seven-outputs-a-group": (case((42, 5, 6), tl.Conv(14, 2, groups=2)), NARROW),
    "transposed-to-one": (case((9, 5, 6), tl.ConvTranspose(1, 3, stride=2)), NARROW),
    "transposed-with-gaps": (case((9, 5, 6), tl.ConvTranspose(2, 2, stride=3)), NARROW),
    "small-linear": (case((51,), tl.Linear(2), batch=70), NARROW),
    "groups-of-2": (case((70, 5, 11), tl.Conv(70, 3, groups=35, padding=1)), GROUPS),
    "groups-of-3": (case((39, 6, 9), tl.BatchNorm(), tl.Conv(39, 3, groups=13, stride=2)), GROUPS),
    "groups-of-4-to-8": (case((20, 4, 9), tl.Conv(40, (1, 5), groups=5, padding=(0, 2))), GROUPS),
    "groups-of-2-to-5": (case((22, 5, 5), tl.Conv(55, 2, groups=11)), GROUPS),
    "groups-of-4-to-1": (case((76, 5, 5), tl.BatchNorm(), tl.Conv(19, 3, groups=19)), GROUPS),
    "slices-7x7": (case((99, 3, 9), tl.Conv(99, 7, groups=99, padding=3), batch=2), GROUPS),
    "slices-strided": (case((197, 3, 9), tl.Conv(197, 5, stride=2, groups=197, padding=2), batch=2), GROUPS),
    "slices-3x3": (case((515, 3, 9), tl.Conv(515, 3, groups=515, padding=1), batch=2), GROUPS),
    "slices-13x13": (case((35, 3, 9), tl.Conv(35, 13, groups=35, padding=6), batch=2), GROUPS),
    "slices-multiplied": (case((35, 3, 9), tl.Conv(105, 7, groups=35, padding=3), batch=2), GROUPS),
    "slices-in-pairs": (case((70, 3, 9), tl.Conv(70, 7, groups=35, padding=3), batch=2), GROUPS),
    "thin": (case((1100,), tl.Linear(8)), THIN),
    "thin-after-a-norm": (case((513,), tl.BatchNorm(), tl.Linear(5), batch=19), THIN),
    "thin-on-steps": (
        case(
            (4, 530), tl.Linear(2, name="a"), tl.Linear(2, inputs=["x"], name="b"), tl.Add(inputs=["a", "b"])
        ),
        THIN,
    ),
    "thin-on-samples": (case((2100,), tl.Linear(2), probe=False), THIN),
    "zeros-64": (case((64, 5, 7), *residual(64)), skips),
    "zeros-40-to-45": (case((40, 5, 7), relu(), tl.Conv(45, 1), batch=2), skips),
    "zeros-to-96": (case((70, 3, 7), relu(), tl.Conv(96, 1, bias=False)), gradient_skips),
    "zeros-to-150": (case((33, 7, 9), tl.BatchNorm(), relu(), tl.Conv(150, 1), batch=2), gradient_skips),
    "zeros-in-windows": (case((70, 7, 7), relu(), tl.Conv(58, 3, stride=2, padding=1), batch=2), skips),
    "zeros-dilated": (case((32, 5, 9), relu(), tl.Conv(64, 2, dilation=(2, 9), padding=(0, 4))), skips),
    "zeros-in-groups": (case((96, 4, 5), relu(), tl.Conv(132, 1, groups=2)), gradient_skips),
    "zeros-linear": (case((600,), relu(), tl.Linear(40), batch=17), skips),
    "zeros-in-padding": (case((40, 5, 6), tl.Conv(50, 3, dilation=4, padding=4)), skips),
    "transposed-in-tiles": (case((9, 4, 5), tl.ConvTranspose(19, (2, 3), stride=(2, 3))), reads_in_place),
    "few-channels-scaled": (case((5, 4, 9), tl.Scale(), tl.Nonlinear("tanh")), is_("combine")),
    "few-channels-gated": (
        case((6, 4, 9), tl.Pooling("global", method="mean", name="y"), tl.Multiply(inputs=["x", "y"])),
        is_("combine"),
    ),
    "softmax-of-21": (case((21, 3, 7), tl.Softmax(), tl.Scale()), is_("softmax")),
    "log-softmax-of-64": (case((64,), tl.Softmax(log=True), batch=19), is_("softmax")),
    "dilated-in-parts": (case((32, 25, 23), tl.Conv(32, 3, dilation=2, padding=2), batch=1), undilated),
    "dilated-added": (
        case(
            (32, 37, 35), tl.Conv(32, 3, dilation=3, padding=3, name="y"), tl.Add(inputs=["y", "x"]), batch=1
        ),
        undilated,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plan_picks_the_kernel(name):
    layers, is_wanted = CASES[name]
    net = tl.Network(layers.all_layers(), max_batch_size=layers.batch, loss="mse", threads=1)
    isa = "avx2" if is_wanted is gradient_skips else "avx512"  # which sums gradients densely
    ops = [op for training in (False, True) for op, _ in planned_ops(net, training=training, isa=isa)]
    assert any(map(is_wanted, (op for op in ops if op.layer != "probe")))


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_update(name):
    check_on_every_path(CASES[name][0])
    check_outputs(CASES[name][0], dtype="float16", threads=2)


@settings(max_examples=30)
@given(
    channels=st.sampled_from([3, 8, 16, 21, 40]),
    size=st.tuples(st.integers(1, 6), st.integers(1, 30)),
    kernel=st.sampled_from([(3, 3), (5, 5), (2, 7), (1, 9), (3, 4), (7, 1), (2, 11)]),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 3),
    padding=st.tuples(*[st.integers(0, 3)] * 4),
)
def test_any_depthwise_convolution(channels, size, kernel, stride, dilation, padding):
    least = (dilation * (kernel[i] - 1) + 1 - padding[i] - padding[i + 2] for i in (0, 1))
    conv = tl.Conv(channels, kernel, stride=stride, dilation=dilation, padding=padding, groups=channels)
    check_on_every_path(case((channels, *map(max, size, least)), conv, batch=2))


@pytest.mark.parametrize("method", ["max", "mean"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (2, 2), ((2, 5), 1), ("global", None)])
@pytest.mark.parametrize("channels", [3, 70])
def test_pooling_of_many_pixels(method, kernel, stride, channels):
    padding = 0 if kernel == "global" else 1
    pooling = tl.Pooling(kernel, stride=stride, padding=padding, method=method)
    check_outputs(case((channels, 3, 27), pooling, batch=2), threads=2)


@pytest.mark.parametrize("isa", [isa for isa in tl.cpu_info().available if isa.startswith("avx")])
@pytest.mark.parametrize("share", [0.02, 0.5])
@pytest.mark.parametrize("by_channel", [False, True])
def test_a_sample_has_the_same_bits_whether_zeros_are_skipped_or_not(isa, share, by_channel):
    """Whether they are depends on the other samples too."""
    rng = np.random.default_rng(0)
    layers = [tl.Input((600, 2, 4)), relu(), tl.Conv(100, 1), tl.Scale()]
    x = np.abs(normal(rng, 8, 600, 2, 4))
    kept = rng.random((1, 600, 1, 1) if by_channel else x.shape) < share
    among_dense = np.concatenate([(x * kept)[:1], x[1:]])
    with on_path(isa):
        net = tl.Network(layers, max_batch_size=8, threads=1, seed=0)
        assert any(skips(op) for op, _ in planned_ops(net))
        np.testing.assert_array_equal(net.predict(x * kept)[0], net.predict(among_dense)[0])


@pytest.mark.parametrize(
    "shape", [(c, 5, 23) for c in (1, 2, 3, 4, 5, 16, 37)] + [(300, 2, 3), (3, 300, 1), (19, 34, 32)]
)
@pytest.mark.parametrize("isa", tl.cpu_info().available)
def test_a_change_of_layout_moves_every_value(isa, shape):
    x = normal(np.random.default_rng(0), 3, *shape)
    with on_path(isa):
        net = tl.Network([tl.Input(shape), tl.Nonlinear("abs")], max_batch_size=3, threads=2)
        for lent in x, x[:, ::-1], x[:, :, ::-1], x[::-1, :, :, ::-1], np.asfortranarray(x), x.astype(">f8"):
            np.testing.assert_array_equal(net.predict(lent), np.abs(lent))


@pytest.mark.parametrize("layer", [tl.LSTM, tl.GRU])
@pytest.mark.parametrize("options", [{"sequence": True}, {"reverse": True}, {"stateful": True}])
def test_a_long_sequence_in_stretches_gives_what_a_batch_of_it_does(layer, options):
    x = normal(np.random.default_rng(0), 1, 1500, 3).repeat(8, axis=0)
    one, many = (
        tl.Network([tl.Input((1500, 3)), layer(64, **options)], max_batch_size=n, threads=1, seed=0)
        for n in (1, 8)
    )
    cells = [sum(op.kind.endswith("_cell") for op, _ in planned_ops(net)) for net in (one, many)]
    assert cells == [2, 1]
    for _ in range(2):
        assert_close(one.predict(x[:1])[0], many.predict(x)[0])


def test_a_layer_of_one_output_stores_only_its_weights():
    net = tl.Network([tl.Input((100_000,)), tl.Linear(1)], max_batch_size=1)
    assert net.memory(training=False).parameters < 1.01 * 4 * 100_000


@pytest.mark.parametrize("isa", tl.cpu_info().available)
@pytest.mark.parametrize(
    ("shape", "layer"), [((51,), tl.Linear(2)), ((1, 6, 9), tl.Conv(2, 3)), ((90, 1), tl.Conv(1, 65))]
)
def test_an_infinite_input_to_few_outputs_makes_no_nan(isa, shape, layer):
    x = normal(np.random.default_rng(0), math.prod(shape), math.prod(shape))
    np.fill_diagonal(x, -np.inf)
    with on_path(isa):
        y = tl.Network([tl.Input(shape), layer], seed=0).predict(x.reshape(-1, *shape))
    assert np.isinf(y).reshape(len(y), -1).any(axis=1).all()
    assert not np.isnan(y).any()


@pytest.mark.parametrize("features", [9, 100, 600])
def test_a_small_classifier_gives_a_sample_the_same_bits_in_any_batch(features):
    x = normal(np.random.default_rng(0), 70, features)
    layers = [tl.Input((features,)), tl.Linear(3), tl.Softmax()]
    first, *others = (tl.Network(layers, max_batch_size=size, seed=0).predict(x) for size in (1, 4, 70))
    for each in others:
        np.testing.assert_array_equal(each, first)
