"""What a model keeps of how its data was read, and the options that say so."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.data_files import random_bytes, write_colour_folder
from numpy.testing import assert_allclose

import timlpy as tl
from timlpy.cli._stderr import say
from timlpy.datasets import ImageFolder

RELEASE = Path(__file__).resolve().parents[1] / "released" / "0.1.0+4ec5df8"


def save_classifier(shape, *body, classes=3, **settings):
    layers = [tl.Input(shape, **settings), *(body or [tl.Reshape((-1,))]), tl.Linear(classes), tl.Softmax()]
    tl.Network(layers, seed=0).save("new.timl")


def predicted(run, line):
    run(f"predict {line} -o out.npz")
    return next(iter(np.load("out.npz").values()))


def accuracy(run, line):
    return json.loads(run(f"evaluate {line} --json").out)["accuracy"]


@pytest.fixture
def colours(run, tmp_path):
    pytest.importorskip("PIL")
    save_classifier((3, 2, 2), scale=1 / 255)
    return write_colour_folder(tmp_path / "colours", 10)


def test_a_model_keeps_the_order_of_its_colours(run, colours):
    run("train new.timl colours --bgr --epochs 20 --lr 0.5 -o a.timl")
    assert tl.load("a.timl").evaluate(ImageFolder(colours, (3, 2, 2), bgr=True)).accuracy == 1
    with pytest.raises(ValueError, match="takes BGR images; give the ImageFolder bgr=True"):
        tl.load("a.timl").evaluate(ImageFolder(colours, (3, 2, 2)))
    run("train a.timl colours --mirror -o b.timl")
    run("convert a.timl c.timl --quantize colours")
    for model in "a.timl", "b.timl", "c.timl":
        assert accuracy(run, f"{model} colours") == 1
        assert ": red (" in run(f"predict {model} colours/red/3.png").out
    assert ": blue (" in run("predict a.timl colours/red/3.png --no-bgr").out
    run("convert a.timl d.timl --quantize colours --bgr")
    assert (predicted(run, "c.timl colours") == predicted(run, "d.timl colours")).all()


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_other_formats_keep_the_order_of_colours_too(run, colours, suffix):
    pytest.importorskip(suffix)
    run("train new.timl colours --bgr --epochs 20 --lr 0.5 -o a.timl")
    run(f"convert a.timl a.{suffix}")
    assert ": red (" in run(f"predict a.{suffix} colours/red/3.png").out
    assert ": blue (" in run(f"predict a.{suffix} colours/red/3.png --no-bgr").out


def test_a_standard_set_is_read_in_the_models_order_of_colours(run, monkeypatch):
    x, y = random_bytes(6, 3, 2, 2), np.arange(6) % 3
    monkeypatch.setattr("timlpy.datasets.cifar10", lambda: ((x, y), (x, y)))
    save_classifier((3, 2, 2), scale=1 / 255)
    run("train new.timl cifar10 --bgr -o a.timl")
    loss = json.loads(run("evaluate a.timl cifar10 --json").out)["loss"]
    assert loss == pytest.approx(tl.load("a.timl").evaluate(x[:, ::-1], y).loss)


def test_a_caffe_model_needs_to_be_told_its_order_of_colours(run, colours, shared_data):
    model = shared_data / "caffe_models" / "cifar10_full_v1"
    line = f"predict {model}.prototxt colours/red/3.png --weights {model}.caffemodel"
    assert "--bgr, as most Caffe models need, or --no-bgr" in run(line, status=1).err
    assert run(line, "--bgr").out != run(line, "--no-bgr").out


@pytest.mark.parametrize("header", ["x,y,label\n", ""])
def test_a_model_keeps_its_window(run, header):
    x = np.random.default_rng(0).normal(size=(40, 2)).round(3)
    Path("log.csv").write_text(header + "".join(f"{a},{b},{'np'[int(a > 0)]}\n" for a, b in x))
    np.savez("cut.npz", x=x.reshape(8, 5, 2))
    save_classifier((5, 2), tl.LSTM(4), classes=2)
    run("train new.timl log.csv --window 5 -o a.timl")
    expected = tl.load("a.timl").predict(x.reshape(8, 5, 2))
    run("convert a.timl b.timl")
    for line in "a.timl log.csv", "b.timl log.csv", "a.timl cut.npz":
        assert_allclose(predicted(run, line), expected, atol=1e-6)
    assert "\nlog.csv[5:10]: " in run("predict a.timl log.csv").out
    assert "\ncut.npz[1]: " in run("predict a.timl cut.npz").out
    assert run("evaluate a.timl log.csv").out.startswith("8 samples")
    assert "on 8 of 8" in run("convert a.timl small.timl --quantize log.csv").out
    run("convert a.timl live.timl --stream 1")
    assert_allclose(predicted(run, "live.timl log.csv --stateful")[4], expected[0], atol=1e-6)


def test_a_released_model_reads_its_table_by_name(run):
    rows = [line.split(",") for line in (RELEASE / "table.csv").read_text().splitlines()]
    rows = [rows[0], *(row for row in rows if row[2] == "idle")]
    Path("idle.csv").write_text("".join(f"{state},{heat},7,{load}\n" for load, heat, state in rows))
    net, x = tl.load(RELEASE / "table.timl"), np.array([row[:2] for row in rows[1:]], float)
    assert net.classes == ["busy", "idle"]
    assert_allclose(predicted(run, f"{RELEASE}/table.timl idle.csv"), net.predict(x), atol=1e-6)
    loss = json.loads(run(f"evaluate {RELEASE}/table.timl idle.csv --json").out)["loss"]
    assert loss == pytest.approx(net.evaluate(x, np.ones(len(x), int)).loss)
    assert run(f"evaluate {RELEASE}/table.timl {RELEASE}/table.csv").out.startswith("12 samples")


def test_classes_name_the_outputs_of_a_model_without_names(run, colours):
    run("train new.timl colours --classes red,green,blue --epochs 20 --lr 0.5 -o a.timl")
    net = tl.load("a.timl")
    assert net.classes == ["red", "green", "blue"]
    net.classes = None
    net.save("bare.timl")
    (colours / "green").rename(colours / ".green")
    assert "pass --classes" in run("evaluate bare.timl colours", status=1).err
    assert accuracy(run, "bare.timl colours --classes red,green,blue") == 1
    assert "['red']" in run("train new.timl colours --classes blue,pink", status=1).err


def test_numbers_that_were_names_in_training_stay_names(run):
    save_classifier((2,))
    Path("train.csv").write_text("a,b,label\n" + "1,0,1\n0,1,2\n-1,-1,3\n" * 4)
    Path("test.csv").write_text("a,b,label\n1,0,1\n0,1,2\n")
    run("train new.timl train.csv --classes 1,2,3 --epochs 20 --lr 0.5 -o a.timl")
    assert accuracy(run, "a.timl test.csv") == 1


def test_header_and_delimiter(run):
    save_classifier((2,))
    Path("a.csv").write_text("0:1\n7:4\n")
    assert "--delimiter" in run("predict new.timl a.csv", status=1).err
    assert "pass --header or --no-header" in run("predict new.timl a.csv --delimiter :", status=1).err
    expected = tl.load("new.timl").predict([[0, 1], [7, 4]])
    assert_allclose(predicted(run, "new.timl a.csv --delimiter : --no-header"), expected, atol=1e-6)
    Path("a.csv").write_text("0\t1\n7\t4\n")
    assert_allclose(predicted(run, "new.timl a.csv --delimiter tab --header"), expected[1:], atol=1e-6)


@pytest.mark.parametrize("option", ["--tolerance=-1", "--tolerance=low", "--maps=int3", "--classes=a,a"])
def test_wrong_values(run, option):
    assert option.partition("=")[0] in run(f"convert a.timl b.timl {option}", status=2).err


def test_the_librarys_keywords_are_shown_as_options(capsys):
    say("pass tolerance=None, tolerance=0.5, maps='float32', maps= or state=False")
    expected = "timlpy: pass --tolerance none, --tolerance 0.5, --maps float32, --maps or --no-state\n"
    assert capsys.readouterr().err == expected
