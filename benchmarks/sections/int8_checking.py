"""What `quantize` spends on checking its result, and what that saves on a fragile model."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

import timlpy as tl
from benchmarks.photos import IN_ONNX, ImageModel
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, highest, lowest, markdown

_SAMPLES = 300
_MODELS = {
    "resnet8": ImageModel("tflite/pretrainedResnet.tflite", (32, 32), deviation=1, channels_last=True),
    "visual_wake_words": ImageModel("tflite/vww_96_float.tflite", (96, 96), channels_last=True),
    "mobilenet_v3_small": IN_ONNX["mobilenet_v3_small"],
}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net = tl.load(_MODELS[case].path, threads=settings.threads)
        x, fresh = (_MODELS[case].samples(_SAMPLES, seed) for seed in (0, 1))
        answers, row = net.predict(fresh).argmax(1), {}
        for name, tolerance in ("plain", None), ("checked", 0.2):
            times: list[float] = []
            while len(times) < settings.rounds and sum(times) < 10:
                start = time.process_time()
                small = net.quantize(x, tolerance=tolerance)
                times.append(time.process_time() - start)
            row[name] = {
                "seconds": float(np.median(times)),
                "agreement": float(np.mean(small.predict(fresh).argmax(1) == answers)),
                "widened": len(small.memory().widened),
                "float": len(small.memory().float_layers),
            }
        yield case, row | {"layers": len(net.layers)}


def _render(rows: Rows) -> str:
    lines = [
        [
            case,
            *(figure(row[name]["seconds"]) for name in ("plain", "checked")),
            f"{row['checked']['widened']} of {row['layers']}",
            row["checked"]["float"],
            *(f"{row[name]['agreement']:.0%}" for name in ("plain", "checked")),
        ]
        for case, row in rows.items()
    ]
    header = ["model", "`tolerance=None`, s", "default, s", "layers widened", "of those, float"]
    return markdown([*header, "answers kept, `tolerance=None`", "answers kept, default"], lines)


def _goals(rows: Rows) -> list[Goal]:
    seconds = {case: row["checked"]["seconds"] for case, row in rows.items()}
    kept = {case: row["checked"]["agreement"] for case, row in rows.items()}
    return [highest("Time to quantise (s)", seconds, 120), lowest("Answers kept by default", kept, 0.85)]


CHECKING = Section("int8_checking", list(_MODELS), _measure, _render, _goals)
