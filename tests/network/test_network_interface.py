"""The Network as a Python object: names, reprs, options, streams, the progress bar and the profile."""

import inspect
import io
import sys

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits
from helpers.paths import assert_plan_holds
from helpers.processes import output_of
from hypothesis import given
from hypothesis import strategies as st

import timlpy as tl
from timlpy._formats.timl import dumps
from timlpy._support.sizes import format_size, parse_size


def test_every_public_name_has_a_docstring_and_a_signature():
    members = [value for name, value in vars(tl.Network).items() if not name.startswith("_")]
    for value in [*(getattr(tl, name) for name in tl.__all__), *members]:
        assert inspect.getdoc(value), value
        if callable(value) and value is not tl.FormatError:
            assert list(inspect.signature(value).parameters) != ["args", "kwargs"], value


def test_predicting_imports_nothing_that_only_training_needs():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import timlpy as tl
        tl.models.lenet().predict(numpy.zeros((1, 1, 28, 28)))
        print(*set(sys.modules) - before)"""
    assert not {"numpy.random", "tqdm", "scipy", "mpi4py", "timlpy.datasets"} & set(output_of(script).split())


def test_the_repr_builds_the_network_again():
    net = classifier(optimizer=tl.Adam(0.5), class_weight=[1, 2, 3], memory_budget="1 MiB")
    assert "Conv(5, kernel=3, bias=False, name='conv'),  # 5x5x4" in repr(net)
    assert repr(eval(repr(net), dict(vars(tl)))) == repr(net)


def test_layers_are_found_by_name():
    net = classifier()
    assert (net["conv"], "conv" in net, "nowhere" in net) == (net.layers[1], True, False)
    with pytest.raises(KeyError, match=r"nowhere.*conv, bn"):
        net["nowhere"]


def test_options_cannot_be_assigned():
    for option in (
        "max_batch_size",
        "loss",
        "class_weight",
        "memory_budget",
        "threads",
        "seed",
        "dtype",
        "device",
    ):
        with pytest.raises(AttributeError):
            setattr(classifier(), option, None)


def test_a_copy_has_its_own_rate_and_the_same_classes():
    net = classifier()
    net.classes = np.array(["a", "b", "c"])
    for other in net.copy(), net.share():
        other.optimizer.lr = 0.5
        assert (net.optimizer.lr, other.classes) == (0.01, ["a", "b", "c"])
    with pytest.raises(TypeError, match="classes"):
        net.classes = "abc"
    with pytest.raises(TypeError, match="colour"):
        net.copy(colour="red")


def test_an_instruction_set_that_does_not_run_here(monkeypatch):
    monkeypatch.setenv("TIMLPY_ISA", "mmx")
    with pytest.raises(ValueError, match=r"TIMLPY_ISA.*generic"):
        classifier()


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("64 MiB", 2**26),
        ("1.5GB", 15 * 10**8),
        (" 2 kib ", 2048),
        ("4096", 4096),
        ("3M", 3 << 20),
        ("7 B", 7),
    ],
)
def test_sizes_in_words(text, size):
    assert parse_size(text) == classifier(memory_budget=text).memory_budget == size


@given(st.integers(0, 2**49))
def test_a_printed_size_reads_back_within_its_rounding(size):
    assert parse_size(format_size(size).replace(",", "")) == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(
    ("shape", "advice"), [((2, 7, 6), r"x\[None\]"), ((1, 7, 6, 2), r"transpose\(0, 3, 1, 2\)")]
)
def test_a_common_wrong_shape_comes_with_its_cure(shape, advice):
    with pytest.raises(ValueError, match=advice):
        classifier().predict(np.zeros(shape))


def test_validation_tells_a_pair_from_two_batches():
    two = [(X[:2], Y[:2]), (X[2:4], Y[2:4])]
    for given_as, count in (two, 4), (tuple(two), 4), ([X[:2].tolist(), Y[:2].tolist()], 2), (iter(two), 4):
        net = classifier()
        history = net.fit(X, Y, validation=given_as)
        assert history.validation_loss == [pytest.approx(net.evaluate(X[:count], Y[:count]).loss)]


def test_a_pytorch_data_loader_is_a_stream():
    torch = pytest.importorskip("torch")
    data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    streamed, whole = classifier(), classifier()
    streamed.fit(torch.utils.data.DataLoader(data, batch_size=8), epochs=2)
    whole.fit(X, Y, epochs=2, shuffle=False)
    assert_same_bits(streamed.state_dict(), whole.state_dict())


def test_a_folder_names_the_classes_and_others_are_matched_to_them(tmp_path):
    image = pytest.importorskip("PIL.Image")

    def folder(*colours):
        root = tmp_path / "-".join(colours)
        for colour in colours:
            (root / colour).mkdir(parents=True)
            image.new("RGB", (2, 2), colour).save(root / colour / "1.png")
        return tl.datasets.ImageFolder(root, (3, 2, 2))

    layers = [tl.Input((3, 2, 2), scale=1 / 255), tl.Linear(3), tl.Softmax()]
    net, every, some = tl.Network(layers, optimizer=tl.SGD(1)), folder("blue", "lime", "red"), folder("red")
    history = net.fit(every, epochs=5, validation=some)
    assert (net.classes, history.validation_accuracy[-1]) == (["blue", "lime", "red"], 1)
    assert net.evaluate(some).accuracy == 1
    with pytest.raises(ValueError, match="black"):
        net.fit(every, validation=folder("black", "red"))
    with pytest.raises(ValueError, match="0 to 2"):
        net.fit(folder("black", "blue", "lime", "red"))
    assert (net.classes, net._progress.step) == (["blue", "lime", "red"], 5)


def test_only_a_streams_last_batch_may_be_too_small_for_batch_norm():
    def fit(*sizes):
        net = tl.Network([tl.Input((3,)), tl.BatchNorm(name="bn")])
        return net.fit([(np.eye(3)[:size], np.ones((size, 3))) for size in sizes]).loss

    assert fit(3, 1) == fit(3)
    for sizes in (3, 1, 3), (1,):
        with pytest.raises(ValueError, match="bn"):
            fit(*sizes)


def test_a_batch_of_classes_that_weigh_nothing_has_no_loss():
    net = classifier(class_weight=[0, 1, 1])
    before = net["head"].weight
    assert net.train_step(X[:4], [0] * 4) == 0
    np.testing.assert_array_equal(net["head"].weight, before)


def test_regression_has_no_accuracy():
    net, y = tl.Network([tl.Input(X.shape[1:]), tl.Linear(1)]), Y.astype(float)
    history = net.fit(X, y, validation=(X, y))
    assert (history.accuracy, history.validation_accuracy, net.evaluate(X, y).accuracy) == ([], [], None)


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    classifier().fit(X, Y, progress=False)
    assert terminal.getvalue() == ""
    classifier().fit(X, Y, epochs=2, validation=(X, Y))
    assert all(text in terminal.getvalue() for text in ("epoch 2/2", "3/3", "validation_accuracy="))


@pytest.mark.parametrize("training", [False, True])
def test_a_profile_counts_each_layers_work_and_changes_nothing(training):
    net = classifier(dropout=0.3)
    net.fit(X, Y)
    before = dumps(net)
    profile = net.profile(X[:8], Y[:8] if training else None)
    rows = {(row["name"], row["phase"]): row for row in profile.layers}
    conv = rows["conv", "forward"]
    assert conv["gflops"] * 1e9 * conv["seconds"] == pytest.approx(2 * 8 * (5 * 5 * 4) * (2 * 3 * 3))
    assert conv["share_of_peak"] == pytest.approx(conv["gflops"] / profile.peak)
    assert (("head", "backward") in rows) == training
    assert all(text in str(profile) for text in ("conv", "head", "total", "GFLOP/s", "of peak"))
    assert dumps(net) == before
    assert_plan_holds(net, training=True)


def test_inspection_leaves_an_lstm_state_alone():
    net, x = tl.Network([tl.Input((2, 3)), tl.LSTM(4, stateful=True), tl.Linear(2)]), np.ones((3, 2, 3))
    net.predict(x)
    before = dumps(net)
    inspected = net.predict(x, layer="linear1")
    net.profile(x), net.evaluate(x, np.ones((3, 2))), net.gradients(x, np.ones((3, 2)))
    assert dumps(net) == before
    np.testing.assert_allclose(net.predict(x), inspected, rtol=1e-6)


@pytest.mark.parametrize("budget", [64e6, np.float32(64e6), np.int32(64_000_000)])
def test_a_budget_may_be_any_real_number(budget):
    assert classifier(memory_budget=budget).memory_budget == 64_000_000
