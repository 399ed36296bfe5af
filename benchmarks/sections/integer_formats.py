"""The desktop's time with 16-bit maps and with 4-bit weights, over its time with int8 on the same network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks import outside_file
from benchmarks.sections import (
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    highest,
    markdown,
    milliseconds,
)
from benchmarks.timing import alternate, take_turn

_BATCHES = (1, 32)
_FORMATS: dict[str, dict[str, Any]] = {
    "int8": {"maps": "int8"},
    "int16": {"maps": "int16"},
    "int4": {"maps": "int8", "weights": "int4"},
}


def _relu(*layers: Any) -> list[Any]:
    return [each for layer in layers for each in (layer, tl.Nonlinear("relu"))]


def _ds_cnn() -> list[Any]:
    layers = [tl.Input((1, 49, 10)), *_relu(tl.Conv(64, (10, 4), stride=2, padding=(5, 1)))]
    for _ in range(4):
        layers += _relu(tl.Conv(64, 3, padding=1, groups=64), tl.Conv(64, 1))
    return [*layers, tl.Pooling("global", method="mean"), tl.Linear(12)]


def _autoencoder() -> list[Any]:
    hidden = (tl.Linear(width) for width in (*[128] * 4, 8, *[128] * 4))
    return [tl.Input((640,)), *_relu(*hidden), tl.Linear(640)]


def _gru() -> list[Any]:
    return [tl.Input((25, 40)), tl.GRU(96), tl.Linear(12)]


def _from_file(name: str, batch: int) -> tl.Network:
    return tl.load(outside_file("tflite", f"{name}.tflite"), max_batch_size=batch, threads=1)


def _from_layers(layers: Callable[[], list[Any]], batch: int) -> tl.Network:
    return tl.Network(layers(), seed=0, max_batch_size=batch, threads=1)


_NETWORKS = {
    "resnet8": partial(_from_file, "pretrainedResnet"),
    "visual_wake_words": partial(_from_file, "vww_96_float"),
    "ds_cnn": partial(_from_layers, _ds_cnn),
    "autoencoder": partial(_from_layers, _autoencoder),
    "gru": partial(_from_layers, _gru),
}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net = _NETWORKS[case](max(_BATCHES))
        x = np.random.default_rng(0).random((max(_BATCHES), *net.layers[0]._raw_shape), np.float32)
        turns = {}
        for name, formats in _FORMATS.items():
            quantized = net.quantize(x[:8], tolerance=None, **formats)
            quantized.predict(x)
            for batch in _BATCHES:
                turns[f"{name} {batch}"] = partial(take_turn, partial(quantized.predict, x[:batch]))
        times = alternate(turns, settings.rounds)
        yield case, {name: [times[f"{name} {batch}"]["seconds"] for batch in _BATCHES] for name in _FORMATS}


def _over_int8(row: dict[str, list[float]], name: str) -> list[float]:
    return [own / plain for own, plain in zip(row[name], row["int8"], strict=True)]


def _render(rows: Rows) -> str:
    lines = [
        [
            case,
            *map(milliseconds, row["int8"]),
            *(f"{times:.2f}" for times in _over_int8(row, "int16") + _over_int8(row, "int4")),
        ]
        for case, row in rows.items()
    ]
    columns = ("int8, ms", "16-bit maps / int8", "4-bit weights / int8")
    return markdown(
        ["model", *(f"{column}, batch {batch}" for column in columns for batch in _BATCHES)], lines
    )


def _goals(rows: Rows) -> list[Goal]:
    bounds = ("int16", "16-bit maps", 2.5), ("int4", "4-bit weights", 1.5)
    return [
        highest(
            f"time with {words}, over int8's (worst)",
            {case: max(_over_int8(row, name)) for case, row in rows.items()},
            bound,
        )
        for name, words, bound in bounds
    ]


INTEGER_FORMATS = Section("integer_formats", list(_NETWORKS), _measure, _render, _goals)
