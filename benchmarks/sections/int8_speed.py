"""int8 at batch 1, NumPy in and out, against LiteRT with XNNPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks import outside_file
from benchmarks.device_models import MLPERF_FILES
from benchmarks.sections import (
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    lowest,
    markdown,
    milliseconds,
    ratio,
)
from benchmarks.timing import alternate, take_turn

_FILES = {case: file for case, file in MLPERF_FILES.items() if case != "streaming"}
_FILES["mobilenet_v2"] = "mobilenet_v2_quantized_1x3x224x224"


def _ours(path: Path, x: Any, threads: int) -> list[float]:
    net = tl.load(path, max_batch_size=1, threads=threads)
    net.predict(x, quantized=True)
    return take_turn(lambda: net.predict(x, quantized=True))


def _litert(path: Path, x: Any, threads: int) -> list[float]:
    """The interpreter, and with it its pool of threads, lasts one turn."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    first, last = (
        details[0]["index"] for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def step() -> object:
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return interpreter.get_tensor(last)

    step()
    return take_turn(step)


_ENGINES: dict[str, Callable[[Path, Any, int], list[float]]] = {"timlpy": _ours, "litert": _litert}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    counts = sorted({1, settings.threads})
    for case in cases:
        path = outside_file("tflite", f"{_FILES[case]}.tflite")
        x = np.random.default_rng(0).integers(-128, 128, (1, *tl.load(path).layers[0]._raw_shape), np.int8)
        turns = {
            f"{name} {n}": partial(engine, path, x, n) for name, engine in _ENGINES.items() for n in counts
        }
        times = alternate(turns, settings.rounds)
        yield (
            case,
            {name: [times[f"{name} {n}"]["seconds"] for n in (1, settings.threads)] for name in _ENGINES},
        )


def _speeds(rows: Rows) -> dict[str, float]:
    return {case: min(row["litert"]) / min(row["timlpy"]) for case, row in rows.items()}


def _render(rows: Rows) -> str:
    lines = [
        [case, *map(milliseconds, (*row["timlpy"], *row["litert"])), ratio(_speeds(rows)[case])]
        for case, row in rows.items()
    ]
    header = [
        "model",
        "timlpy, one thread, ms",
        "all threads",
        "LiteRT, one thread, ms",
        "all threads",
        "speed",
    ]
    return markdown(header, lines)


def _goals(rows: Rows) -> list[Goal]:
    speeds = _speeds(rows)
    return [
        Goal("int8 speed against LiteRT (geometric mean)", geometric_mean(speeds.values()), 1.7, True),
        lowest("int8 speed against LiteRT (worst)", speeds, 1.0),
    ]


INT8_SPEED = Section("int8_speed", list(_FILES), _measure, _render, _goals)
