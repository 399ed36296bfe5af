"""`quantize(epochs=...)`."""

import io
import sys

import numpy as np
import pytest

import timlpy as tl
from timlpy._quantize.training import course
from timlpy._quantize.training.lesson import Goal
from timlpy._quantize.training.student import Student

FOUR_BITS = {"weights": "int4", "tolerance": None}


@pytest.fixture
def nearest_rounding(monkeypatch):
    """Error feedback would leave training little to gain in these tiny networks."""
    monkeypatch.setattr("timlpy._quantize.survey.Survey.has", lambda *_: False)


@pytest.fixture(scope="module")
def digits():
    (x, y), _ = tl.datasets.digits()
    return x[:640], y[:640]


@pytest.fixture(scope="module")
def classifier(digits):
    layers = [tl.Input((1, 8, 8), scale=1 / 16), tl.Conv(6, 3), tl.BatchNorm(), tl.Nonlinear("relu")]
    net = tl.Network([*layers, tl.Dropout(0.1), tl.Linear(10), tl.Softmax()], threads=1, seed=0)
    net.fit(*digits, epochs=3, progress=False)
    return net


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def error(small, net, x):
    expected = net.predict(x)
    return np.sqrt(np.square(small.predict(x) - expected).mean()) / expected.std()


def same_weights(first, second):
    return all(map(np.array_equal, first.state_dict().values(), second.state_dict().values()))


def regressor(**options):
    layers = [
        tl.Input(6),
        tl.Linear(24),
        tl.Nonlinear("relu"),
        tl.Linear(24),
        tl.Nonlinear("tanh"),
        tl.Linear(3),
    ]
    return tl.Network(layers, threads=1, seed=0, **options)


def test_labels_lower_the_loss_and_leave_the_network_and_the_scales(classifier, digits):
    untouched, step = classifier.copy(), classifier._progress.step
    plain, trained = (classifier.quantize(digits, weights="int4", epochs=epochs) for epochs in (0, 3))
    assert trained.evaluate(*digits).loss < 0.8 * plain.evaluate(*digits).loss
    assert [layer._quantized for layer in trained.layers] == [layer._quantized for layer in plain.layers]
    assert trained["conv1"].precision == ("int4", "int8")
    assert same_weights(classifier, untouched) and classifier._progress.step == step


@pytest.mark.parametrize("epochs", [6, 20])
def test_after_labels_the_tolerance_compares_with_the_trained_copy(classifier, digits, epochs):
    x, y = digits[0], (digits[1] + 1) % 10
    trained = classifier.quantize((x, y), epochs=epochs)
    assert trained.evaluate(x, y).loss < classifier.evaluate(x, y).loss / 2
    assert error(trained, classifier, x) > 0.5


def test_the_seed_decides_the_result(classifier, digits):
    first, second, other = (
        classifier.copy(seed=seed).quantize(digits, epochs=1, **FOUR_BITS) for seed in (1, 1, 2)
    )
    assert same_weights(first, second) and not same_weights(first, other)


@pytest.mark.parametrize("size", [1e-5, 1, 1e5])
@pytest.mark.usefixtures("nearest_rounding")
def test_imitation_helps_whatever_the_size_of_the_weights(size):
    net, x = regressor(), normal(600, 6)
    for name in "linear1", "linear3":
        net[name].weight, net[name].bias = net[name].weight * size, net[name].bias * size
    net["linear2"].weight = net["linear2"].weight / size
    plain, trained = (net.quantize(x, epochs=epochs, **FOUR_BITS) for epochs in (0, 8))
    fresh = normal(300, 6)
    assert error(trained, net, fresh) < 0.9 * error(plain, net, fresh)


@pytest.mark.usefixtures("nearest_rounding")
def test_training_can_meet_a_tolerance_that_conversion_alone_misses():
    net, x, options = regressor(), normal(600, 6), {"weights": "int4", "maps": "int8"}
    tolerance = 1.05 * error(net.quantize(x, tolerance=None, epochs=8, **options), net, x)
    with pytest.raises(ValueError, match="nothing meets the tolerance"):
        net.quantize(x, tolerance=tolerance, **options)
    assert error(net.quantize(x, tolerance=tolerance, epochs=8, **options), net, x) <= tolerance
    with pytest.raises(ValueError, match=r"tolerance of 0.001: after training, .* off by"):
        net.quantize(x, tolerance=0.001, epochs=8, **options)


def test_training_that_does_harm_is_dropped(monkeypatch):
    monkeypatch.setattr(course, "_RATES", (30,))
    net, x = regressor(), normal(200, 6)
    assert same_weights(net.quantize(x, epochs=1, **FOUR_BITS), net.quantize(x, **FOUR_BITS))


def test_training_that_only_learns_its_samples_by_heart_is_dropped():
    net, x = tl.Network([tl.Input(300), tl.Linear(40)], seed=0, threads=1), normal(300, 300)
    data = x, net.predict(x) + normal(300, 40)
    assert same_weights(net.quantize(data, epochs=30, tolerance=None), net.quantize(data, tolerance=None))


def test_a_generator_that_reuses_its_arrays_trains_as_they_would(classifier, digits):
    def batches():
        x, y = (each[:40].copy() for each in digits)
        for start in range(0, len(digits[0]), 40):
            x[...], y[...] = (each[start : start + 40] for each in digits)
            yield x, y

    listed = [(x.copy(), y.copy()) for x, y in batches()]
    found, expected = (classifier.quantize(each, epochs=2, **FOUR_BITS) for each in (batches(), listed))
    assert same_weights(found, expected)
    assert not same_weights(found, classifier.quantize(listed, **FOUR_BITS))


def test_a_folders_labels_go_by_name(tmp_path):
    from PIL import Image

    rng = np.random.default_rng(0)
    for name, low in ("dark", 0), ("light", 128):
        (tmp_path / name).mkdir()
        for index in range(20):
            Image.fromarray(rng.integers(low, low + 128, (4, 4), np.uint8)).save(
                tmp_path / name / f"{index}.png"
            )
    folder = tl.datasets.ImageFolder(tmp_path, (1, 4, 4), batch_size=8)
    layers = [tl.Input((1, 4, 4), mean=128, scale=1 / 128), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, max_batch_size=8, seed=0)
    net.classes = ["light", "dark"]
    assert net.quantize(folder, epochs=5).evaluate(folder).loss < net.evaluate(folder).loss - 0.02


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("end", [(), (tl.Softmax(), tl.Reshape((10, 1, 1))), (tl.ArgMax(),)])
def test_a_frozen_float16_classifier_without_a_loss_learns_from_labels(classifier, digits, end, one_hot):
    net = tl.Network([*classifier.layers[:-1], *end], dtype="float16", optimizer=tl.SGD(0), threads=1, seed=0)
    for layer in net.layers:
        layer.trainable = False
    x, y = digits

    def loss(epochs):
        small = net.quantize((x, np.eye(10)[y] if one_hot else y), epochs=epochs, **FOUR_BITS)
        return tl.Network([*small.layers[:6], tl.Softmax()]).evaluate(x, y).loss

    assert loss(3) < 0.8 * loss(0)


def test_outputs_without_labels_imitate():
    layers = [
        tl.Input(4, name="a"),
        tl.Input(3, name="b"),
        tl.Concat(["a", "b"]),
        tl.Linear(16, name="trunk"),
    ]
    layers += [tl.Linear(2, name="taught"), tl.Linear(2, name="kept", inputs="trunk")]
    net, x = tl.Network(layers, threads=1, seed=0), {"a": normal(400, 4), "b": normal(400, 3)}
    floats = net.predict(x)
    found = net.quantize((x, {"taught": floats["taught"] / 2}), epochs=15).predict(x)
    assert (found["taught"] - floats["taught"] / 2).std() < 0.1 * floats["taught"].std()
    assert (found["kept"] - floats["kept"]).std() < 0.1 * floats["kept"].std()
    with pytest.raises(ValueError, match="has 'other'"):
        net.quantize((x, {"taught": floats["taught"], "other": floats["kept"]}), epochs=1)


@pytest.mark.parametrize("kind", [tl.LSTM, tl.GRU, tl.RNN])
@pytest.mark.usefixtures("nearest_rounding")
def test_a_stateful_network_learns_from_the_states_that_it_had(kind):
    net = tl.Network(
        [tl.Input((1, 3)), kind(8, stateful=True), tl.Linear(2)], max_batch_size=16, threads=1, seed=0
    )
    calls = list(normal(60, 16, 1, 3))

    def outputs(network):
        network.reset_state()
        return np.array([network.predict(x) for x in calls])

    expected, state = outputs(net), np.array(net.layers[1].state)
    plain, trained = (outputs(net.quantize(calls, epochs=epochs, **FOUR_BITS)) for epochs in (0, 6))
    np.testing.assert_array_equal(net.layers[1].state, state)
    assert np.square(trained - expected).mean() < 0.9 * np.square(plain - expected).mean()


@pytest.mark.usefixtures("nearest_rounding")
def test_imitation_has_no_dropout_and_no_random_crop():
    layers = [tl.Input((1, 6, 6), crop=4, mirror=True), tl.Conv(8, 3), tl.Dropout(0.7), tl.Conv(3, 2)]
    net, x = tl.Network(layers, threads=1, seed=0), normal(400, 1, 6, 6)
    plain, trained = (net.quantize(x, epochs=epochs, **FOUR_BITS) for epochs in (0, 10))
    assert error(trained, net, x) < 0.9 * error(plain, net, x)


def test_an_int8_base_stays_as_it_is(classifier, digits):
    base = classifier.quantize(digits[0]).layers[:4]
    net = tl.Network([*base, tl.Linear(10), tl.Softmax()], threads=1, seed=0)
    plain, trained = (net.quantize(digits, epochs=epochs, tolerance=None) for epochs in (0, 1))
    np.testing.assert_array_equal(trained["conv1"].weight, net["conv1"].weight)
    assert not same_weights(plain, trained)


def test_it_trains_within_the_budget_or_gives_the_minimum(monkeypatch):
    layers = [tl.Input((2, 16, 16)), *(tl.Conv(8, 3, padding=1) for _ in range(3))]
    x, held, hand_over = normal(100, 2, 16, 16), [], Student.hand_over

    def note(student, layers):
        session = student.trainer.session
        held.append((session.allocated, session.plan(session.request(training=True)).planned))
        hand_over(student, layers)

    def quantize(budget):
        tl.Network(layers, memory_budget=budget, threads=1, seed=0).quantize(x, epochs=1, **FOUR_BITS)

    monkeypatch.setattr(Student, "hand_over", note)
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        quantize(40_000)
    quantize(None)
    quantize(refusal.value.minimum)
    assert all(allocated == planned for allocated, planned in held)
    assert held[-1][0] <= refusal.value.minimum < held[0][0]


def test_no_sum_can_wrap_after_training():
    net = tl.Network([tl.Input(70_000), tl.Linear(1)], max_batch_size=2, threads=1, seed=0)
    small = net.quantize(abs(normal(2, 70_000)), tolerance=None)
    goal = Goal(net._session.losses[0], None, False)
    student, trained = Student(small.layers, (), [goal], small._session.options), small.copy()
    student.trainer.session.parameters["linear1.weight"].write(np.full((1, 70_000), 127))
    student.hand_over(trained.layers)
    assert same_weights(trained, small)


@pytest.mark.parametrize("epochs", [-1, 1.5, "2", None, True])
def test_bad_epochs_are_refused(epochs):
    with pytest.raises((TypeError, ValueError), match=r"quantize: .*epochs"):
        regressor().quantize(normal(8, 6), epochs=epochs)


def test_bad_labels_and_streams_are_refused(classifier, digits):
    x, y = digits[0][:50], digits[1][:50]
    with pytest.raises(ValueError, match="expected labels from 0 to 9"):
        classifier.quantize((x, y + 10), epochs=1)
    with pytest.raises(ValueError, match="some batches of x have labels"):
        classifier.quantize([(x, y), x], epochs=1)
    with pytest.raises(ValueError, match="sample 0 of y holds nan"):
        regressor().quantize((normal(8, 6), np.full((8, 3), np.nan)), epochs=1)
    with pytest.raises(ValueError, match="stream the result"):
        tl.Network([tl.Input((8, 2)), tl.Conv(2, 3)]).stream().quantize(normal(8, 1, 2), epochs=1)


def test_a_terminal_shows_the_progress(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    regressor().quantize(normal(64, 6), epochs=2)
    assert "quantize: training: 100%" in screen.getvalue()


def test_maps_are_widened_where_the_trained_network_needs_that():
    net, x = tl.Network([tl.Input(6), tl.Linear(2)], threads=1, seed=0), normal(640, 6)
    y = net.predict(x) * np.float32([1, 0.003])
    assert net.quantize(x)["linear1"].precision[1] == "int8"
    trained = net.quantize((x, y), epochs=40, tolerance=0.05)
    assert trained["linear1"].precision[1] == "int16"
    assert trained.evaluate(x, y).loss < net.evaluate(x, y).loss / 10


def test_the_trained_network_fits_the_flash(classifier, digits):
    flash = classifier.quantize(digits).memory(target="portable").read_only - 500
    plain, trained = (classifier.quantize(digits, flash=flash, epochs=epochs) for epochs in (0, 2))
    assert trained.memory(target="portable").read_only <= flash
    assert trained.evaluate(*digits).loss < plain.evaluate(*digits).loss
