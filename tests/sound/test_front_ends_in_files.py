"""The front ends in ONNX and TFLite files."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.front_ends import CASES, assert_near_float, counts, expected, front_end

import timlpy as tl

FOLDER = Path(__file__).parent / "tf_signal"
RESULTS = np.load(FOLDER / "models.npz")


def kinds(net):
    return [type(layer).__name__ for layer in net.layers[1:] if not isinstance(layer, tl.Reshape)]


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_agrees_and_the_file_loads_back(name, tmp_path):
    net, path = front_end(name), tmp_path / "net.onnx"
    net.save(path)
    onnx.checker.check_model(path, full_check=True)
    x = counts(net).astype(np.float32)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"input1": x})
    assert_near_float(net, found, expected(net, x))
    loaded = tl.load(path)
    assert_near_float(net, loaded.predict(x), expected(net, x))
    assert kinds(loaded)[-1:] == kinds(net)
    assert kinds(loaded) == kinds(net) or net.layers[1]._settings.preemphasis


def test_a_stream_whose_frame_looks_back_goes_through_onnx(tmp_path):
    stream = front_end("emphasised").stream(100)
    stream.save(tmp_path / "net.onnx")
    x, loaded = counts(front_end("emphasised"), [100]), tl.load(tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    state = {each.name: np.zeros([1, *each.shape[1:]], np.float32) for each in session.get_inputs()[1:]}
    for part in np.split(x.astype(np.float32), 9, axis=1):
        found, *carried = session.run(None, {"input1": part} | state)
        state = dict(zip(state, carried, strict=True))
        np.testing.assert_allclose(found, stream.predict(part), atol=1e-3)
    assert "MFCC" in kinds(loaded)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("magnitudes", ["Spectrogram"]),
        ("padded_powers", ["Pad", "Spectrogram"]),
        ("log_mel", ["MelSpectrogram"]),
        ("mfcc", ["MFCC"]),
        ("classifier", ["Spectrogram", "Conv", "Nonlinear", "Pooling", "Linear"]),
        ("three_axes", ["Slice", "Spectrogram", "Transpose", "Transpose"]),
        ("whole_rfft", ["Pad", "Spectrogram"]),
        ("keras_stft", ["Slice", "Spectrogram"]),
        ("keras_mel", ["Pad", "Spectrogram", "Linear", "Transpose"]),
        ("keras_decibels", None),
    ],
)
def test_the_stft_of_tf_signal_and_keras_loads_from_tflite(name, layers):
    net, wanted = tl.load(FOLDER / f"{name}.tflite"), RESULTS[f"{name} y"]
    np.testing.assert_allclose(net.predict(RESULTS[f"{name} x"]), wanted, rtol=1e-5, atol=1e-3)
    assert layers is None or kinds(net) == layers


def test_a_model_that_uses_phases_is_refused():
    with pytest.raises(tl.FormatError, match="it uses the phases of an STFT"):
        tl.load(FOLDER / "phases.tflite")


def test_saving_as_tflite_names_the_layer(tmp_path):
    with pytest.raises(tl.FormatError, match=r"mel_spectrogram1: .* MelSpectrogram"):
        front_end("log-mel").save(tmp_path / "net.tflite")
    assert not list(tmp_path.iterdir())
