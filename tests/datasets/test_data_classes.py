"""Labels that were names, from their file to a network's classes."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import timlpy as tl
from timlpy.datasets import ImageFolder, read, windows

pytestmark = pytest.mark.filterwarnings("error")

TREES = ["ash", "elm", "yew"]


@pytest.fixture
def table(tmp_path):
    """Each tree lights one of three columns. Other names light none."""

    def table(*labels, **options):
        rows = [",".join([*(f"{float(label == tree)}" for tree in TREES), label]) for label in labels]
        (tmp_path / "a.csv").write_text("\n".join(["a,b,c,label", *rows, ""]))
        return read(tmp_path / "a.csv", **options)

    return table


def network(outputs=3, shape=(3,), **options):
    layers = [tl.Input(shape), tl.Reshape((-1,)), tl.Linear(outputs), tl.Softmax()]
    return tl.Network(layers, optimizer=tl.SGD(1), seed=0, threads=1, **options)


def perfect(classes=TREES):
    net = network()
    net.load_state_dict({"linear1.weight": 9 * np.eye(3), "linear1.bias": np.zeros(3)})
    net.classes = classes
    return net


def same_weights(net, other):
    return all(np.array_equal(value, other.state_dict()[key]) for key, value in net.state_dict().items())


def test_a_file_that_lacks_a_class_is_scored_by_name(table):
    net = network()
    history = net.fit(*table(*TREES * 4), epochs=10, validation=table("yew", "elm"))
    assert (net.classes, history.validation_accuracy[-1]) == (TREES, 1)
    x, y = test = table("yew", "elm", "yew")
    result = pickle.loads(pickle.dumps(net)).evaluate(*test)
    assert result == net.evaluate(x, [2, 1, 2])
    assert_array_equal(result.confusion, np.diag([0, 1, 2]))
    assert y.tolist() == [1, 0, 1]


def shuffled(y):
    y = y.copy()
    np.random.RandomState(0).shuffle(y)
    y.sort()
    return y


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y[::-1][::-1],
        lambda y: y[np.arange(4)],
        lambda y: y[y >= 0],
        lambda y: y.astype(np.float32).reshape(4, 1),
        lambda y: np.concatenate(np.array_split(y, 2)),
        lambda y: np.append(y[:1], y[1:]),
        lambda y: pickle.loads(pickle.dumps(y)),
        lambda y: windows(np.zeros(8), np.repeat(y, 2), 2, groups=np.repeat(y, 2))[1],
        copy.deepcopy,
        shuffled,
    ],
)
def test_the_names_stay_with_the_labels(table, change):
    x, y = table("elm", "elm", "yew", "yew")
    assert perfect().evaluate(x, change(y)).accuracy == 1
    assert perfect().evaluate([(x[:1], change(y)[:1]), (x[1:], change(y)[1:])]).accuracy == 1


def test_labels_serve_as_a_plain_array(table, tmp_path):
    x, y = table("elm", "yew")
    for computed in y + 1, y == 1, np.zeros_like(y), np.array([1, 2])[y], np.concatenate([y, [0]]):
        assert type(computed) is np.ndarray
    assert (type(y.max()), type(y[0]), y.dtype, str(y)) == (np.int64, np.int64, np.int64, "[0 1]")
    np.savez(tmp_path / "a.npz", y=y)
    assert np.load(tmp_path / "a.npz")["y"].tolist() == [0, 1]
    alias = y
    y += 1  # renumbered by the caller, and so not again
    assert perfect().evaluate(x, y).accuracy == perfect().evaluate(x, alias).accuracy == 1


def test_joined_files_are_numbered_together(table):
    x, y = map(np.concatenate, zip(table("yew", "elm"), table("ash", "yew"), strict=True))
    assert y.tolist() == [2, 1, 0, 2]
    assert perfect().evaluate(x, y).accuracy == 1


def test_an_ignored_label_keeps_its_number(table):
    x, y = table("elm", "yew", "yew")
    y[2] = -1
    net = perfect().copy(ignore_label=-1)
    assert net.evaluate(x, y) == net.evaluate(x[:2], [1, 2])


def test_further_training_keeps_the_numbers_of_known_classes(table):
    net, plain, (x, y) = perfect(), perfect(), table("yew", "elm")
    net.fit(x, y)
    plain.fit(x, [2, 1])
    assert net.classes == TREES
    assert same_weights(net, plain)


@pytest.mark.parametrize("kind", [list, iter])
def test_a_stream_of_files_brings_its_names_one_after_another(table, kind):
    files = [table("yew"), table("ash", "yew"), table("elm")]
    net, plain = network(), network()
    history = net.fit(kind(files), validation=table("elm"))
    numbered = [(x, y) for (x, _), y in zip(files, ([0], [1, 0], [2]), strict=True)]
    assert history == plain.fit(numbered, validation=(files[2][0], [2]))
    assert net.classes == ["yew", "ash", "elm"]
    assert same_weights(net, plain)
    with pytest.raises(ValueError, match=r"\['oak'\].*no room"):
        net.fit(kind([table("ash"), table("oak")]))


def test_a_loop_of_ones_own_matches_names_too(table):
    net, plain, (x, y) = network(), network(), table("yew", "elm")
    assert net.train_step(*table(*TREES)) == plain.train_step(np.eye(3), [0, 1, 2])
    assert_array_equal(net.gradients(x, y)["linear1.bias"], plain.gradients(x, [2, 1])["linear1.bias"])
    assert net.train_step(x, y) == plain.train_step(x, [2, 1])
    with pytest.raises(ValueError, match=r"\['oak'\].*no room"):
        net.train_step(*table("oak"))
    assert net.classes == TREES
    assert same_weights(net, plain)


def test_training_for_another_task_replaces_the_names(table):
    net = perfect()
    net.fit(*table("oak", "fir"))
    assert net.classes == ["fir", "oak"]


def test_a_slice_may_lack_classes_that_the_network_lacks(table):
    x, y = table(*TREES)
    net = network(2)
    net.fit(x[:2], y[:2], epochs=10)
    assert net.classes == ["ash", "elm"]
    x, y = table("alder", "elm")
    assert net.evaluate(x[1:], y[1:]).accuracy == 1


def test_names_in_a_numpy_file_for_one_sigmoid(tmp_path):
    np.savez(tmp_path / "train.npz", x=[[-1.0], [1.0]], y=["no", "yes"])
    np.savez(tmp_path / "test.npz", x=[[1.0]], y=["yes"])
    net = tl.Network([tl.Input((1,)), tl.Linear(1), tl.Nonlinear("sigmoid")], optimizer=tl.SGD(1), seed=0)
    net.fit(*read(tmp_path / "train.npz"), epochs=10)
    assert net.evaluate(*read(tmp_path / "test.npz")).accuracy == 1


def test_the_names_belong_to_the_only_output_with_classes(table):
    layers = [tl.Input((3,), name="x"), tl.Linear(1, name="size"), tl.Linear(3, inputs="x"), tl.Softmax()]
    net, (x, y) = tl.Network(layers, optimizer=tl.SGD(0.5), seed=0), table(*TREES)
    net.fit(x, {"size": np.zeros(3), "softmax1": y}, epochs=20)
    x, y = table("yew")
    assert net.evaluate(x, {"size": np.zeros(1), "softmax1": y}).accuracy == 1


def test_labels_that_cannot_be_matched_are_refused(table):
    net = perfect()
    with pytest.raises(ValueError, match=r"\['oak'\], which are not among"):
        net.evaluate(*table("oak", "yew"))
    with pytest.raises(ValueError, match=r"validation data has the classes \['oak'\]"):
        net.fit(*table("fir", "yew"), validation=table("oak"))
    assert net.classes == TREES
    assert same_weights(net, perfect())
    with pytest.raises(ValueError, match=r"no names for the 3 of softmax1.*net\.classes"):
        perfect(None).evaluate(*table("elm", "yew"))
    assert perfect(None).evaluate(*table(*TREES)).accuracy == 1
    assert perfect(None).evaluate(*table("elm", "yew", classes=TREES)).accuracy == 1


def test_a_folder_with_other_names_is_refused_unless_the_networks_are_numbers(tmp_path):
    image = pytest.importorskip("PIL.Image")
    for name, colour in ("first", "red"), ("second", "lime"), ("third", "blue"):
        (tmp_path / name).mkdir()
        image.new("RGB", (1, 1), colour).save(tmp_path / name / "1.png")
    folder = ImageFolder(tmp_path, (3, 1, 1))
    net = perfect().copy(input_shape=(3, 1, 1))
    for source in folder, list(folder):
        with pytest.raises(ValueError, match=r"\['first', 'second', 'third'\], which are not among"):
            net.evaluate(source)
    net.classes = ["0", "1", "2"]
    assert net.evaluate(folder).accuracy == 1
    net.classes = ["third", "second", "first"]
    assert_array_equal(net.evaluate((x, y) for x, y in folder).confusion, np.eye(3)[::-1])


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["yew", "elm"], ["yew", "ash", "elm"], [0, 2]),
        (["Ash", "ash.", "\uff41sh", "ash", "yew"], ["yew", "ash"], [1, 1, 1, 1, 0]),
        (["CO", "Co"], ["Co", "CO"], [1, 0]),
        (["5", "10", "-1"], [10, 5, -1], [1, 0, 2]),
        (["07", "1"], ["x", "1", "07"], [2, 1]),
        (["2", "0"], TREES, [2, 0]),
    ],
)
def test_classes_on_request(table, labels, classes, expected):
    found = table(*labels, classes=classes)
    assert (found[1].tolist(), found.classes) == (expected, list(map(str, classes)))
    net = network()
    net.fit(*found)
    assert net.classes == found.classes


@pytest.mark.parametrize(
    ("labels", "classes"), [(["3", "0"], TREES), (["0", "1"], [1, 2]), (["0.5", "1"], TREES), (["A"], ["a"])]
)
def test_a_label_outside_the_requested_classes_is_refused(table, labels, classes):
    with pytest.raises(tl.FormatError, match=r"a\.csv.*classes"):
        table(*labels, classes=classes)


def test_letters_of_either_case_are_different_classes(table):
    assert table("a", "A", "b").classes == ["A", "a", "b"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore_label": 1}, "is the ignore_label, 1"),
        ({"class_weight": [1, 0, 1]}, "has a class_weight of 0"),
    ],
)
def test_data_in_which_no_label_counts_is_refused(options, cause):
    net, x = network(**options), np.eye(3)
    some, none = (x, np.arange(3)), (x, np.ones(3, int))
    for validation in none, [none, none]:
        with pytest.raises(ValueError, match=f"softmax1: every label of the validation data {cause}"):
            net.fit(*some, validation=validation)
    assert same_weights(net, network())
    for call in net.evaluate, net.fit:
        for data in none, [iter([none])]:
            with pytest.raises(ValueError, match=f"every label of the data {cause}"):
                call(*data)
    assert net.evaluate(iter([none, some, none])).loss == pytest.approx(net.evaluate(*some).loss)
