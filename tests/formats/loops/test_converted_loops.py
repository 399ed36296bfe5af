"""Files from TensorFlow's converter and from tf2onnx, against Keras's results. make_files.py made them."""

import contextlib
import os
import pathlib
import warnings

import numpy as np
import pytest
from helpers.tflite_runtimes import open_litert

import timlpy as tl

pytest.importorskip("tflite")
pytest.importorskip("onnx")

STORED = pathlib.Path(__file__).with_name("files")
FOLDER = pathlib.Path(os.environ.get("TIMLPY_LOOPS", STORED))
MODELS = {
    path.stem: path
    for path in sorted(FOLDER.iterdir())
    if path.suffix != ".npz" and path.with_suffix(".npz").exists()
}
# Hybrid weights are rounded to 8 bits. Keras's results are those of the weights before that.
TOLERANCES = {"dynamic": 0.02}
LAYERS = {
    "lstm": "LSTM Linear",
    "lstm_stateful": "LSTM",
    "gru_backwards": "GRU Slice",
    "gru_both_ways": "GRU GRU Concat",
    "gru_stateful": "GRU",
    "gru_dynamic": "GRU",
    "rnn_both_ways": "RNN RNN Concat",
    "onnx_rnn": "RNN",
    "onnx_gru": "GRU GRU Concat",
    "onnx_early_reset": "GRU",
    "unrolled_stateful": "Reshape Linear Reshape LSTM Reshape GRU Reshape RNN Reshape",
    "leaky": "Linear Nonlinear",
    "leaky_conv": "Conv Nonlinear",
}


def load(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*have become a recurrent layer")
        return tl.load(path, threads=1)


def in_litert(path, batches):
    """One call after another, which keeps any state."""
    interpreter, results = open_litert(path), []
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    for batch in batches:
        interpreter.set_tensor(source["index"], batch)
        interpreter.invoke()
        results.append(interpreter.get_tensor(result["index"]))
    return np.array(results)


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_keras_gives(name):
    """Integers are about as near as LiteRT's."""
    net = load(MODELS[name])
    with np.load(FOLDER / f"{name}.npz") as stored:
        x, y, form = stored["x"], stored["y"], str(stored["form"])
    error = np.array([net.predict(batch) for batch in x]).reshape(y.shape) - y
    if form.startswith("int"):
        assert all(layer.quantization for layer in net.layers[1:])
        assert np.linalg.norm(error) <= 1.5 * np.linalg.norm(in_litert(MODELS[name], x) - y) + 1e-3
    else:
        assert abs(error).max() <= TOLERANCES.get(form, 1e-4) * max(abs(y).max(), 1)


@pytest.mark.parametrize("name", LAYERS)
def test_it_has_only_the_layers_that_keras_had(name):
    (path,) = set(STORED.glob(f"{name}.*")) - {STORED / f"{name}.npz"}
    net = load(path)
    assert " ".join(type(layer).__name__ for layer in net.layers[1:]) == LAYERS[name]
    assert any(getattr(layer, "state", None) is not None for layer in net.layers) == ("stateful" in name)


def test_an_integer_loop_warns_that_a_device_rounds_otherwise():
    with pytest.warns(UserWarning, match="with the file's weights and with 16-bit gates"):
        net = tl.load(STORED / "int8_lstm.tflite")
    assert net.layers[1].precision == ("int8", "int8")


def test_an_imported_loop_trains():
    net, x = load(STORED / "onnx_gru.onnx"), np.random.default_rng(0).normal(size=(8, 5, 3))
    losses = [net.train_step(x, np.zeros((8, 8))) for _ in range(5)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hard_gates", r"WHILE: its body has the op \w+, as for a mask or an unusual activation"),
        ("relu_gru", r"WHILE: its body computes its state with relu and sigmoid"),
    ],
)
def test_another_body_is_refused(name, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.load(STORED / f"refused_{name}.tflite")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        "gru_both_ways.tflite",
        "int8_gru.tflite",
        "gru_backwards.tflite",
        "unrolled_stateful.tflite",
        "onnx_gru.onnx",
    ],
)
def test_a_damaged_file_loads_or_is_refused(name, tmp_path):
    rng, data = np.random.default_rng(0), np.fromfile(STORED / name, np.uint8)
    refusals = 0
    for attempt in range(int(os.environ.get("TIMLPY_LOOP_FUZZ", 40))):
        damaged = data.copy()
        damaged[rng.integers(len(data), size=4)] = rng.choice([0, 1, 2, 3, 5, 127, 255], 4)
        damaged.tofile(path := tmp_path / f"{attempt}{name}")
        refusals += 1
        with contextlib.suppress(tl.FormatError):
            tl.load(path, threads=1)
            refusals -= 1
    assert refusals
