"""Targets for each pixel move with an Input's random crop and mirror."""

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, tensor_errors
from helpers.draws import normal
from helpers.exported import Program
from helpers.paths import assert_plan_holds, smallest_budget
from helpers.plans import planned_ops

import timlpy as tl

BATCH, CLASSES, IGNORED = 7, 3, 255
DRAWS = {
    "mirror": {"shape": (2, 6, 7), "mirror": True},
    "crop": {"shape": (2, 9, 10), "crop": (6, 7)},
    "border": {"shape": (2, 6, 7), "padding": 2, "crop": (6, 7), "mirror": True},
    "uneven": {"shape": (2, 5, 8), "padding": (0, 3, 2, 0), "crop": (6, 7), "mirror": True},
    "far": {"shape": (2, 30, 30), "crop": (6, 7), "mirror": True},
}
LOSSES = {
    "labels": {"loss": "cross_entropy"},
    "weighted": {"loss": "cross_entropy", "class_weight": [1, 3, 0.5], "ignore_label": IGNORED},
    "soft": {"loss": "cross_entropy", "label_smoothing": 0.1},
    "binary": {"loss": "binary_cross_entropy"},
    "mse": {"loss": "mse"},
}


def drawn_images(source, x):
    """What the first step of a network with the seed 0 sees, read from a Linear layer's gradient."""
    probe = tl.Network([source, tl.Linear(len(x), bias=False)], max_batch_size=len(x), seed=0)
    probe["linear1"].weight = np.zeros_like(probe["linear1"].weight)
    gradient = probe.gradients(x, np.eye(len(x)) * -(len(x) ** 2) / 2)["linear1.weight"]
    return gradient.reshape(len(x), *probe.layers[0]._shape).astype(np.float64)


def moved_places(source):
    """For each sample's pixel, the row and the col in the central crop that it shows."""
    params, central = source.input_params, tl.Network([source]).layers[0]
    top, left, bottom, right = params.padding
    rows, cols = top + params.row + bottom, left + params.col + right
    grid = np.indices((rows, cols)) - np.reshape(
        [(rows - central.row) // 2, (cols - central.col) // 2], (2, 1, 1)
    )
    padded = tl.Input(grid.shape, crop=params.crop, mirror=params.mirror)
    return drawn_images(padded, np.stack([grid] * BATCH)).round().astype(int).transpose(1, 0, 2, 3)


def targets_for(kind, rng, *size):
    if kind in ("labels", "weighted"):
        labels = rng.integers(0, CLASSES, (BATCH, *size))
        return np.where(rng.random(labels.shape) < 0.3, IGNORED, labels) if kind == "weighted" else labels
    values = rng.random((BATCH, CLASSES, *size), np.float32)
    return values / values.sum(axis=1, keepdims=True)


def in_pytorch(net, kind, source, x, y):
    """The loss and the gradients. A sample's pixels in view weigh as much as all of its targets."""
    from helpers.torch_twin import torch

    functions, (rows, cols) = torch.nn.functional, moved_places(source)
    in_view = (rows >= 0) & (rows < y.shape[-2]) & (cols >= 0) & (cols < y.shape[-1])
    moved = np.stack(
        [each[..., r % y.shape[-2], c % y.shape[-1]] for each, r, c in zip(y, rows, cols, strict=True)]
    )
    weights = {
        k: torch.tensor(v, dtype=torch.float64, requires_grad=True) for k, v in net.state_dict().items()
    }
    logits = functions.conv2d(torch.tensor(drawn_images(source, x)), *weights.values(), padding=1)
    worth, moved_worth = np.ones((2, *in_view.shape))
    if kind == "weighted":
        by_label = np.zeros(IGNORED + 1)
        by_label[:CLASSES] = LOSSES[kind]["class_weight"]
        worth, moved_worth = by_label[y], by_label[moved]
    target = torch.tensor(moved) if moved.ndim == 3 else torch.tensor(moved).double()
    if kind == "mse":
        terms = ((logits - target) ** 2).mean(1)
    elif kind == "binary":
        terms = functions.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)
    else:
        settings = {"label_smoothing": 0.1} if kind == "soft" else {"ignore_index": IGNORED}
        terms = functions.cross_entropy(logits, target, reduction="none", **settings)
    seen = moved_worth * in_view
    shares = seen * (worth.sum((1, 2)) / np.maximum(seen.sum((1, 2)), 1e-9))[:, None, None] / worth.sum()
    loss = (terms * torch.tensor(shares)).sum()
    loss.backward()
    return loss.item(), {key: each.grad.numpy() for key, each in weights.items()}


def case(draw, kind, **options):
    rng, source = np.random.default_rng(0), tl.Input(**DRAWS[draw])
    options |= {"max_batch_size": BATCH, "seed": 0, "optimizer": tl.SGD(1.0, momentum=0)}
    net = tl.Network([source, tl.Conv(CLASSES, 3, padding=1)], **LOSSES[kind], **options)
    x, y = normal(rng, BATCH, *DRAWS[draw]["shape"]), targets_for(kind, rng, 6, 7)
    return net, x, y, in_pytorch(net, kind, source, x, y)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("draw", DRAWS)
def test_the_loss_and_the_gradients_are_those_of_moved_targets(isa, draw, kind):
    for options in {"threads": 1}, {"threads": 3}, {"micro_batch": 2}:
        net, x, y, (loss, gradients) = case(draw, kind, **options)
        assert_small(tensor_errors(net.gradients(x, y), gradients))
        assert net.train_step(x, np.asfortranarray(y)) == pytest.approx(loss, rel=1e-5)
        assert_plan_holds(net, training=True)


def test_the_least_budget_moves_them_too():
    net, x, y, (loss, _) = case("border", "weighted", threads=2)
    lean = net.copy(memory_budget=smallest_budget(net.copy, training=True))
    assert lean.train_step(x, y) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("draw", "kind", "target"),
    [
        ("border", "weighted", "portable"),
        ("mirror", "labels", "portable"),
        ("uneven", "mse", "portable"),
        ("far", "binary", "avx2" if "avx2" in tl.cpu_info().available else "portable"),
    ],
)
def test_exported_c_moves_them(tmp_path, draw, kind, target):
    net, x, y, (loss, _) = case(draw, kind)
    program = Program(net, tmp_path, "sanitized", target=target, training=True)
    losses = program.train(x, y, 1).train(x, y, 1).results()
    assert losses[0] == pytest.approx(loss, rel=1e-5)
    assert_close(losses, [net.train_step(x, y) for _ in losses])


@pytest.mark.parametrize(
    ("draw", "layers"),
    [
        ("mirror", []),
        ("border", []),
        ("crop", []),
        ("border", [tl.Resize(scale=2)]),
        ("crop", [tl.Slice(1, -1, axis=2), tl.Slice(2, None, axis=3)]),
        ("crop", [tl.Resize(scale=2), tl.Pooling(2), tl.Slice(1, -1, axis=3)]),
        (
            "border",
            [tl.Reshape((2, -1)), tl.Transpose((0, 2, 1)), tl.Transpose((0, 2, 1)), tl.Reshape((2, 6, 7))],
        ),
        ("mirror", [tl.Pooling(3, stride=2)]),
        ("border", [tl.Pooling((1, 1)), tl.Slice(1, -1, axis=3)]),
    ],
)
def test_a_perfect_segmenter_stays_perfect_in_training(draw, layers):
    """Its labels are its own answers, so only a label that is out of place can be missed."""
    head = tl.Conv(2, 1, bias=False)
    head.weight = np.eye(2).reshape(2, 2, 1, 1)
    net = tl.Network([tl.Input(**DRAWS[draw]), *layers, head, tl.Softmax()], optimizer=tl.SGD(1e-9), seed=1)
    x = normal(np.random.default_rng(0), 50, *DRAWS[draw]["shape"])
    history = net.fit(x, net.predict(x).argmax(1), epochs=2)
    assert history.accuracy == pytest.approx([1, 1])


def test_a_segmenter_learns_as_well_with_them():
    x = normal(np.random.default_rng(0), 96, 1, 12, 12)
    y = (x[:, 0] > 0).astype(int)
    layers = [tl.Input((1, 12, 12), padding=2, crop=12, mirror=True), tl.Conv(2, 3, padding=1), tl.Softmax()]
    net = tl.Network(layers, optimizer=tl.Adam(0.05), seed=0)
    net.fit(x, y, epochs=30)
    assert net.evaluate(x, y).accuracy > 0.98


def test_a_logit_without_a_target_that_overflows_still_stops_the_step():
    source = tl.Input((1, 1, 40), crop=(1, 2))
    net = tl.Network([source, tl.Scale(), tl.Nonlinear("exp")], seed=0)
    x = np.full((4, 1, 1, 40), 1000.0)
    x[..., 19:21] = 0
    with pytest.raises(FloatingPointError, match="the loss is inf"):
        net.train_step(x, np.zeros((4, 1, 1, 2)))


def losses_in(layers, **options):
    net = tl.Network([tl.Input((2, 8, 8), name="x", **options), tl.Conv(4, 3, padding=1), *layers])
    return [op.kind for op, _ in planned_ops(net, training=True) if op.kind.endswith("loss")]


SHIFTS, FLIPS = {"padding": 1, "crop": 8}, {"mirror": True}
BY_ROW = [tl.Transpose((0, 2, 1, 3)), tl.Reshape((8, -1)), tl.LSTM(3, sequence=True)]


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ([tl.Linear(3)], SHIFTS | FLIPS),
        ([tl.Conv(3, 8), tl.Reshape(-1), tl.Softmax()], SHIFTS | FLIPS),
        ([tl.Pooling("global"), tl.Conv(3, 1), tl.Softmax()], SHIFTS | FLIPS),
        ([tl.Linear(40), tl.Reshape((4, 10)), tl.Softmax()], SHIFTS | FLIPS),
        ([tl.Linear(40), tl.Reshape((10, 2, 2)), tl.Softmax()], SHIFTS | FLIPS),
        ([tl.Reshape((4, -1)), tl.Transpose((0, 2, 1)), tl.GRU(3)], SHIFTS | FLIPS),
        (BY_ROW, FLIPS),
        ([], {"padding": 1}),
        ([], {"crop": 8}),
    ],
)
def test_targets_that_have_no_place_stay(layers, options):
    assert losses_in(layers, **options) == ["loss"]


@pytest.mark.parametrize(
    "layers",
    [
        [tl.Linear(64), tl.Reshape((1, 8, 8))],
        [tl.Linear(8), tl.Reshape((2, 2, 2)), tl.ConvTranspose(1, 2, stride=2)],
    ],
)
def test_a_decoders_picture_moves(layers):
    assert losses_in(layers, **FLIPS) == ["moved_loss"]


@pytest.mark.parametrize(
    ("layers", "options", "cause"),
    [
        ([tl.Pooling(2)], SHIFTS, "crop of x, as a shift of one pixel"),
        ([tl.Reshape(-1)], FLIPS, "mirror of x, as the output does not have"),
        ([tl.Transpose((0, 2, 3, 1))], FLIPS, "mirror of x, as the output does not have"),
        (BY_ROW, SHIFTS, "crop of x, as the output does not have"),
        ([tl.Slice(0, 4, axis=3)], FLIPS, "slice1 moves the output off"),
        ([tl.Slice(None, None, -1, axis=2)], SHIFTS, "slice1 puts the pixels in another order"),
        ([tl.Concat(["conv1", "conv1"], axis=3)], FLIPS, "concat1 puts the pixels in another order"),
        ([tl.Input((4, 8, 8), name="z", **SHIFTS), tl.Add(["conv1", "z"])], FLIPS, "with both x and z"),
    ],
)
def test_targets_that_cannot_move_are_refused(layers, options, cause):
    with pytest.raises(ValueError, match=cause):
        losses_in(layers, **options)
