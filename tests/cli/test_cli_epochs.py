"""`timlpy convert --quantize DATA --epochs N`."""

import numpy as np
import pytest
from PIL import Image

import timlpy as tl


def converted(run, net, data):
    net.save("float.timl")
    out = run(f"convert float.timl small.timl --quantize {data} --epochs 4").out
    return out, tl.load("small.timl")


def test_it_trains_on_all_of_a_standard_set(run):
    net = tl.Network([tl.Input((1, 8, 8), scale=1 / 16), tl.Linear(10), tl.Softmax()], seed=0)
    out, small = converted(run, net, "digits")
    assert "calibrated on 1,442 of 1,442" in out and "trained on the labels" in out
    test = tl.datasets.digits()[1]
    assert small.evaluate(*test).accuracy > net.evaluate(*test).accuracy + 0.3


def test_a_tables_labels_go_by_name(run):
    x = np.random.default_rng(0).normal(size=(400, 2))
    with open("rows.csv", "w") as file:
        file.writelines(["a,b,label\n", *(f"{a},{b},{'up' if a > 0 else 'down'}\n" for a, b in x)])
    net = tl.Network([tl.Input(2), tl.Linear(2), tl.Softmax()], seed=0)
    net.classes, y = ["up", "down"], (x[:, 0] <= 0).astype(int)
    assert converted(run, net, "rows.csv")[1].evaluate(x, y).loss < net.evaluate(x, y).loss - 0.02


@pytest.mark.parametrize(("classes", "words"), [(["b", "a"], "on the labels"), (["c", "d"], "to imitate")])
def test_subfolders_are_labels_if_they_are_the_classes(run, tmp_path, classes, words):
    rng = np.random.default_rng(0)
    for name in "ab":
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(6):
            Image.fromarray(rng.integers(0, 256, (4, 4), np.uint8)).save(folder / f"{index}.png")
    net = tl.Network([tl.Input((1, 4, 4), scale=1 / 255), tl.Linear(2), tl.Softmax()], seed=0)
    net.classes = classes
    assert words in converted(run, net, tmp_path / "photos")[0]


@pytest.mark.parametrize(("keys", "words"), [("aby", "on the labels"), ("ab", "to imitate")])
def test_named_arrays_may_have_labels(run, keys, words):
    rng = np.random.default_rng(0)
    np.savez("data.npz", **{key: rng.normal(size=(50, 2)) for key in keys})
    layers = [tl.Input(2, name="a"), tl.Input(2, name="b"), tl.Add(["a", "b"]), tl.Linear(2, name="y")]
    assert words in converted(run, tl.Network(layers, seed=0), "data.npz")[0]


def test_it_needs_data(run):
    assert "--epochs goes with --quantize" in run("convert lenet no.timl --epochs 2", status=1).err
