"""A compiled model keeps its loss and its optimiser."""

import numpy as np
import pytest
from helpers.keras_files import layer, sequential, write_h5, write_keras

import timlpy as tl

RNG = np.random.default_rng(0)
KERNEL = RNG.normal(size=(2, 3)).astype(np.float32)
X = RNG.normal(size=(4, 3, 3, 2))  # as many rows and cols as classes, so that no shape tells them apart
LOGITS = X @ KERNEL
P, SIGMOID = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True), 1 / (1 + np.exp(-LOGITS))
LABELS = RNG.integers(3, size=(4, 3, 3))
Y = np.eye(3)[LABELS]


def made(kind, **config):
    return {"class_name": kind, "config": config}


def dense(activation, name="out"):
    return layer("Dense", name, units=3, use_bias=False, activation=activation)


def load(folder, activation, compiled, **options):
    path = write_h5(folder, X.shape[1:], [dense(activation)], {"out": {"kernel": KERNEL}}, compiled=compiled)
    return tl.load(path, threads=1, **options)


@pytest.mark.parametrize(
    ("activation", "loss", "y", "each"),
    [
        ("softmax", "sparse_categorical_crossentropy", LABELS, -np.log((P * Y).sum(-1))),
        ("softmax", "mean_squared_error", Y, (P - Y) ** 2),
        ("sigmoid", {"class_name": "function", "config": "mae"}, Y, abs(SIGMOID - Y)),
        ("sigmoid", "binary_crossentropy", Y, -np.log(abs(1 - Y - SIGMOID))),
        ("linear", made("BinaryCrossentropy", from_logits=True), Y, -np.log(abs(1 - Y - SIGMOID))),
        (
            "linear",
            made("CategoricalCrossentropy", from_logits=True, label_smoothing=0.3),
            Y,
            -((0.7 * Y + 0.1) * np.log(P)).sum(-1),
        ),
        (
            "linear",
            made("SparseCategoricalCrossentropy", from_logits=True, ignore_class=2),
            LABELS,
            -np.log((P * Y).sum(-1))[LABELS != 2],
        ),
    ],
)
def test_the_loss_is_that_of_keras(activation, loss, y, each, tmp_path):
    net = load(tmp_path, activation, {"loss": loss})
    assert net.train_step(X, y) == pytest.approx(each.mean(), rel=1e-5)


def test_each_output_has_its_own_loss_and_weight(tmp_path):
    parts = [dense("linear", name) | {"inbound_nodes": [[["x", 0, 0]]]} for name in "abc"]
    parts.append(sequential([2], [])["config"]["layers"][0] | {"inbound_nodes": []})
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[name, 0, 0] for name in "abc"]}
    model = layer("Functional", "model", layers=parts, **ends)
    compiled = {"loss": {"b": "mae", "a": "mse"}, "loss_weights": [2, 0.5, 1]}
    weights = {name: {"kernel": KERNEL} for name in "abc"}
    path = write_h5(tmp_path, None, None, weights, model=model, compiled=compiled)
    x, y, logits = X[:, 0, 0], np.zeros((4, 3)), LOGITS[:, 0, 0]
    expected = 2 * np.mean(logits**2) + abs(logits).mean() / 2
    assert tl.load(path).evaluate(x, {"a": y, "b": y}).loss == pytest.approx(expected)
    assert tl.load(path, outputs="b").evaluate(x, y).loss == pytest.approx(abs(logits).mean() / 2)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("adam", tl.Adam(eps=1e-7)),
        (
            made("SGD", lr=0.10000000149, momentum=0.5, nesterov=True),
            tl.SGD(0.1, momentum=0.5, nesterov=True),
        ),
        (made("Custom>Adam", weight_decay=0.1, epsilon=1e-8), tl.AdamW(weight_decay=0.1)),
        (
            made("LossScaleOptimizer", inner_optimizer=made("RMSprop", rho=0.8, global_clipnorm=2)),
            tl.Adam(betas=(0, 0.8), eps=1e-7, clip_norm=2),
        ),
    ],
)
def test_the_optimiser_is_that_of_keras(given, expected, tmp_path):
    compiled = {"loss": "huber", "optimizer": given}
    path = write_keras(tmp_path, [2], [dense("linear")], {"out": {"k": KERNEL}}, compile_config=compiled)
    net = tl.load(path)
    assert (net.loss, repr(net.optimizer)) == ("huber", repr(expected))


@pytest.mark.parametrize(
    ("compiled", "warning"),
    [
        ({"loss": "hinge"}, r"loss \('hinge'\)"),
        ({"loss": made("Huber", delta=2)}, "delta=2"),
        ({"loss": "categorical_crossentropy"}, "that no softmax makes"),
        ({"loss": "binary_crossentropy"}, "that no sigmoid makes"),
        ({"loss": made("MeanSquaredError") | {"module": "mine"}}, "the custom"),
        ({"loss": ["mse", "mse"]}, "malformed"),
        ({"optimizer_config": made("Adagrad")}, r"optimiser \('Adagrad'\)"),
        ({"optimizer_config": made("Adam", learning_rate=made("CosineDecay"))}, "a schedule"),
        ({"optimizer_config": made("Adam", clipvalue=1)}, "clipvalue=1"),
    ],
)
def test_what_timlpy_lacks_is_named_unless_the_caller_chooses(compiled, warning, tmp_path):
    with pytest.warns(UserWarning, match=warning):
        load(tmp_path, "linear", compiled)
    assert load(tmp_path, "linear", compiled, loss="mae", optimizer=tl.Adam()).loss == "mae"
