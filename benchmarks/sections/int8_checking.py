"""What `quantize` spends on checking its result, and what that saves on a fragile model."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from benchmarks import outside_file
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, highest, markdown

_SAMPLES = 300
_FILES = {
    "resnet8": "tflite/pretrainedResnet.tflite",
    "visual_wake_words": "tflite/vww_96_float.tflite",
    "mobilenet_v3_small": "classifiers/mobilenet_v3_small.onnx",
}


def _crops(size: int, seed: int) -> NDArray[np.float32]:
    """Random squares of the photos, channels last, from 0 to 255."""
    from PIL import Image

    rng, crops = np.random.default_rng(seed), []
    photos = [Image.open(path).convert("RGB") for path in sorted(outside_file("photos").iterdir())]
    for index in range(_SAMPLES):
        photo = photos[index % len(photos)]
        side = int(min(photo.size) * rng.uniform(0.35, 1))
        left, top = (int(rng.integers(length - side + 1)) for length in photo.size)
        crops.append(np.asarray(photo.resize((size, size), box=(left, top, left + side, top + side))))
    return np.array(crops, np.float32)


def _samples(case: str, seed: int) -> NDArray[np.float32]:
    if case == "resnet8":
        return _crops(32, seed)
    if case == "visual_wake_words":
        return _crops(96, seed) / 255
    x = (_crops(224, seed) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.float32)


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net = tl.load(outside_file(_FILES[case]), threads=settings.threads)
        x, fresh = _samples(case, 0), _samples(case, 1)
        answers, row = net.predict(fresh).argmax(1), {}
        for name, tolerance in ("plain", None), ("checked", 0.2):
            times: list[float] = []
            while len(times) < settings.rounds and sum(times) < 10:
                start = time.perf_counter()
                small = net.quantize(x, tolerance=tolerance)
                times.append(time.perf_counter() - start)
            row[name] = {
                "seconds": float(np.median(times)),
                "agreement": float(np.mean(small.predict(fresh).argmax(1) == answers)),
                "widened": len(small.memory().widened),
            }
        yield case, row | {"layers": len(net.layers)}


def _render(rows: Rows) -> str:
    lines = [
        [
            case,
            *(figure(row[name]["seconds"]) for name in ("plain", "checked")),
            f"{row['checked']['widened']} of {row['layers']}",
            *(f"{row[name]['agreement']:.0%}" for name in ("plain", "checked")),
        ]
        for case, row in rows.items()
    ]
    header = ["model", "`tolerance=None`, s", "default, s", "layers widened"]
    return markdown([*header, "answers kept, `tolerance=None`", "answers kept, default"], lines)


def _goals(rows: Rows) -> list[Goal]:
    return [
        highest("Time to quantise (s)", {case: row["checked"]["seconds"] for case, row in rows.items()}, 120)
    ]


CHECKING = Section("int8_checking", list(_FILES), _measure, _render, _goals)
