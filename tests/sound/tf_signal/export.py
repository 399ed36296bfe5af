"""Writes the files beside it: what tf.signal gives, and its STFT patterns in TFLite. It needs TensorFlow."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).parent
WINDOWS = {"hann": tf.signal.hann_window, "hamming": tf.signal.hamming_window}
CASES = [
    ("Spectrogram", dict(frame=256, hop=400)),
    ("Spectrogram", dict(frame=101, hop=300, fft=256, window="hamming", power=1)),
    ("MelSpectrogram", dict(bands=40, frame=480, hop=160, rate=16000)),
    ("MelSpectrogram", dict(bands=23, frame=201, hop=80, rate=8000, low=125, high=3800, power=1, floor=0.01)),
    ("MFCC", dict(coefficients=13, frame=400, hop=160, rate=16000, low=20, high=7600)),
    ("MFCC", dict(coefficients=10, frame=640, hop=320, bands=32, rate=16000, window="hamming", power=1)),
]


def features(x, frame, hop, fft=None, window="hann", power=2, **mel):
    y = tf.abs(tf.signal.stft(x, frame, hop, fft, WINDOWS[window], mel.get("pad_end", False)))
    y = y if power == 1 else tf.square(y) if power == 2 else y**power
    if "rate" not in mel:
        return y
    edges = mel.get("low", 0), mel.get("high", mel["rate"] / 2)
    filters = tf.signal.linear_to_mel_weight_matrix(mel.get("bands", 40), y.shape[-1], mel["rate"], *edges)
    y = tf.math.log(tf.tensordot(y, filters, 1) + mel.get("floor", 1e-6))
    if "coefficients" not in mel:
        return y
    return tf.signal.mfccs_from_log_mel_spectrograms(y)[..., : mel["coefficients"]]


def signal(shape):
    """A rising tone in noise, louder in each sample."""
    rng, time = np.random.default_rng(0), np.arange(shape[1])
    x = rng.normal(0, 0.1, shape).T + np.sin(time**2 / 2000)[:, None]
    return (x * np.geomspace(0.01, 0.5, shape[0])).T.astype(np.float32)


def small(**options):
    return lambda x: features(x, 96, 40, **options)


def classifier():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.GlobalMaxPooling2D()]
    head = keras.Sequential([keras.Input((8, 65, 1)), *layers, keras.layers.Dense(3)])
    return lambda x: head(features(x, 127, 36, power=1)[..., None])


def mfcc(x):
    """By a matrix, as the converter has no builtin operators for tf.signal's own cosine transform."""
    with tf.init_scope():
        matrix = tf.signal.mfccs_from_log_mel_spectrograms(tf.eye(MEL["bands"]))[:, :5].numpy()
    return small(**MEL, power=1)(x) @ matrix


def keras_magnitudes(x):
    re, im = keras.ops.stft(x, 64, 32, 64, center=False)
    return keras.ops.sqrt(re * re + im * im)


MEL = dict(rate=8000, bands=12, low=80, high=3800)
KERAS_MEL = dict(fft_length=128, sequence_stride=50, sampling_rate=8000, num_mel_bins=12)
MODELS = {
    "magnitudes": small(power=1),
    "padded_powers": small(fft=256, window="hamming", pad_end=True),
    "log_mel": small(**MEL),
    "mfcc": mfcc,
    "classifier": classifier(),
    "three_axes": lambda x: features(tf.transpose(x, (0, 2, 1)), 64, 64),
    "keras_stft": keras_magnitudes,
    "keras_mel": keras.layers.MelSpectrogram(**KERAS_MEL, power_to_db=False),
    "keras_decibels": keras.layers.MelSpectrogram(**KERAS_MEL, sequence_length=100),
    "whole_rfft": lambda x: tf.abs(tf.signal.rfft(x, [512])),
    "phases": lambda x: tf.math.real(tf.signal.stft(x, 64, 32)),
}


def main():
    x = signal((2, 1200))
    results = {str(index): features(x, **options).numpy() for index, (_, options) in enumerate(CASES)}
    np.savez_compressed(HERE / "results.npz", x=x, cases=json.dumps(CASES), **results)
    saved = {}
    for name, model in MODELS.items():
        x = signal((2, 400, 3) if name == "three_axes" else (2, 400))
        saved[f"{name} x"] = x
        saved[f"{name} y"] = np.concatenate([model(tf.constant(each[None])) for each in x])
        spec = tf.TensorSpec((None if name == "log_mel" else 1, *x.shape[1:]), name="samples")
        function = tf.function(lambda x, model=model: model(x)).get_concrete_function(spec)
        frozen = convert_variables_to_constants_v2(function)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        (HERE / f"{name}.tflite").write_bytes(converter.convert())
    np.savez_compressed(HERE / "models.npz", **saved)


if __name__ == "__main__":
    main()
