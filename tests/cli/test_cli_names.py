"""Several inputs and outputs, and the options that choose a part or a form of a model."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.caffe_files import input_layer, layer
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl

RNG = np.random.default_rng(0)
X = {"image": RNG.random((40, 1, 4, 4), np.float32), "y": RNG.normal(500, 90, (40, 2)).astype(np.float32)}
Y = {"kind": (X["y"][:, 0] > 500).astype(int), "size": X["image"].mean((2, 3))}


@pytest.fixture
def pair(run):
    """Two inputs, one of them called as labels usually are, and two outputs."""
    layers = [
        tl.Input((1, 4, 4), name="image"),
        tl.Linear(4, name="seen"),
        tl.Input(2, scale=1 / 500, name="y"),
        tl.Concat(["seen", "y"], name="both"),
        tl.Linear(2),
        tl.Softmax(name="kind"),
        tl.Linear(1, inputs="both", name="size"),
    ]
    net = tl.Network(layers, max_batch_size=8, seed=0)
    net.save("pair.timl")
    np.savez("data.npz", **X, **Y)
    return net


def predicted(run, line):
    run(f"predict {line} -o out.npz")
    return dict(np.load("out.npz"))


def test_train_by_name_does_what_fit_does(run, pair):
    run("train pair.timl data.npz --epochs 2 --loss-weight size=0.5 --loss kind=cross_entropy -o new.timl")
    expected = pair.copy(loss_weight={"size": 0.5})
    expected.fit(X, Y, epochs=2)
    for key, values in tl.load("new.timl").state_dict().items():
        assert_array_equal(values, expected.state_dict()[key])


def test_evaluate_and_predict_by_name(run, pair):
    expected = pair.evaluate(X, Y)
    found = json.loads(run("evaluate pair.timl data.npz --json").out)
    assert (found["samples"], found["loss"]) == (40, pytest.approx(expected.loss))
    assert found["outputs"]["size"] == {
        "loss": pytest.approx(expected.outputs["size"].loss),
        "accuracy": None,
    }
    lines = run("evaluate pair.timl data.npz").out.splitlines()
    assert lines[1].startswith("  kind: ") and lines[1].endswith(f"{expected.outputs['kind'].accuracy:.4f}")
    np.savez("flat.npz", image=X["image"].reshape(40, 16), y=X["y"])
    for name, values in predicted(run, "pair.timl flat.npz").items():
        assert_allclose(values, pair.predict(X)[name], atol=1e-6)


def test_a_test_part_or_a_holdout_validates_and_each_input_is_normalized(run, pair):
    parts = {"train": slice(30), "test": slice(30, None)}
    np.savez(
        "parts.npz", **{f"{k}_{part}": v[rows] for k, v in (X | Y).items() for part, rows in parts.items()}
    )
    out = run("train pair.timl parts.npz --normalize -o new.timl").out
    net = tl.load("new.timl")
    held = net.evaluate(*({key: values[30:] for key, values in each.items()} for each in (X, Y)))
    assert f"validation loss {held.loss:.4f}" in out
    assert run("evaluate new.timl parts.npz").out.startswith(f"10 samples: loss {held.loss:.4f}")
    for name in X:
        seen = net.predict(X, layer=name)[:30]
        assert (seen.mean(), seen.std()) == pytest.approx((0, 1), abs=1e-4)
    assert "validation loss" in run("train pair.timl data.npz --holdout 0.25").out


def test_an_output_without_weight_needs_no_array_and_the_other_may_have_names(run, pair):
    np.savez("named.npz", **X, labels=np.array(["low", "high"])[Y["kind"]])
    assert "'kind', 'size'" in run("train pair.timl named.npz", status=1).err.replace(" and", ",")
    run("train pair.timl named.npz --loss-weight size=0 -o new.timl")
    net = tl.load("new.timl")
    assert net.classes == ["high", "low"]
    assert_array_equal(net["size"].weight, pair["size"].weight)
    accuracy = (net.predict(X)["kind"].argmax(1) == 1 - Y["kind"]).mean()
    assert json.loads(run("evaluate new.timl named.npz --json").out)["accuracy"] == pytest.approx(accuracy)


def test_a_lone_input_may_be_called_x(run):
    heads = [tl.Linear(2, name="kind"), tl.Linear(1, inputs="in", name="size")]
    net = tl.Network([tl.Input(2, name="in"), *heads], loss={"kind": "cross_entropy"})
    net.save("heads.timl")
    np.savez("data.npz", x=X["y"], **Y)
    np.savez("lone.npz", anything=X["y"])
    assert json.loads(run("evaluate heads.timl data.npz --json").out)["loss"] == net.evaluate(X["y"], Y).loss
    for file in "data.npz", "lone.npz":
        assert_array_equal(predicted(run, f"heads.timl {file}")["size"], net.predict(X["y"])["size"])


def test_memory_profile_and_convert_take_settings_by_name(run, pair):
    found = json.loads(run("memory pair.timl --training --loss-weight kind=0 --json").out)
    assert found["planned"] == pair.copy(loss_weight={"kind": 0}).memory(training=True).planned
    assert "size" in run("profile pair.timl --training").out
    run("convert pair.timl new.timl --input-shape image=1,2,8 --mean y=1,2 --mean image=3 --scale y=1/2")
    x = {"image": np.zeros((1, 1, 2, 8)), "y": [[5, 4]]}
    assert tl.load("new.timl").predict(x, layer="y").tolist() == [[2, 1]]
    assert (tl.load("new.timl").predict(x, layer="image") == -3).all()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train pair.timl digits", 1, "expected a .npz file with an array for each of 'image'"),
        ("predict pair.timl photo.png", 1, "expected a .npz file"),
        ("predict pair.timl data.npz --window 2", 1, "are for tables"),
        ("predict pair.timl half.npz", 1, "no array for 'y'; it holds 'image'"),
        ("evaluate pair.timl inputs.npz", 1, "--loss-weight NAME=0"),
        ("evaluate pair.timl uneven.npz", 1, "'size' has shape (3, 1)"),
        ("memory pair.timl --scale 2", 1, "--scale needs NAME="),
        ("memory pair.timl --mean z=2", 1, "--mean names 'z'"),
        ("memory pair.timl --loss z=mse", 1, "loss names 'z'"),
        ("memory pair.timl --loss mse --loss size=mse", 2, "one form"),
        ("memory pair.timl --loss size=hinge", 2, "found 'hinge'"),
        ("memory pair.timl --constants rate=fast", 2, "rate=16000"),
        ("memory pair.timl --constants rate=1", 1, "--constants goes with an ONNX or TFLite model"),
        ("convert pair.timl new.timl --state", 1, "--state goes with an .onnx file"),
        ("memory lenet --outputs conv1", 1, "--outputs is for a model in a file"),
        ("memory lenet --scale a=2", 1, "one input"),
    ],
)
def test_mistakes(run, pair, line, status, message):
    np.savez("half.npz", image=X["image"])
    np.savez("inputs.npz", **X)
    np.savez("uneven.npz", **X, kind=Y["kind"], size=Y["size"][:3])
    assert message in run(line, status=status).err


def test_outputs_and_phase(run):
    pytest.importorskip("google.protobuf")
    text = input_layer(1, 2) + layer("TanH", "a") + layer("ReLU", "r", "a", "include { phase: TRAIN }", "a")
    Path("net.prototxt").write_text(text + layer("Sigmoid", "b") + layer("ArgMax", "best", "a"))
    assert "pass --outputs a,b" in run("convert net.prototxt net.timl", status=1).err
    for phase, expected in ("train", 0), ("test", np.tanh(-1)):
        run(f"convert net.prototxt net.timl --outputs a,b --phase {phase}")
        assert_allclose(tl.load("net.timl").predict([[-1, -1]])["a"], expected, rtol=1e-5)


def test_constants(run):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 2] x, float[2] gain) => (float[N, 2] out) { out = Mul(x, gain) }"""
    )
    onnx.save(model, "gain.onnx")
    np.save("x.npy", np.ones((1, 2)))
    assert predicted(run, "gain.onnx x.npy --constants gain=2,0.5")["out"].tolist() == [[2, 0.5]]


def test_a_converted_stream_goes_on_from_row_to_row_of_each_file(run):
    net = tl.Network([tl.Input((12, 2)), tl.Conv(3, 3), tl.Linear(2, name="out")], seed=0)
    net.save("whole.timl")
    x = RNG.random((1, 12, 2), np.float32)
    np.save("chunks.npy", x.reshape(3, 4, 2))
    assert "first 2 outputs of out are warm-up" in run("convert whole.timl live.timl --stream 4").out
    for found in predicted(run, "live.timl chunks.npy chunks.npy --stateful")["out"].reshape(2, 12, 2):
        assert_allclose(found[2:], net.predict(x)[0], atol=1e-6)


def test_a_sliding_window_answers_for_the_latest_rows(run):
    net = tl.Network(
        [tl.Input((8, 2)), tl.Conv(3, 3, padding="same"), tl.Pooling("global", name="out")], seed=0
    )
    net.save("whole.timl")
    x = RNG.random((1, 12, 2), np.float32)
    np.save("chunks.npy", x.reshape(3, 4, 2))
    assert "--sliding" in run("convert whole.timl live.timl --stream 4", status=1).err
    assert "goes with --stream" in run("convert whole.timl live.timl --sliding", status=1).err
    assert "first 1 outputs of out" in run("convert whole.timl live.timl --stream 4 --sliding").out
    assert_allclose(predicted(run, "live.timl chunks.npy")["out"][-1], net.predict(x[:, 4:])[0], atol=1e-6)


def test_a_stateful_model_carries_its_state_in_predict_and_in_onnx(run):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    net = tl.Network([tl.Input((2, 3), name="x"), tl.GRU(4, sequence=True, name="out")], seed=0)
    net.save("gru.timl")
    chunks = RNG.random((3, 2, 3), np.float32)
    np.save("chunks.npy", chunks)
    expected = net.copy(input_shape=(6, 3)).predict(chunks.reshape(1, 6, 3)).reshape(3, 2, 4)
    assert_allclose(predicted(run, "gru.timl chunks.npy --stateful")["out"], expected, atol=1e-6)
    run("convert gru.timl gru.onnx --stateful --state")
    session, state = runtime.InferenceSession("gru.onnx"), np.zeros((1, 4), np.float32)
    for chunk, wanted in zip(chunks, expected, strict=True):
        out, state = session.run(None, {"x": chunk[None], session.get_inputs()[1].name: state})
        assert_allclose(out[0], wanted, atol=1e-5)


def test_no_winograd_is_saved(run, pair):
    run("convert pair.timl direct.timl --no-winograd")
    run("train direct.timl data.npz --loss mse --loss-weight kind=0 --output new.timl")
    net = tl.load("new.timl")
    assert (pair.winograd, net.winograd) == (True, False)
    assert net.loss == "mse"


def test_a_log_softmax_is_shown_as_probabilities(run):
    tl.Network([tl.Input(2), tl.Softmax(log=True, name="out")]).save("log.timl")
    np.save("x.npy", np.log([[1, 3]]))
    assert run("predict log.timl x.npy --top 2").out == "x.npy[0]: 1 (0.7500), 0 (0.2500)\n"
    assert_allclose(predicted(run, "log.timl x.npy")["out"], np.log([[0.25, 0.75]]), rtol=1e-5)


def test_a_new_scale_holds_the_weights_once(run, monkeypatch):
    tl.Network([tl.Input(4), tl.Linear(3)]).save("small.timl")
    built, assemble = [], tl.Network._assemble
    monkeypatch.setattr(
        tl.Network, "_assemble", lambda net, *a, **k: (built.append(net), assemble(net, *a, **k))
    )
    run("convert small.timl scaled.timl --scale 2")
    assert [net.layers[0].input_params.scale for net in built] == [2]


def test_a_mean_on_the_command_line_stands_in_for_a_missing_mean_file(run):
    pytest.importorskip("google.protobuf")
    data = layer("Data", "data", "", 'transform_param { mean_file: "absent.binaryproto" }')
    Path("net.prototxt").write_text(data + layer("PReLU", "out"))
    command = "convert net.prototxt net.timl --input-shape 2,1,1"
    assert "out" in run("memory net.prototxt --input-shape 2,1,1").out
    err = run("convert net.prototxt net.c --input-shape 2,1,1 --scale 2 --training", status=1).err
    assert "'absent.binaryproto' was not found" in err and "--mean" in err
    for mean in "1,3", "data=1,3":
        run(f"{command} --mean {mean}")
        assert tl.load("net.timl").predict(np.full((1, 2, 1, 1), 10)).ravel().tolist() == [9, 7]


@pytest.mark.parametrize("steps", [1, 2])
def test_a_stream_goes_on_from_sample_to_sample(run, steps):
    net = tl.Network([tl.Input((6, 2)), tl.LSTM(3, sequence=True, name="y")], seed=0)
    x = np.random.default_rng(0).normal(size=(1, 6, 2)).astype(np.float32)
    net.stream(steps).save("stream.timl")
    np.save("x.npy", x.reshape(-1, steps, 2))
    run("predict stream.timl x.npy --output y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"].reshape(1, 6, 3), net.predict(x), atol=1e-6)
