"""The networks that are counted on microcontrollers, each with realistic samples."""

from __future__ import annotations

import wave
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from benchmarks import outside_file

Samples = NDArray[Any]


class Case(NamedTuple):
    """With `y`, it is a training step."""

    net: tl.Network
    x: Samples
    y: Samples | None = None


def _photos(shape: tuple[int, ...]) -> Samples:
    """Two, from 0 to 1, as (sample, row, col, channel)."""
    from PIL import Image

    mode = "RGB" if shape[2:] == (3,) else "L"
    paths = (outside_file("photos", name) for name in ("cat.jpg", "grace_hopper.jpg"))
    images = [Image.open(path).convert(mode).resize((shape[1], shape[0])) for path in paths]
    return np.reshape(images, (2, *shape)).astype(np.float32) / 255


def _log_mel(frames: int, bands: int) -> Samples:
    """Of two spoken words, as (sample, frame, band)."""
    clips = []
    for word in "yes", "no":
        with wave.open(str(outside_file("speech", f"{word}_1000ms.wav"))) as file:
            clips.append(np.frombuffer(file.readframes(16000), "<i2"))
    sound = np.array(clips) / np.abs(clips).max(axis=1, keepdims=True)
    starts = 320 * (np.arange(frames) + (49 - frames) // 2)
    spectra = abs(np.fft.rfft(sound[:, starts[:, None] + np.arange(480)] * np.hanning(480), 512))
    mels = np.log1p(np.linspace(0, 8000, 257) / 700)
    centres, width = np.linspace(mels[1], mels[128], bands, retstep=True)
    return np.log(spectra @ np.maximum(0, 1 - abs(mels[:, None] - centres) / max(width, mels[1])) + 1e-6)


def _cepstra(shape: tuple[int, ...]) -> Samples:
    """MFCCs of 40 bands, as MLPerf's keyword spotter takes them."""
    cosines = np.cos(np.pi / 40 * np.outer(np.arange(40) + 0.5, np.arange(shape[1]))) / np.sqrt(20)
    return (_log_mel(shape[0], 40) @ cosines).reshape(2, *shape).astype(np.float32)


def _spectrograms(shape: tuple[int, ...], bands: int = 40) -> Samples:
    """From 0 to 1."""
    values = _log_mel(int(np.prod(shape)) // bands, bands).reshape(2, *shape)
    return ((values - values.min()) / np.ptp(values)).astype(np.float32)


def _from_file(
    name: str, samples: Callable[[tuple[int, ...]], Samples], top: float | None = None, folder: str = "tflite"
) -> Case:
    """Without `top`, which scales them, the samples span the whole range of an int8 input."""
    net = tl.load(outside_file(folder, f"{name}.tflite"))
    x = samples(net.layers[0]._raw_shape)
    if top is None:
        return Case(net, (np.rint(255 * x) - 128).astype(np.int8))
    if net.dtype == "int8":
        scale, zero_point = net.layers[0].raw_quantization
        return Case(net, np.clip(np.rint(x * top / scale) + zero_point, -128, 127).astype(np.int8))
    return Case(net, x * top)


def _channels_first(side: int) -> Samples:
    return np.moveaxis(_photos((side, side, 3)), -1, 1)


def _relu_conv(channels: int, kernel: int, **options: Any) -> list[Any]:
    return [tl.Conv(channels, kernel, **options), tl.Nonlinear("relu")]


def _plain_cnn() -> list[Any]:
    layers = [tl.Input((3, 28, 28)), *_relu_conv(12, 5), tl.Pooling(2), *_relu_conv(24, 3), tl.Pooling(2)]
    return [*layers, tl.Linear(48), tl.Nonlinear("relu"), tl.Linear(10), tl.Softmax()]


def _inverted_blocks() -> list[Any]:
    layers = [tl.Input((3, 48, 48)), tl.Conv(16, 3, stride=2, padding=1, name="block0")]
    for index, kernel in enumerate((3, 5)):
        layers += [tl.Conv(48, 1), tl.Nonlinear("hard_swish")]
        layers += [
            *_relu_conv(48, kernel, padding=kernel // 2, groups=48),
            tl.Conv(16, 1, name=f"narrow{index}"),
        ]
        layers.append(tl.Add(inputs=[f"block{index}", f"narrow{index}"], name=f"block{index + 1}"))
    return [*layers, tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax()]


def _gru() -> list[Any]:
    return [tl.Input((25, 40)), tl.GRU(48), tl.Linear(12), tl.Softmax()]


def _dilated() -> list[Any]:
    blocks = (layer for dilation in (1, 2, 4) for layer in _relu_conv(32, 3, dilation=dilation))
    return [tl.Input((32, 40)), *blocks, tl.Conv(4, 1)]


def _quantized(layers: Callable[[], list[Any]], **formats: str) -> Case:
    """With random weights."""
    net = tl.Network(layers(), seed=0, threads=1)
    shape = net.layers[0]._raw_shape
    x = _channels_first(shape[1]) if len(shape) == 3 else _spectrograms(shape)
    return Case(net.quantize(x, tolerance=None, **formats), x)


def _stream() -> Case:
    net, x, _ = _quantized(_dilated)
    return Case(net.stream(4), x[0].reshape(-1, 4, 40))


def _training() -> Case:
    return Case(
        tl.Network(_plain_cnn(), seed=0, max_batch_size=2, threads=1), _channels_first(28), np.arange(2)
    )


MLPERF_FILES = {
    "resnet8": "pretrainedResnet_quant",
    "ds_cnn": "kws_ref_model",
    "visual_wake_words": "vww_96_int8",
    "autoencoder": "ad01_int8",
    "streaming": "str_ww_ref_model",
}
MLPERF_TINY: dict[str, Callable[[], Case]] = {
    "resnet8": partial(_from_file, MLPERF_FILES["resnet8"], _photos),
    "ds_cnn": partial(_from_file, MLPERF_FILES["ds_cnn"], _cepstra, 1),
    "visual_wake_words": partial(_from_file, MLPERF_FILES["visual_wake_words"], _photos),
    "autoencoder": partial(_from_file, MLPERF_FILES["autoencoder"], partial(_spectrograms, bands=128)),
    "streaming": partial(_from_file, MLPERF_FILES["streaming"], _spectrograms),
}
OTHER_INTEGERS: dict[str, Callable[[], Case]] = {
    "person_detect": partial(_from_file, "person_detect", _photos),
    "mcunet_vww": partial(_from_file, "mcunet_vww", _photos),
    "micro_speech": partial(_from_file, "micro_speech_quantized", _spectrograms),
    "plain_cnn": partial(_quantized, _plain_cnn),
    "inverted_blocks": partial(_quantized, _inverted_blocks),
    "int8_lstm": partial(_from_file, "trained_lstm_int8", _photos),
    "int8_gru": partial(_quantized, _gru),
    "hey_jarvis_stream": partial(_from_file, "hey_jarvis", _spectrograms, folder="speech"),
    "dilated_stream": _stream,
    "16_bit_cnn": partial(_quantized, _plain_cnn, maps="int16"),
    "16_bit_gru": partial(_quantized, _gru, maps="int16"),
    "4_bit_cnn": partial(_quantized, _plain_cnn, weights="int4"),
    "4_bit_blocks": partial(_quantized, _inverted_blocks, weights="int4"),
}
FLOATS: dict[str, Callable[[], Case]] = {
    "float_resnet8": partial(_from_file, "pretrainedResnet", _photos, 255),
    "float_lstm": partial(_from_file, "trained_lstm", _photos, 1),
    "float_training": _training,
}
