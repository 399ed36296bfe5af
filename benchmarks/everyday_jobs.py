"""Jobs around training and prediction, each at its usual size or some times that."""

from __future__ import annotations

import io
import json
import subprocess
import sys
import wave
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
import timlpy.models
from benchmarks.photos import ImageModel

_RESNET8 = ImageModel("tflite/pretrainedResnet.tflite", (32, 32), deviation=1, channels_last=True)
_SAMPLES, _BLOCKS, _CLIPS, _DENSE_LAYERS = 300, 4, 200, 30
_WEIGHT_BYTES, _WIDTH = 23 * 2**20 // 10, 1024
_RATE = 16000

Work = Callable[[], object]


class Job(NamedTuple):
    """`prepare` takes a folder and a factor on what `grows`. It gives the work, and that of the `peer`."""

    grows: str
    peer: str
    prepare: Callable[[Path, int], tuple[Work, Work]]


@cache
def _photos(times: int) -> NDArray[np.float32]:
    return _RESNET8.samples(times * _SAMPLES, seed=0)


def _noise(net: tl.Network, count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random((count, *net.layers[0]._shape), np.float32)


def _deep(times: int) -> tl.Network:
    """Inverted residual blocks, with branches so weak that the values do not grow with the depth."""
    layers = [tl.Input((3, 32, 32)), tl.Conv(16, 3, padding=1, name="block0")]
    for index in range(times * _BLOCKS):
        layers += [tl.Conv(32, 1), tl.Nonlinear("relu"), tl.Conv(32, 3, padding=1, groups=32)]
        layers += [tl.Nonlinear("relu"), tl.Conv(16, 1, name=f"narrow{index}")]
        layers.append(tl.Add(inputs=[f"block{index}", f"narrow{index}"], name=f"block{index + 1}"))
    head = tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax()
    net = tl.Network([*layers, *head], seed=0, threads=1)
    weights = net.state_dict()
    net.load_state_dict(weights | {key: each / 5 for key, each in weights.items() if "narrow" in key})
    return net


def large(times: int, dtype: str = "float32") -> tl.Network:
    """A Linear layer, whose weights take 23 MiB at ten times."""
    outputs = times * _WEIGHT_BYTES // _WIDTH // np.dtype(dtype).itemsize
    net = tl.Network([tl.Input(_WIDTH), tl.Linear(outputs)], seed=0, threads=1)
    x = _noise(net, 8)
    net.predict(x)  # which draws the weights
    return net.quantize(x, tolerance=None) if dtype == "int8" else net


def _quantizing(budget: str | None = None, **options: Any) -> Job:
    def prepare(folder: Path, times: int) -> tuple[Work, Work]:
        net, x = tl.load(_RESNET8.path, threads=1, memory_budget=budget), _photos(times)
        return partial(net.quantize, x, **options), partial(net.predict, x)

    return Job("samples", "`predict`", prepare)


def _quantizing_deep(folder: Path, times: int) -> tuple[Work, Work]:
    x = _noise(net := _deep(times), _SAMPLES)
    return partial(net.quantize, x), partial(net.predict, x)


def _command_line(folder: Path, times: int) -> tuple[Work, Work]:
    def run(*words: object) -> None:
        subprocess.run([sys.executable, "-m", "timlpy", *map(str, words)], check=True, capture_output=True)

    np.savez(data := folder / "photos.npz", x=_photos(times))
    convert = partial(run, "convert", _RESNET8.path, folder / "net.c")
    return partial(convert, "--quantize", data), convert


def _write_sound(path: Path, seconds: int, rng: np.random.Generator) -> None:
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes(rng.integers(-9000, 9000, seconds * _RATE, np.int16).tobytes())


def _audio(folder: Path, times: int, *, is_first: bool) -> tuple[Work, Work]:
    rng = np.random.default_rng(0)
    for index in range(times * _CLIPS):
        _write_sound(folder / f"word{index % 4}" / f"{index}.wav", 1, rng)
    _write_sound(folder / "noise" / "0.wav", 60, rng)
    opened = partial(
        tl.datasets.AudioFolder, folder, rate=_RATE, seconds=1, shift=0.1, gain=6, noise=folder / "noise"
    )
    fit = partial(timlpy.models.keyword_spotter(4, seed=0, threads=1).fit, progress=False)
    x, y = map(np.concatenate, zip(*(sounds := opened()), strict=True))
    fit(sounds)
    return lambda: fit(opened() if is_first else sounds), partial(fit, x, y)


def _write_keras(path: Path, inputs: int, outputs: int, count: int) -> None:
    """Dense layers, in either kind of file."""
    import h5py

    names = ["dense", *(f"dense_{index}" for index in range(1, count))]
    layers = [{"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, inputs]}}]
    layers += [{"class_name": "Dense", "config": {"name": name, "units": outputs}} for name in names]
    model = json.dumps({"class_name": "Sequential", "config": {"name": "model", "layers": layers}})
    rng, is_archive, stored = np.random.default_rng(0), path.suffix == ".keras", io.BytesIO()
    with h5py.File(stored if is_archive else path, "w") as file:
        if not is_archive:
            file.attrs.update(keras_version="3.0.0", model_config=model)
        for name in names:
            group = file.create_group(f"layers/{name}/vars" if is_archive else f"model_weights/{name}")
            group.attrs["weight_names"] = ["0", "1"]
            group["0"], group["1"] = (rng.random(shape, np.float32) for shape in ((inputs, outputs), outputs))
    if is_archive:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("metadata.json", json.dumps({"keras_version": "3.0.0"}))
            archive.writestr("config.json", model)
            archive.writestr("model.weights.h5", stored.getvalue())


def _loading(folder: Path, times: int, *, suffix: str, is_deep: bool) -> tuple[Work, Work]:
    sizes = (32, 32, times * _DENSE_LAYERS) if is_deep else (_WIDTH, times * _WEIGHT_BYTES // _WIDTH // 4, 1)
    _write_keras(path := folder / f"net{suffix}", *sizes)
    tl.load(path).save(folder / "net.timl")
    return partial(tl.load, path), partial(tl.load, folder / "net.timl")


def _forecasting(folder: Path, times: int) -> tuple[Work, Work]:
    net = _deep(times)
    return lambda: net.share().memory(target="cortex-m4"), lambda: net.share().memory()


def _saving(grows: str, make: Callable[[int], tl.Network], suffix: str, target: str) -> Job:
    def prepare(folder: Path, times: int) -> tuple[Work, Work]:
        net = make(times)
        return (
            lambda: net.share().save(folder / f"net{suffix}", target=target),
            lambda: net.share().save(folder / "net.timl"),
        )

    return Job(grows, "as `.timl`", prepare)


def _deep_int8(times: int) -> tl.Network:
    net = _deep(times)
    return net.quantize(_noise(net, 8), tolerance=None)


JOBS = {
    "quantize": _quantizing(),
    "quantize_unchecked": _quantizing(tolerance=None),
    "quantize_widening": _quantizing(tolerance=0.03),
    "quantize_int16": _quantizing(maps="int16"),
    "quantize_int4": _quantizing(weights="int4", tolerance=None),
    "quantize_flash": _quantizing(flash=60_000, tolerance=None),
    "quantize_epoch": _quantizing(epochs=1),
    "quantize_budget": _quantizing("1 MiB"),
    "quantize_deep": Job("blocks", "`predict`", _quantizing_deep),
    "convert_quantize": Job("samples", "without `--quantize`", _command_line),
    "audio_first_epoch": Job("clips", "on arrays", partial(_audio, is_first=True)),
    "audio_later_epoch": Job("clips", "on arrays", partial(_audio, is_first=False)),
    "load_h5_deep": Job("layers", "as `.timl`", partial(_loading, suffix=".h5", is_deep=True)),
    "load_keras_large": Job("weights", "as `.timl`", partial(_loading, suffix=".keras", is_deep=False)),
    "memory_m4_deep": Job("blocks", "without `target`", _forecasting),
    "save_m4_deep": _saving("blocks", _deep_int8, ".c", "cortex-m4"),
    "save_avx2_deep": _saving("blocks", _deep, ".c", "avx2"),
    "save_m55_large": _saving("weights", partial(large, dtype="int8"), ".c", "cortex-m55"),
    "save_zip_large": _saving("weights", large, ".zip", "portable"),
}
