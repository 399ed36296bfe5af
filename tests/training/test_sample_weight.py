"""A factor on each sample's loss, against PyTorch."""

import numpy as np
import pytest
from helpers.compare import assert_same_bits, assert_small, gradient_errors, update_errors

import timlpy as tl

torch = pytest.importorskip("torch")
F = torch.nn.functional

from helpers.torch_twin import Twin  # noqa: E402

COUNT = 12
RNG = np.random.default_rng(0)
X = RNG.normal(size=(COUNT, 2, 6, 6)).astype(np.float32)
Y = RNG.integers(3, size=COUNT)
W = RNG.uniform(0, 3, COUNT) * (np.arange(COUNT) != 4)


def classifier(**options):
    layers = [tl.Input(X.shape[1:]), tl.Conv(4, 3), tl.Nonlinear("tanh"), tl.Linear(3, name="out")]
    options = {"loss": "cross_entropy", "seed": 0, "threads": 2, "max_batch_size": COUNT} | options
    return tl.Network(layers, **options)


def weighted(twin, x, y, weights):
    """PyTorch's own terms, each times its sample's weight, over PyTorch's own divisor."""
    net = twin.net
    out, y = twin._maps(x, ["out"], training=True)["out"], torch.tensor(y)
    if net.loss == "cross_entropy":
        by_class = torch.tensor(net.class_weight or [1] * net["out"].channel, dtype=torch.float64)
        ignored = -100 if net.ignore_label is None else net.ignore_label
        logits = out.transpose(1, 2) if out.ndim == 3 else out
        options = {"ignore_index": ignored, "label_smoothing": net.label_smoothing}
        terms = F.cross_entropy(logits, y, by_class, reduction="none", **options)
        divisor = by_class[y[y != ignored]].sum()
    else:
        function = {"mse": F.mse_loss, "mae": F.l1_loss, "huber": F.huber_loss}.get(net.loss)
        terms = (function or F.binary_cross_entropy_with_logits)(out, y, reduction="none")
        divisor = terms.numel()
    return terms.reshape(len(y), -1).sum(1) @ torch.tensor(weights) / divisor


def assert_as_pytorch(net, x, y):
    twin = Twin(net)
    loss = weighted(twin, x, y, W)
    loss.backward()
    expected = {key: each.grad.numpy() for key, each in twin.learned.items()}
    assert_small(gradient_errors(net.gradients(x, y, sample_weight=W), expected))
    assert net.evaluate(x, y, sample_weight=W).loss == pytest.approx(loss.item(), rel=1e-5)
    assert net.train_step(x, y, sample_weight=W) == pytest.approx(loss.item(), rel=1e-5)
    assert net.allocated == net.memory(training=True).planned


@pytest.mark.parametrize(
    "options",
    [{}, {"micro_batch": 5}, {"class_weight": [0.2, 1, 3], "ignore_label": 1, "label_smoothing": 0.1}],
)
def test_labels(options):
    assert_as_pytorch(classifier(**options), X, Y)


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", "binary_cross_entropy"])
def test_targets(loss):
    assert_as_pytorch(classifier(loss=loss), X, np.random.default_rng(1).random((COUNT, 3)))


def test_padded_sequences():
    layers = [tl.Input((6, 12)), tl.GRU(4, sequence=True, name="out")]
    net = tl.Network(layers, loss="cross_entropy", ignore_label=-1, seed=0)
    assert_as_pytorch(net, X.reshape(COUNT, 6, 12), np.random.default_rng(1).integers(-1, 4, (COUNT, 6)))


def test_pixels_under_the_least_budget():
    rng = np.random.default_rng(1)
    body = [
        tl.Conv(8, 3, padding=1),
        tl.Nonlinear("tanh"),
        tl.Conv(8, 3, padding=1),
        tl.Conv(3, 1, name="out"),
    ]
    net = tl.Network([tl.Input((2, 40, 16)), *body], loss="cross_entropy", max_batch_size=COUNT, seed=0)
    x, y = rng.normal(size=(COUNT, 2, 40, 16)), rng.integers(3, size=(COUNT, 40, 16))
    expected = weighted(Twin(net), x, y, W).item()
    lean = net.copy(memory_budget=net.memory().minimum)
    assert lean.evaluate(x, y, sample_weight=W).loss == pytest.approx(expected, rel=1e-5)
    assert_as_pytorch(net.copy(memory_budget=net.memory(training=True).minimum), x, y)


def test_targets_that_move_with_a_crop_keep_their_samples_weights():
    """The step is linear in the weights, and a sample without weight plays no part."""
    first = tl.Input(X.shape[1:], padding=1, crop=6, mirror=True)
    net = tl.Network([first, tl.Conv(2, 3, padding=1), tl.Softmax()], seed=0, threads=2)
    masks, even = X[:, 0] > 0, np.arange(COUNT) % 2 == 0
    parts = [net.gradients(X, masks, sample_weight=each) for each in (even, ~even)]
    total = {key: parts[0][key] + parts[1][key] for key in parts[0]}
    assert_small(gradient_errors(total, net.gradients(X, masks)))
    spoilt = np.where(even[:, None, None], masks, ~masks)
    assert_same_bits(net.gradients(X, spoilt, sample_weight=even), parts[0])


def test_weights_follow_their_samples_through_fit():
    net = classifier(optimizer=tl.SGD(0.1))
    twin, before, total = Twin(net, ("SGD", {"lr": 0.1})), net.state_dict(), 0
    twin.optimizer.param_groups[0]["lr"] = 0.1
    order = np.random.default_rng((net.seed, 0)).permutation(COUNT)
    for rows in np.split(order, [5, 10]):
        twin.optimizer.zero_grad()
        (loss := weighted(twin, X[rows], Y[rows], W[rows])).backward()
        twin.optimizer.step()
        total += loss.item() * len(rows)
    streamed = net.copy()
    history = net.fit(X, Y, batch_size=5, sample_weight=W, validation=(X, Y, W[::-1]))
    assert_small(update_errors(net.state_dict(), twin.state_dict(), before, steps=3))
    assert history.loss == pytest.approx([total / COUNT], rel=1e-5)
    assert history.validation_loss == pytest.approx([weighted(twin, X, Y, W[::-1].copy()).item()], rel=1e-5)

    batches = [(X[rows], Y[rows], W[rows]) for rows in np.split(order, [5, 10])]
    again = streamed.fit(batches, validation=batches)
    assert_same_bits(streamed.state_dict(), net.state_dict())
    assert again.validation_loss == pytest.approx([weighted(twin, X, Y, W).item()], rel=1e-5)


def test_ones_change_no_bit_and_accuracy_ignores_weights():
    net = classifier()
    assert_same_bits(net.gradients(X, Y, sample_weight=[1] * COUNT), net.gradients(X, Y))
    plain, other = net.evaluate(X, Y), net.evaluate(X, Y, sample_weight=W)
    assert other.accuracy == plain.accuracy and (other.confusion == plain.confusion).all()


@pytest.mark.parametrize("dtype", ["f2", ">f4", "u1", "i8", "?"])
def test_any_type_and_strides(dtype):
    net, weights = classifier(max_batch_size=5), np.repeat(W.astype(dtype), 2)[::-2, None]
    expected = weighted(Twin(net), X, Y, weights[:, 0].astype(np.float64)).item()
    assert net.evaluate(X, Y, sample_weight=weights).loss == pytest.approx(expected, rel=1e-5)


def test_float16_takes_weights_beyond_its_range():
    net = classifier()
    found = net.copy(dtype="float16").evaluate(X, Y, sample_weight=1e6 * W).loss
    assert found == pytest.approx(weighted(Twin(net), X, Y, 1e6 * W).item(), rel=1e-2)


def test_on_a_gpu(gpu):
    layers = [tl.Input(X.shape[1:]), tl.Conv(2, 1, name="out")]
    net, y = tl.Network(layers, loss="cross_entropy", max_batch_size=5, seed=0), (X[:, 0] > 0).astype(int)
    there = net.copy(device=gpu)
    expected = weighted(Twin(net), X, y, W).item()
    assert there.evaluate(X, y, sample_weight=W).loss == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="is for inference"):
        there.train_step(X[:5], y[:5], sample_weight=W[:5])


def test_a_dict_weighs_only_the_outputs_that_it_names():
    layers = [tl.Input(X.shape[1:], name="x"), tl.Linear(1, name="a"), tl.Linear(1, inputs="x", name="b")]
    net, y = tl.Network(layers, seed=0), {"a": X[:, 0, 0, 0], "b": X[:, 0, 0, 1]}
    errors = {name: (out[:, 0] - y[name]) ** 2 for name, out in net.predict(X).items()}
    found = net.evaluate(X, y, sample_weight={"b": W}).loss
    assert found == pytest.approx((errors["a"] + errors["b"] * W).mean(), rel=1e-5)
    found = net.evaluate(X, y, sample_weight=W).loss
    assert found == pytest.approx(((errors["a"] + errors["b"]) * W).mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        *(
            (np.where(np.arange(COUNT) == 7, bad, W), r"sample_weight\[7\] is")
            for bad in (np.nan, np.inf, -1, 1e39)
        ),
        (W[1:], r"shape \(12,\).*found \(11,\)"),
        (np.ones((COUNT, 3)), "one number a sample"),
        (2.0, "one number a sample"),
        (["a"] * COUNT, "real numbers"),
        ({"other": W}, "sample_weight has 'other'"),
    ],
)
def test_bad_weights_change_nothing(weights, words):
    net = classifier()
    before = net.state_dict()
    for call in net.fit, net.train_step, net.evaluate:
        with pytest.raises((ValueError, TypeError), match=words):
            call(X, Y, sample_weight=weights)
    with pytest.raises((ValueError, TypeError), match=words):
        net.fit(X, Y, validation=(X, Y, weights))
    assert_same_bits(net.state_dict(), before)


def test_a_set_without_weight_has_no_loss_but_a_batch_may_have_none():
    net = classifier()
    for call in net.fit, net.evaluate:
        with pytest.raises(ValueError, match="every sample_weight of the data is 0"):
            call(X, Y, sample_weight=0 * W)
    assert net.train_step(X, Y, sample_weight=0 * W) == 0
    assert net.evaluate([(X, Y, 0 * W), (X, Y)]).loss == pytest.approx(net.evaluate(X, Y).loss / 2)


def test_a_stream_brings_its_own_weights():
    with pytest.raises(ValueError, match=r"give \(x, y, sample_weight\) batches"):
        classifier().fit([(X, Y)], sample_weight=W)
