"""Evaluation.confusion, against scikit-learn's matrix of the network's own predictions."""

import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import two_ends
from helpers.classifier import X, Y, classifier
from helpers.draws import normal, randomised

import timlpy as tl

metrics = pytest.importorskip("sklearn.metrics")


@pytest.fixture(params=["cpu", "opencl", "gles"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


def expected(labels, answers, classes):
    return metrics.confusion_matrix(labels.ravel(), answers.ravel(), labels=range(classes))


def logits_as_given(shape, **options):
    return tl.Network([tl.Input(shape), tl.Nonlinear("relu")], **{"loss": "cross_entropy"} | options)


SHAPES = [(2,), (37,), (300,), (5, 3), (4, 19), (3, 6, 5), (21, 4, 3)]


def check_classes(shape, count=45, **options):
    """Scores are small integers, so many tie."""
    rng, axis = np.random.default_rng(0), 1 if len(shape) == 3 else -1
    x = rng.integers(0, 9, (count, *shape)).astype(np.float32)
    answers, classes = x.argmax(axis), x.shape[axis]
    labels = rng.integers(0, classes, answers.shape)
    soft = np.moveaxis(np.eye(classes)[labels] * 0.6 + 0.4 / classes, -1, axis)
    net, matrix = logits_as_given(shape, **options), expected(labels, answers, classes)
    for y in labels, labels.astype(np.min_scalar_type(classes)), labels.astype(">f8"), soft:
        result = net.evaluate(x, y)
        assert np.array_equal(result.confusion, matrix)
        assert result.accuracy == pytest.approx(np.trace(matrix) / matrix.sum())
    assert np.array_equal(net.evaluate([(x[:1], labels[:1]), (x[1:], labels[1:])], top=2).confusion, matrix)


@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_sequences_and_images(shape, device):
    check_classes(shape, device=device, threads=3)


def test_every_instruction_set(isa):
    check_classes((21, 4, 3))


@pytest.mark.parametrize("shape", [(3,), (9, 7, 7), (5, 9, 9)])
def test_more_samples_than_wait_at_once(shape):
    check_classes(shape, count=60_000 // np.prod(shape), threads=2)


@pytest.mark.parametrize("shape", [(1,), (19,), (2, 5, 4)])
def test_binary_outputs(shape, device):
    rng = np.random.default_rng(0)
    x, y = normal(rng, 45, *shape), rng.random((45, *shape)) ** 2
    net = tl.Network([tl.Input(shape), tl.Nonlinear("sigmoid")], device=device)
    assert np.array_equal(net.evaluate(x, y).confusion, expected(y > 0.5, x > 0, 2))


@pytest.mark.parametrize("ignored", [-100, 1, 255])
@pytest.mark.parametrize("shape", [(3, 1, 2), (3, 6, 5)])
def test_the_ignored_label_is_left_out(shape, ignored, device):
    rng = np.random.default_rng(0)
    x, y = rng.random((45, *shape), np.float32), rng.choice([0, 1, 2, ignored], (45, *shape[1:]))
    result = logits_as_given(shape, ignore_label=ignored, device=device).evaluate(x, y)
    assert np.array_equal(result.confusion, expected(y[y != ignored], x.argmax(1)[y != ignored], 3))
    assert result.accuracy == pytest.approx(np.trace(result.confusion) / result.confusion.sum())


def test_trained_int8_and_float16_networks():
    net = classifier()
    net.fit(X, Y)
    for each in net, net.quantize(X), net.copy(dtype="float16"):
        assert np.array_equal(each.evaluate(X, Y).confusion, expected(Y, each.predict(X).argmax(1), 3))


def test_under_the_least_budget():
    layers = [tl.Input((1, 64, 48)), tl.Conv(16, 3, padding=1), tl.Conv(3, 3, padding=1), tl.Softmax()]
    net, rng = randomised(layers, max_batch_size=2), np.random.default_rng(0)
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        net.copy(memory_budget=1).memory()
    net = net.copy(memory_budget=refusal.value.minimum)
    x, y = normal(rng, 3, 1, 64, 48), rng.integers(0, 3, (3, 64, 48))
    assert np.array_equal(net.evaluate(x, y).confusion, expected(y, net.predict(x).argmax(1), 3))
    assert net.allocated == net.memory().planned


def test_several_outputs(pyplot):
    net, x, y = two_ends.two_ends(), two_ends.X, two_ends.Y
    result, found = net.evaluate(x, y), net.predict(x)
    assert result.confusion is None
    assert np.array_equal(result.outputs["mask"].confusion, expected(y["mask"], found["mask"] > 0, 2))
    assert np.array_equal(result.outputs["kind"].confusion, expected(y["kind"], found["kind"].argmax(1), 3))
    assert [axes.get_title() for axes in result.plot().axes if axes.images] == ["mask", "kind"]
    one = net.copy(loss={"mask": "mse"}).evaluate(x, y)
    assert one.outputs["mask"].confusion is None
    assert np.array_equal(one.confusion, result.outputs["kind"].confusion)


def test_without_classes():
    result = logits_as_given((3,), loss="mse").evaluate(np.ones((2, 3)), np.ones((2, 3)))
    assert result.confusion is None
    with pytest.raises(ValueError, match="no classes"):
        result.plot()


def test_it_is_pickled_outlives_training_and_is_no_field():
    net = classifier()
    result, matrix = net.evaluate(X, Y), expected(Y, net.predict(X).argmax(1), 3)
    net.fit(X, Y, epochs=3)
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result and np.array_equal(copy.confusion, matrix)
    assert json.loads(json.dumps(dataclasses.asdict(copy)))["loss"] == result.loss


@pytest.mark.parametrize(("shape", "labels"), [((20_000,), ()), ((3, 256, 256), (256, 256))])
def test_neither_many_classes_nor_many_pixels_take_memory(shape, labels):
    net, x, y = logits_as_given(shape), np.ones((40, *shape), np.uint8), np.zeros((40, *labels), np.uint8)
    net.predict(x[:2])
    tracemalloc.start()
    try:
        net.evaluate(x, y)
        assert tracemalloc.get_traced_memory()[1] < 2**18
    finally:
        tracemalloc.stop()


def test_the_plot_has_the_counts_and_the_names_as_text(pyplot):
    net = logits_as_given((3,))
    net.classes = ["$\\oops$", "b\n", "c"]
    figure = net.evaluate(np.eye(3)[[0, 1, 1, 1]], [0, 0, 0, 1]).plot()
    figure.canvas.draw()
    axes = figure.axes[0]
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "1", (1, 0): "2", (1, 1): "1"
    }  # fmt: skip
    assert [label.get_text() for label in axes.get_yticklabels()] == ["$\\oops$", "b\\n", "c"]


@pytest.mark.parametrize("classes", [3, 40])
def test_scores_that_are_not_finite_still_count_once(classes, device):
    x = np.repeat([[np.nan], [np.inf], [-np.inf]], classes, axis=1)
    net = tl.Network([tl.Input(classes), tl.Softmax()], device=device)
    assert net.evaluate(x, [0, 1, 2]).confusion[:3, 0].tolist() == [1, 1, 1]
