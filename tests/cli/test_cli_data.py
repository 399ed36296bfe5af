"""The commands on tables and sensor logs."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers.data_files import random_bytes, write_colour_folder
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl
from timlpy.cli._channels import normalized
from timlpy.datasets import ImageFolder
from timlpy.datasets._samples import Samples

RANDOM = np.random.default_rng(0)
Y = np.repeat(np.arange(24) % 2, 5)
X = (RANDOM.normal(size=(120, 3)) / 4 + np.outer(Y, [1, -1, 0])).round(3).astype(np.float32)
COLUMNS = {
    "time": [f"2024-05-01T10:{row // 60:02d}:{row % 60:02d}" for row in range(120)],
    **dict(zip("xyz", X.T, strict=True)),
    "activity": np.array(["sit", "walk"])[Y],
    "mode": Y,
    "class": 1 - Y,
    "battery": np.full(120, 3.7),
}


def write(name, columns, header=None, rows=slice(None)):
    cells = zip(*(COLUMNS[column][rows] for column in columns.split(",")), strict=True)
    lines = [columns if header is None else header, *(",".join(map(str, row)) for row in cells)]
    Path(name).write_text("\n".join(lines) + "\n")


def classifier(shape, *body, **options):
    body = body or [tl.Reshape((int(np.prod(shape)),))]
    net = tl.Network([tl.Input(shape), *body, tl.Linear(2), tl.Softmax()], seed=0, **options)
    net.save("new.timl")
    return net


def outputs(run, line):
    run(f"predict {line} -o out.npz")
    return next(iter(np.load("out.npz").values()))


def figure(text, name):
    return float(re.findall(rf"{name} ([\d.]+)", text)[-1])


@pytest.fixture
def trained(run):
    classifier((3,))
    write("log.csv", "time,x,y,z,activity")
    run("train new.timl log.csv --epochs 5 --lr 0.1 -o a.timl")
    return tl.load("a.timl")


@pytest.mark.parametrize("columns", ["activity,z,y,x,time", "y,x,z", "battery,z,x,mode,y"])
def test_prediction_matches_columns_by_name(run, trained, columns):
    write("other.csv", columns, columns.upper())
    run("convert a.timl b.timl --scale 1")
    trained.copy().share().save("c.timl")
    for model in "a.timl", "b.timl", "c.timl":
        assert_allclose(outputs(run, f"{model} other.csv"), trained.predict(X), atol=1e-6)


def test_validation_and_further_training_match_columns_by_name(run, trained):
    write("other.csv", "activity,y,battery,z,x")
    line = "train new.timl log.csv --validation"
    assert run(line, "other.csv").out == run(line, "log.csv").out
    assert run("train a.timl other.csv").out == run("train a.timl log.csv").out
    assert run("evaluate a.timl other.csv --columns y,z,x").out == run("evaluate a.timl log.csv").out


def test_columns_under_other_names(run, trained):
    write("bare.csv", "x,y,z", "")
    write("renamed.csv", "x,y,z", "x,b,c")
    write("moved.csv", "z,y,x", "z,y,a")
    assert "lacks the columns ['y', 'z']" in run("predict a.timl renamed.csv", status=1).err
    assert re.search(r"lacks the columns \['x'\].*--columns", run("predict a.timl moved.csv", status=1).err)
    for line in (
        "bare.csv",
        "renamed.csv --columns x,b,c",
        "moved.csv --columns a,y,z",
        "moved.csv --columns 2,1,0",
    ):
        assert_allclose(outputs(run, f"a.timl {line}"), trained.predict(X), atol=1e-6)


def test_the_labels_column_is_remembered(run):
    classifier((3,))
    write("log.csv", "x,y,z,mode,class")
    run("train new.timl log.csv --label mode --columns x,y,z --epochs 5 --lr 0.1 -o a.timl")
    assert figure(run("evaluate a.timl log.csv").out, "accuracy") > 0.95
    assert figure(run("evaluate a.timl log.csv --label class").out, "accuracy") < 0.05


def test_evaluate_gives_the_librarys_numbers(run, trained):
    write("walks.csv", "x,y,z,activity", rows=slice(5, 10))
    expected = trained.evaluate(X[5:10], Y[5:10])
    found = json.loads(run("evaluate a.timl walks.csv --json").out)
    assert found == {"samples": 5, "loss": pytest.approx(expected.loss), "accuracy": expected.accuracy}
    assert run("evaluate a.timl walks.csv --top 2").out == (
        f"5 samples: loss {expected.loss:.4f}, top-2 accuracy 1.0000\n"
    )


def test_a_log_from_training_to_prediction_in_windows(run):
    write("log.csv", "time,x,y,z,activity")
    Path("log.csv").write_text(Path("log.csv").read_text() + "2024-05-01T10:02:00,0.1")
    assert "pass --missing drop" in run("train row_lstm log.csv --window 5", status=1).err
    reading = "log.csv --window 5 --missing drop"
    run(f"train row_lstm {reading} --label activity --optimizer adam --lr 0.01 --epochs 5 --seed 0 -o a.timl")
    assert re.fullmatch(r"24 samples: loss \S+, accuracy 1.0000\n", run(f"evaluate a.timl {reading}").out)
    assert_allclose(
        outputs(run, f"a.timl {reading}"), tl.load("a.timl").predict(X.reshape(24, 5, 3)), atol=1e-6
    )
    assert "\nlog.csv[5:10]: walk (" in run(f"predict a.timl {reading}").out


def test_windows_suit_a_model_that_takes_its_channels_first(run):
    net = classifier((3, 5))
    write("log.csv", "time,x,y,z")
    expected = net.predict(X.reshape(24, 5, 3).transpose(0, 2, 1))
    assert_allclose(outputs(run, "new.timl log.csv --window 5"), expected, atol=1e-6)
    assert "pass --window 5" in run("predict new.timl log.csv --label none", status=1).err


def test_messages_name_the_command_lines_options(run):
    classifier((3,))
    write("log.csv", "time,x,y,z")
    assert re.search("--label z; .*--label none\n", run("train new.timl log.csv", status=1).err)


def test_a_stateful_model_takes_each_sample_afresh(run):
    net = classifier((4, 3), tl.LSTM(5, stateful=True), max_batch_size=2)
    x = np.tile(X[:4], (5, 1, 1))
    np.savez("same.npz", x=x, y=np.zeros(5, int))
    expected = net.predict(x[:1])
    net.save("used.timl")
    for model in "new.timl", "used.timl":
        assert_allclose(outputs(run, f"{model} same.npz"), np.tile(expected, (5, 1)), atol=1e-6)
        loss = json.loads(run(f"evaluate {model} same.npz --json").out)["loss"]
        assert loss == pytest.approx(-np.log(expected[0, 0]), abs=1e-5)


@pytest.mark.parametrize("train", ["", "_train"])
def test_uneven_channels_are_normalized(run, train):
    classifier((5, 3), tl.LSTM(8))
    x, y = (X * [0.01, 0.01, 300] + [0, 0, 1000]).reshape(24, 5, 3), Y[::5]
    np.savez("a.npz", **{f"x{train}": x[:16], f"y{train}": y[:16]}, x_test=x[16:], y_test=y[16:])
    line = "train new.timl a.npz --optimizer adam --lr 0.03 --epochs 15 -o a.timl"
    printed = run(line, "--no-normalize")
    assert printed.err == ""
    assert figure(printed.out, "validation accuracy") < 0.8
    tl.load("a.timl").save("trained.onnx")
    assert "pass --normalize, or --no-normalize" in run("train trained.onnx a.npz", status=1).err
    for resumed in "a.timl a.npz", "new.timl a.npz --scale 1":
        assert "--normalize would" in run(f"train {resumed}").err
    for options in ["--normalize"], []:
        printed = run(line, *options)
        assert (printed.err, figure(printed.out, "validation accuracy")) == ("", 1)
    assert run("train a.timl a.npz -o b.timl").err == ""
    assert len(outputs(run, "a.timl a.npz")) == 8


def test_pixels_that_are_seldom_lit_get_no_warning(run):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    np.savez("a.npz", x=digits.data, y=digits.target % 2)
    for shape in (64,), (8, 8), (1, 8, 8):
        classifier(shape)
        assert run("train new.timl a.npz -o a.timl").err == ""


def test_a_faulty_test_part_does_not_stop_training(run):
    classifier((3,))
    np.savez("a.npz", x=X, y=Y, x_test=X, y_test=Y - 1)
    assert "not used to validate" in run("train new.timl a.npz").err
    np.savez("a.npz", x=X, y=Y, x_test=X[:7])
    assert "validation" not in run("train new.timl a.npz").out
    assert len(outputs(run, "new.timl a.npz")) == 7


@pytest.mark.parametrize(("shape", "axes"), [((4,), (0,)), ((6, 4), (0, 1)), ((4, 5, 2), (0, 2, 3))])
def test_normalize_saves_the_training_datas_statistics(run, monkeypatch, shape, axes):
    monkeypatch.setattr("timlpy.cli._channels._PIECE_VALUES", 100)
    classifier(shape)
    per_channel = [1 if axis in axes else 4 for axis in range(1 + len(shape))]
    x = RANDOM.normal(size=(50, *shape)) * np.reshape([1, 50, 0, 1e-3], per_channel)
    x += np.reshape([1000, 0, 7, 0], per_channel)
    np.savez("a.npz", x=x, y=np.arange(50) % 2)
    run("train new.timl a.npz --normalize -o a.timl")
    first = tl.load("a.timl").layers[0].input_params
    assert_allclose(first.mean, x.mean(axis=axes), rtol=1e-6)
    assert_allclose(first.scale, 1 / (x.std(axis=axes) + np.eye(4)[2]), rtol=1e-6)

    run("train a.timl a.npz --normalize -o resumed.timl")
    run("train new.timl a.npz --normalize --epochs 2 -o whole.timl")
    assert_array_equal(tl.load("resumed.timl").predict(x), tl.load("whole.timl").predict(x))


@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5, 3)])
def test_normalize_and_evaluate_on_a_folder(run, tmp_path, shape):
    pytest.importorskip("PIL")
    classifier(shape)
    (write_colour_folder(tmp_path / "colours", 20) / "red").rename(tmp_path / "red")
    run("train new.timl colours --normalize --epochs 3 -o a.timl")
    x = np.concatenate([x for x, _ in ImageFolder("colours", (3, 4, 5))])
    net, axes = tl.load("a.timl"), (0, 2, 3) if shape[0] == 3 else (0, 1, 2)
    inputs = net.predict(x if shape[0] == 3 else x.transpose(0, 2, 3, 1), layer=net.layers[0].name)
    assert_allclose([*inputs.mean(axis=axes), inputs.std()], [0, 0, 0, 1], atol=1e-4)
    assert re.fullmatch(r"40 samples: loss \S+, accuracy 1.0000\n", run("evaluate a.timl colours").out)


def test_normalize_holds_a_piece_at_a_time(run):
    net, x = classifier((3, 32, 32)), random_bytes(4000, 3, 32, 32)
    tracemalloc.start()
    try:
        normalized(net, Samples(x, None), "x")
        assert tracemalloc.get_traced_memory()[1] < x.nbytes
    finally:
        tracemalloc.stop()
