"""A .tflite file is a model for every command."""

import numpy as np
import pytest
from helpers.draws import randomised

import timlpy as tl

pytest.importorskip("tflite")

PHOTOS = np.random.default_rng(0).integers(0, 256, (24, 3, 6, 7), np.uint8)
LAST = PHOTOS.transpose(0, 2, 3, 1)


@pytest.fixture
def net(run):
    layers = [
        tl.Input((3, 6, 7), scale=1 / 255),
        tl.Conv(4, 3, name=";".join(["fused/op"] * 30)),
        tl.Linear(3),
        tl.Softmax(),
    ]
    net = randomised(layers)
    net.classes = ["ash", "elm", "oak"]
    net.save("net.timl")
    np.savez("first.npz", x=PHOTOS, y=np.arange(24) % 3)
    np.savez("last.npz", x=LAST, y=np.arange(24) % 3)
    run("convert net.timl net.tflite")
    return net


def predicted(run, line):
    run(f"predict {line} -o out.npz")
    return np.load("out.npz")["softmax1"]


def test_convert_and_predict(run, net):
    np.testing.assert_allclose(predicted(run, "net.tflite last.npz"), net.predict(PHOTOS), 1e-4)
    run("convert net.timl small.tflite --quantize first.npz")
    run("convert small.tflite small.timl")
    for name in ("small.tflite", "small.timl"):
        np.testing.assert_array_equal(
            predicted(run, f"{name} last.npz"), net.quantize(PHOTOS).predict(PHOTOS)
        )
    assert "accuracy" in run("evaluate small.tflite last.npz").out
    assert "int8 is for inference" in run("train small.tflite last.npz", status=1).err


def test_a_mean_for_each_of_the_last_channels(run, net):
    expected = net.predict(PHOTOS - np.float32([10, 50, 90])[:, None, None])
    np.testing.assert_allclose(predicted(run, "net.tflite last.npz --mean 10,50,90"), expected, 1e-4)


def test_train(run, net):
    run("train net.tflite last.npz --epochs 5 -o trained.tflite")
    before, after = (tl.load(name) for name in ("net.tflite", "trained.tflite"))
    assert after.evaluate(LAST, np.arange(24) % 3).loss < before.evaluate(LAST, np.arange(24) % 3).loss
    assert list(after.classes) == ["ash", "elm", "oak"]


@pytest.mark.parametrize("command", ["memory", "profile"])
def test_long_names_leave_a_table_readable(command, run, net):
    text = run(f"{command} net.tflite").out
    assert "fused/op;fused" in text and max(map(len, text.splitlines())) < 150
