"""The passes that a training step's ops take over from their neighbours: that they do, and are right."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.layer_checks import LayerCase, check_on_every_path
from helpers.paths import on_path
from helpers.plans import planned_ops
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl


def case(shape, *layers, **options):
    """One count of threads on each instruction set."""
    return LayerCase(shape, list(layers), paths=(0, 4, 8), **options)


def whole(shape, *layers, **options):
    """After a BatchNorm, as the layers before the first one run in slices."""
    return case(shape, tl.BatchNorm(), tl.Nonlinear("tanh"), *layers, **options)


def normed(function="silu", **names):
    return tl.BatchNorm(), tl.Nonlinear(function, **names)


def depthwise(channels, kernel=3, **options):
    return tl.Conv(channels, kernel, groups=channels, **options)


def room(channels):
    """Layers whose maps backward lets go, so that a fused op may hold more."""
    return tl.Conv(channels, 1), tl.Scale()


def gate(channels, source):
    squeezed = tl.Pooling("global", method="mean"), tl.Conv(channels, 1), tl.Nonlinear("sigmoid", name="gate")
    return *squeezed, tl.Multiply(inputs=[source, "gate"])


def training_ops(layers, isa="avx2", **options):
    net = tl.Network(layers.all_layers(), max_batch_size=layers.batch, loss="mse", threads=2, **options)
    return [op for op, _ in planned_ops(net, training=True, isa=isa) if op.layer != "probe"]


def totals(kind, part):
    return lambda op: op.kind == kind and getattr(op.arguments.get("totals"), part, None)


def both_gradients(*fields):
    return lambda op: op.kind == "depthwise_backward" and all(op.arguments.get(each) for each in fields)


def scatters(op):
    return op.kind == "winograd_scatter"


def takes_the_gate(op):
    return op.kind == "scaled_activation_backward" and op.arguments["factor"] and op.arguments["mean"]


# Each case, and what its plan must hold.
CASES = {
    "moments": (whole((9, 13, 17), tl.Conv(70, 1), tl.BatchNorm(), batch=5), totals("conv", "counts")),
    "moments-by-strips": (whole((300,), tl.Linear(290), tl.BatchNorm(), batch=37), totals("conv", "counts")),
    "moments-of-groups": (
        whole((30, 9, 7), tl.Conv(57, 3, stride=2, groups=3), tl.BatchNorm()),
        totals("conv", "counts"),
    ),
    "moments-of-depthwise": (
        whole((150, 9, 11), depthwise(150, stride=2), tl.BatchNorm()),
        totals("depthwise", "counts"),
    ),
    "moments-of-winograd": (
        whole((32, 18, 15), tl.Conv(41, 3, padding=1), tl.BatchNorm()),
        totals("winograd", "counts"),
    ),
    "sums": (case((21, 3, 4), *normed("relu6"), tl.Conv(40, 1), *room(99)), totals("conv", "products")),
    "sums-of-phases": (
        case((35, 12, 13), tl.BatchNorm(), tl.Conv(20, 3, stride=2, padding=1), *room(300)),
        totals("conv", "products"),
    ),
    "sums-without-a-bias": (
        case((20, 5, 6), tl.Scale(bias=False), tl.Conv(9, 1), *room(40)),
        totals("conv", "products"),
    ),
    "sums-of-winograd": (
        case((41, 18, 15), tl.BatchNorm(), tl.Conv(32, 3, padding=1), *room(90)),
        totals("winograd", "products"),
    ),
    "sums-with-a-multiplier": (
        case((50, 6, 9), tl.BatchNorm(), tl.Conv(150, 3, groups=50), *room(200)),
        totals("depthwise", "products"),
    ),
    "sums-of-two-readers": (
        case(
            (20, 5, 6), tl.BatchNorm(name="n"), tl.Conv(20, 1, name="y"), tl.Add(inputs=["y", "n"]), *room(40)
        ),
        totals("conv", "products"),
    ),
    **{
        function: (
            case((20, 3, 7), *normed(function), tl.Conv(9, 1)),
            totals("scaled_activation_backward", "products"),
        )
        for function in ("silu", "hard_swish", "gelu", "mish", "elu", "leaky_relu")
    },
    "tanh": (case((20, 3, 7), *normed("tanh")), lambda op: op.kind == "scaled_activation"),
    "group-norm": (
        case((24, 9, 9), tl.GroupNorm(4), tl.Nonlinear("gelu"), batch=5),
        totals("scaled_activation_backward", "products"),
    ),
    "linear-silu": (case((40,), *normed(), batch=37), totals("scaled_activation_backward", "products")),
    "gate": (case((37, 15, 17), *normed(name="a"), *gate(37, "a")), takes_the_gate),
    "gate-and-a-third-reader": (
        case((20, 5, 6), *normed(name="a"), *gate(20, "a"), tl.Scale(name="g"), tl.Add(inputs=["g", "a"])),
        lambda op: op.kind == "scaled_activation_backward",
    ),
    "depthwise-between-norms": (
        case((20, 3, 4), *normed("relu"), depthwise(20, padding=1), *normed("relu"), *room(80)),
        both_gradients("result", "slope", "totals"),
    ),
    "depthwise-in-boxes": (
        case(
            (150, 21, 37),
            tl.BatchNorm(),
            depthwise(150, stride=2, padding=1),
            tl.BatchNorm(),
            *room(1500),
            batch=2,
        ),
        both_gradients("result", "totals"),
    ),
    "depthwise-before-a-scale": (
        case((20, 6, 7), depthwise(20, 5, padding=2, bias=False), tl.Scale(), *room(80)),
        both_gradients("result"),
    ),
    "depthwise-with-a-shortcut": (
        case(
            (20, 6, 7),
            depthwise(20, padding=1, name="y"),
            tl.Add(inputs=["y", "x"]),
            tl.BatchNorm(),
            *room(80),
        ),
        lambda op: op.kind == "depthwise_backward" and op.arguments["output"].addend,
    ),
    "depthwise-before-a-reshape": (
        whole((20, 6, 7), depthwise(20, padding=1), tl.Reshape((20, 3, 14)), tl.BatchNorm(), *room(80)),
        both_gradients("result", "slope"),
    ),
    "depthwise-of-a-sequence": (
        whole((300, 24), depthwise(24, 11, dilation=2), tl.BatchNorm(), *room(96)),
        both_gradients("result"),
    ),
    "winograd-of-three-inputs": (
        case((3, 32, 30), tl.Conv(32, 5, padding=2), batch=4),
        lambda op: op.kind == "winograd_gradient",
    ),
    "scatter-5x5": (case((20, 12, 12), tl.Conv(50, 5), batch=12), scatters),
    "scatter-3x3": (case((70, 10, 9), tl.Conv(90, 3), batch=12), scatters),
    "scatter-padded-groups": (
        case((66, 9, 10), tl.Conv(80, 5, padding=(1, 0, 2, 1), groups=2), batch=12),
        scatters,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plan_fuses_it(name):
    layers, is_wanted = CASES[name]
    assert any(map(is_wanted, training_ops(layers)))


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_update(name):
    check_on_every_path(CASES[name][0])


@settings(max_examples=25)
@given(
    channels=st.sampled_from([3, 16, 21, 70]),
    size=st.tuples(st.integers(1, 9), st.integers(2, 40)),
    kernel=st.sampled_from([(3, 3), (5, 5), (1, 1), (2, 7), (3, 4), (7, 1)]),
    stride=st.tuples(*[st.integers(1, 3)] * 2),
    dilation=st.tuples(*[st.integers(1, 3)] * 2),
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    has_a_scale=st.booleans(),
)
def test_both_gradients_of_any_depthwise_convolution(
    channels, size, kernel, stride, dilation, padding, has_a_scale
):
    least = (dilation[i] * (kernel[i] - 1) + 1 - padding[i] - padding[i + 2] for i in (0, 1))
    rows, cols = map(max, size, least)
    conv = depthwise(channels, kernel, stride=stride, dilation=dilation, padding=padding, bias=False)
    roomy = tl.Resize((2 * rows + 16, 2 * cols + 16)), tl.Scale()
    layers = case((channels, rows, cols), conv, *[tl.Scale()] * has_a_scale, *roomy, batch=2)
    assert any(map(both_gradients(*["result"] * has_a_scale), training_ops(layers)))
    check_on_every_path(layers)


def test_a_depthwise_convolution_takes_two_ops_where_one_would_raise_the_peak():
    kinds = {op.kind for op in training_ops(case((20, 9, 9), depthwise(20), tl.BatchNorm()))}
    assert "depthwise_gradient" in kinds
    assert "depthwise_backward" not in kinds


def test_moments_keep_their_precision_under_a_large_mean():
    net = tl.Network(
        [tl.Input((16, 40, 40)), tl.Conv(16, 1), tl.BatchNorm(momentum=1)], loss="mse", max_batch_size=8
    )
    net.load_state_dict(
        net.state_dict() | {"conv1.weight": np.eye(16).reshape(16, 16, 1, 1), "conv1.bias": np.zeros(16)}
    )
    assert any(totals("conv", "counts")(op) for op, _ in planned_ops(net, training=True))
    x = 1000 + normal(np.random.default_rng(0), 8, 16, 40, 40)
    net.train_step(x, np.zeros_like(x))
    expected = x.astype(np.float64).var((0, 2, 3), ddof=1)
    assert_close(net.state_dict()["batch_norm1.running_var"], expected)


@pytest.mark.parametrize("isa", tl.cpu_info().available)
@pytest.mark.parametrize("classes", [2, 5, 24, 25])
@pytest.mark.parametrize(("smoothing", "ignored"), [(0, None), (0.2, None), (0, 1)])
@pytest.mark.parametrize("weighs", [False, True])
def test_a_cross_entropy_of_many_pixels_equals_pytorch(isa, classes, smoothing, ignored, weighs):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(classes)
    x, y = 3 * normal(rng, 3, classes, 5, 37), rng.integers(classes, size=(3, 5, 37))
    weights = rng.uniform(0.5, 2, classes) if weighs else None
    with on_path(isa):
        layers = [tl.Input(x.shape[1:]), tl.Scale(), tl.Softmax()]
        net = tl.Network(
            layers, max_batch_size=3, class_weight=weights, label_smoothing=smoothing, ignore_label=ignored
        )
        gradient, score = net.gradients(x, y)["scale1.weight"], net.evaluate(x, y)
    scale = torch.ones(classes, 1, 1, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(x) * scale,
        torch.tensor(y),
        torch.tensor(weights) if weighs else None,
        label_smoothing=smoothing,
        ignore_index=ignored or -100,
    )
    expected.backward()
    assert_close(score.loss, expected.item())
    assert_close(gradient, scale.grad.numpy().ravel())
    assert score.accuracy == pytest.approx((x.argmax(1) == y)[y != ignored].mean())


@pytest.mark.parametrize("isa", tl.cpu_info().available)
@pytest.mark.parametrize("channels", [1, 3, 8, 9])
@pytest.mark.parametrize("loss", ["mse", "mae", "huber", "binary_cross_entropy", "minimize"])
def test_a_loss_of_each_value_of_many_pixels_equals_pytorch(isa, channels, loss):
    torch = pytest.importorskip("torch")
    rng, losses = np.random.default_rng(channels), torch.nn.functional
    x, y = 2 * normal(rng, 3, channels, 5, 37), rng.random((3, channels, 5, 37), np.float32)
    scale = torch.ones(channels, 1, 1, dtype=torch.float64, requires_grad=True)
    expected = {
        "mse": losses.mse_loss,
        "mae": losses.l1_loss,
        "huber": losses.huber_loss,
        "binary_cross_entropy": losses.binary_cross_entropy_with_logits,
        "minimize": lambda values, _: values.mean(),
    }[loss](torch.tensor(x) * scale, torch.tensor(y, dtype=torch.float64))
    expected.backward()
    with on_path(isa):
        net = tl.Network([tl.Input(x.shape[1:]), tl.Scale()], max_batch_size=3, loss=loss)
        for targets in [None] if loss == "minimize" else [y, np.asfortranarray(y, ">f8")]:
            assert_close(net.gradients(x, targets)["scale1.weight"], scale.grad.numpy().ravel())
            assert_close(net.evaluate(x, targets).loss, expected.item())
