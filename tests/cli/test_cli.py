import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers.data_files import random_bytes, write_colour_folder
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl
from timlpy import models
from timlpy.cli import main

HOSTILE = "a\x1b[2J\nb"


@pytest.fixture
def small(tmp_path):
    layers = [tl.Input((3, 8, 8), scale=1 / 255), tl.Conv(4, 3), tl.Linear(3), tl.Softmax()]
    net = tl.Network(layers, max_batch_size=8, seed=0)
    net.save(tmp_path / "small.timl")
    return net


@pytest.fixture
def colours(tmp_path):
    pytest.importorskip("PIL")
    return write_colour_folder(tmp_path / "colours", 10)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def last_figure(text, name):
    return float(re.findall(rf"{name} ([\d.]+)", text)[-1])


@pytest.mark.parametrize("command", ["", "memory", "train", "evaluate", "predict", "convert", "profile"])
def test_help(capsys, command):
    with pytest.raises(SystemExit) as stop:
        main([*command.split(), "--help"])
    assert stop.value.code == 0
    assert f"timlpy {command or 'COMMAND'} " in capsys.readouterr().out.split("\n\n")[-1]


def test_version(capsys, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"timlpy": "1.2.3"}.get)
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert (stop.value.code, capsys.readouterr().out) == (0, "timlpy 1.2.3\n")


def test_the_module_runs_as_a_program():
    done = subprocess.run(
        [sys.executable, "-m", "timlpy", "memory", "absent"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "absent is neither a file nor a built-in model" in done.stderr


def test_memory_equals_the_librarys_report(run):
    net = models.lenet(
        classes=7, max_batch_size=5, optimizer=tl.Adam(0.001), threads=3, memory_budget="20 MiB"
    )
    report = net.memory(training=True, isa="neon")
    line = (
        "memory lenet --classes 7 --batch 5 --optimizer adam --threads 3 --budget 20MiB --training --isa neon"
    )
    assert json.loads(run(line + " --json").out) == report.to_dict()
    assert run(line).out == f"{report}\n"


def test_memory_for_another_input_shape(run):
    layers = json.loads(run("memory lenet --input-shape 3,32,32 --json").out)["layers"]
    assert [layer["shape"] for layer in layers[:2]] == [[3, 32, 32], [20, 28, 28]]


def test_memory_measures_and_plots(run, small, tmp_path):
    pytest.importorskip("matplotlib")
    report = json.loads(run("memory small.timl --measure --json --plot arena.png").out)
    assert abs(report["measured"] - report["planned"]) < 0.02 * report["planned"] + 4 * 2**20
    assert (tmp_path / "arena.png").read_bytes().startswith(b"\x89PNG")


def test_train_on_a_folder_then_predict(run, small, colours, tmp_path):
    pytest.importorskip("matplotlib")
    out = run("train small.timl colours --epochs 6 --holdout 0.2 -o trained.timl --plot curves.svg").out
    assert out.count("epoch ") == 6
    assert last_figure(out, "validation accuracy") == 1
    assert "validation" in (tmp_path / "curves.svg").read_text()
    assert re.fullmatch(
        r"colours/red/3\.png: red \(\S+\), \w+ \(\S+\)\n",
        run("predict trained.timl colours/red/3.png --top 2").out,
    )
    found = records(run("predict trained.timl colours --json").out)
    assert len(found) == 30
    assert all(f"/{record['top'][0]['class']}/" in record["input"] for record in found)
    assert ": blue (" in run("predict trained.timl colours/red/3.png --bgr").out


HEADS = {
    "channels last, logits": (lambda: [tl.Input((4, 5, 3)), tl.Linear(2)], "--loss cross_entropy"),
    "spare outputs": (lambda: [tl.Input((3, 4, 5)), tl.Linear(7), tl.Softmax()], ""),
    "rows as steps": (lambda: [tl.Input((4, 5)), tl.Reshape((20,)), tl.Linear(2), tl.Softmax()], ""),
    "one sigmoid": (lambda: [tl.Input((3, 4, 5)), tl.Linear(1), tl.Nonlinear("sigmoid")], ""),
    "one logit": (lambda: [tl.Input((3, 4, 5)), tl.Linear(1)], "--loss binary_cross_entropy"),
}


@pytest.mark.parametrize("kind", HEADS)
def test_any_classifier_learns_a_folder_and_names_its_classes(run, colours, kind):
    (colours / "red").rename(colours / ".red")
    layers, options = HEADS[kind]
    tl.Network(layers(), max_batch_size=4, seed=0).save("new.timl")
    if options:
        assert "--loss cross_entropy" in run("train new.timl colours", status=1).err
    run(f"train new.timl colours --mean 88 --scale 1/50 --epochs 8 --holdout 0.2 -o out.timl {options}")
    found = records(run("predict out.timl colours --json").out)
    assert [record["top"][0]["class"] for record in found] == ["blue"] * 10 + ["green"] * 10
    assert all(0.5 < record["top"][0]["score"] <= 1 or "logits" in kind for record in found)


def test_classes_are_matched_by_name(run, small, colours, tmp_path):
    (tmp_path / "only").mkdir()
    (tmp_path / "only" / "red").symlink_to(colours / "red")
    out = run("train small.timl colours --epochs 6 --validation only -o trained.timl").out
    assert last_figure(out, "validation accuracy") == 1
    assert last_figure(run("train trained.timl only -o more.timl").out, "accuracy") == 1
    assert list(tl.load(tmp_path / "more.timl").classes) == ["blue", "green", "red"]
    (tmp_path / "only" / "pink").symlink_to(colours / "red")
    assert "['pink']" in run("train small.timl colours --validation only", status=1).err


def test_a_built_in_model_is_suited_to_a_table(run, tmp_path):
    x, y = random_bytes(40, 784) // 2, np.arange(40) % 2
    x[y == 1, :392] += 128
    rows = [",".join([["dark", "light"][label], *map(str, row)]) for label, row in zip(y, x, strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(rows))
    run("train lenet rows.csv --epochs 4 --batch 8 --seed 1 -o a.timl")
    np.savetxt(tmp_path / "bare.csv", x[:2], "%d", ",")
    assert re.findall(r"(\S+): (\w+)", run("predict a.timl bare.csv").out) == [
        ("bare.csv[0]", "dark"),
        ("bare.csv[1]", "light"),
    ]


def test_train_equals_fit(run, small, tmp_path):
    x, y = random_bytes(20, 3, 8, 8), np.arange(20) % 3
    np.savez(tmp_path / "data.npz", x=x, y=y)
    run("train small.timl data.npz --epochs 2 --optimizer adamw --lr 0.003 -o out.timl")
    small.optimizer = tl.AdamW(0.003)
    small.fit(x, y, epochs=2)
    for key, value in tl.load(tmp_path / "out.timl").state_dict().items():
        assert_array_equal(value, small.state_dict()[key])


def test_train_on_a_standard_set(run):
    pytest.importorskip("sklearn")
    printed = run("train row_lstm digits --input-shape 8,8 --optimizer adam --lr 0.01 --epochs 3 --seed 0")
    assert last_figure(printed.out, "validation accuracy") > 0.8
    assert "warning: the trained model will not be saved" in printed.err


def test_predict_gives_the_librarys_numbers(run, small, tmp_path):
    x = random_bytes(11, 3, 8, 8)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "names.txt").write_text("a\r\nb\r\nc\r\n\r\n", encoding="utf-8-sig")
    expected = small.predict(x)
    run("predict small.timl x.npy -o y.npz")
    assert_allclose(np.load(tmp_path / "y.npz")[small.outputs[0]], expected, atol=1e-6)
    found = records(run("predict small.timl x.npy --json --top 9 --labels names.txt").out)
    for record, scores in zip(found, expected, strict=True):
        assert [entry["class"] for entry in record["top"]] == ["abc"[index] for index in np.argsort(-scores)]
        assert_allclose([entry["score"] for entry in record["top"]], np.sort(scores)[::-1], atol=1e-6)


def test_predict_names_the_class_that_an_arg_max_gives(run, tmp_path):
    net = tl.Network([tl.Input(3), tl.ArgMax()])
    net.classes = ["a", "b", "c"]
    net.save(tmp_path / "best.timl")
    np.savez(tmp_path / "x.npz", x=np.eye(3)[[2, 0]])
    (tmp_path / "names.txt").write_text("x\ny\nz\n")
    assert run("predict best.timl x.npz").out == "x.npz[0]: c\nx.npz[1]: a\n"
    assert run("predict best.timl x.npz --labels names.txt").out == "x.npz[0]: z\nx.npz[1]: x\n"


def test_predict_with_several_outputs(run, tmp_path):
    net = tl.Network(
        [tl.Input((2,), name="x"), tl.Linear(1, name="file"), tl.Linear(9, name="b", inputs=["x"])]
    )
    net.save(tmp_path / "two.timl")
    np.save(tmp_path / "x.npy", np.array([[1, 2], [np.nan, 0]]))
    first, second = records(run("predict two.timl x.npy --json").out)
    assert_allclose(first["outputs"]["b"], net.predict([[1, 2]])["b"][0], atol=1e-6)
    assert second["outputs"]["file"] == [None]
    assert re.match(r"x\.npy\[0\]: file \S+, b \(9,\) from \S+ to \S+\n", run("predict two.timl x.npy").out)
    run("predict two.timl x.npy -o y.npz")
    assert sorted(np.load(tmp_path / "y.npz")) == ["b", "file"]


def test_predict_on_a_gpu(run, small, tmp_path, gpu):
    x = random_bytes(3, 3, 8, 8)
    np.save(tmp_path / "x.npy", x)
    run(f"predict small.timl x.npy --device {gpu} -o y.npz")
    assert_allclose(np.load(tmp_path / "y.npz")[small.outputs[0]], small.predict(x), atol=1e-4)
    assert "99" in run(f"predict small.timl x.npy --device {gpu}:99", status=1).err


def test_convert_builds_the_preprocessing_in(run, shared_data):
    runtime = pytest.importorskip("onnxruntime")
    model = shared_data / "caffe_models" / "cifar10_full_v1"
    run("convert --mean 125,123,114", f"{model}.prototxt", "net.onnx", "--weights", f"{model}.caffemodel")
    expected = np.load(f"{model}.npz")
    session = runtime.InferenceSession("net.onnx")
    raw = expected["input"] + np.float32([125, 123, 114])[:, None, None]
    assert_allclose(session.run(None, {session.get_inputs()[0].name: raw})[0], expected["prob"], atol=1e-4)


def test_predict_photos_with_a_channels_last_model(run, shared_data):
    pytest.importorskip("onnx")
    image = pytest.importorskip("PIL.Image")
    model = shared_data / "onnx_models" / "keras_mnist_nhwc"
    for number, pixels in enumerate(np.load(f"{model}.npz")["input"]):
        image.fromarray(np.rint(pixels[..., 0] * 255).astype(np.uint8)).save(f"{number}.png")
    out = run("predict --scale 1/255", f"{model}.onnx", "0.png", "1.png", "2.png").out
    assert re.findall(r": (\d) ", out) == ["2", "4", "5"]


@pytest.mark.parametrize("mode", ["", "--training"])
def test_profile_has_a_row_a_layer(run, small, mode):
    out = run(f"profile small.timl --batch 2 {mode}").out
    assert all(name in out for name in ("conv1", "linear1", "GFLOP/s"))


def test_names_from_files_cannot_steer_the_terminal(run, tmp_path):
    net = tl.Network([tl.Input((2,)), tl.Linear(2, name=HOSTILE)])
    net.classes = [HOSTILE, HOSTILE + "2"]
    net.save(tmp_path / "odd.timl")
    np.save(tmp_path / "x.npy", np.ones((1, 2)))
    printed = [run(line).out for line in ("memory odd.timl", "profile odd.timl", "predict odd.timl x.npy")]
    for text in (*printed, run("memory", HOSTILE, status=1).err):
        assert "\x1b" not in text
        assert r"a\x1b[2J" in text


MISTAKES = {
    "": (2, "COMMAND"),
    "remember lenet": (2, "invalid choice"),
    "memory lenet --batch 0": (2, "--batch.*at least 1"),
    "memory lenet --budget lots": (2, "--budget.*lots"),
    "memory lenet --input-shape 1,3,28,28": (2, "without the batch"),
    "memory lenet --scale 1/0": (2, "--scale"),
    "memory lenet --input-shape 1,6,6": (1, "conv2"),
    "memory lenet --training --budget 1KiB": (1, "budget"),
    "memory lenet --plot chart.doc": (1, r"chart\.doc"),
    "memory lenet --weights x.npy": (1, "belong to a .prototxt"),
    "memory lenet --device abacus": (1, "abacus"),
    "memory small.timl --classes 4": (1, "built-in"),
    "memory broken.timl": (1, r"broken\.timl"),
    "memory x.npy": (1, r"x\.npy"),
    "evaluate lenet five.npz": (1, "no trained weights"),
    "evaluate small.timl x.npy": (1, "no labels"),
    "evaluate small.timl five.npz --label kind": (1, "--label, --columns, .* are for a CSV"),
    "train small.timl five.npz --normalize --scale 2": (1, "leave out --mean and --scale"),
    "train small.timl five.npz --columns ,": (2, "--columns"),
    "predict lenet x.npy": (1, "no trained weights"),
    "predict small.timl absent.jpg": (1, r"absent\.jpg: No such file"),
    "predict small.timl broken.png": (1, r"broken\.png: is damaged"),
    "predict small.timl x.npy": (1, r"shape \(8, 8, 3\), but the model takes \(3, 8, 8\)"),
    "predict small.timl x.npy --labels broken.png": (1, "1 names, but the model has 3 classes"),
    "predict small.timl x.npy -o y.txt": (1, r"\.npz"),
    "train small.timl absent": (1, "neither a file, a folder nor a data set"),
    "train small.timl x.npy": (1, "no labels"),
    "train small.timl five.npz": (1, "label"),
    "train small.timl five.npz -o absent/out.timl": (1, "no folder"),
    "train small.timl five.npz --holdout 2": (2, "between 0 and 1"),
    "convert small.timl out.h5": (1, r"\.timl, \.onnx"),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gives_one_line(run, small, tmp_path, line):
    pytest.importorskip("PIL")
    pytest.importorskip("matplotlib")
    np.save(tmp_path / "x.npy", np.ones((2, 8, 8, 3)))
    np.savez(tmp_path / "five.npz", x=np.ones((5, 3, 8, 8)), y=np.arange(5))
    for name in "broken.timl", "broken.png":
        (tmp_path / name).write_text("oops")
    status, message = MISTAKES[line]
    printed = run(line, status=status)
    assert printed.out == ""
    assert re.fullmatch(rf"timlpy: error: .*{message}.*\n", printed.err)


def test_a_missing_input_size_names_the_option(run, shared_data):
    pytest.importorskip("google.protobuf")
    path = shared_data / "caffe" / "lenet_train_test.prototxt"
    assert "--input-shape" in run("memory", path, status=1).err
    assert json.loads(run("memory --input-shape 1,28,28 --json", path).out)["batch"] == 64
