"""ONNX files that the kernels must serve as they come: whole models, and awkward shapes."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from statistics import geometric_mean

import numpy as np

from benchmarks import ROOT
from benchmarks.engines import Job
from benchmarks.files import DEPLOYED, LIKE_THEM, SHAPES
from benchmarks.sections import (
    Goal,
    Measurements,
    Row,
    Rows,
    Section,
    Settings,
    highest,
    lowest,
    markdown,
    milliseconds,
    ratio,
)
from benchmarks.timing import alternate
from benchmarks.worker import Engine, Worker, environment

_US, _ORT, _TORCH = "timlpy", "ONNX Runtime", "PyTorch"
_MODULES = {_US: "ours", _ORT: "onnx_runtime", _TORCH: "pytorch"}
_AGREEMENT = 1e-3  # of the largest of ONNX Runtime's first output
_SLOWEST = 1.1


def _race(engines: Sequence[str], cases: Sequence[str], settings: Settings) -> Measurements:
    """A row has each engine's seconds on one thread, and on all."""
    if missing := [case for case in cases if not Job(case, 1).file(".onnx").exists()]:
        command = [sys.executable, "-m", "benchmarks.export_files", *missing]
        subprocess.run(command, cwd=ROOT, env=environment(1), check=True)
    with ExitStack() as stack:
        workers = {
            f"{name} {count}": stack.enter_context(
                closing(Worker(Engine(_MODULES[name], "run_file", {}), count))
            )
            for count in sorted({1, settings.threads})
            for name in engines
        }
        for case in cases:
            for worker in workers.values():
                worker.load(case)
            _check_outputs(case, workers)
            times = alternate({name: worker.turn for name, worker in workers.items()}, settings.rounds)
            yield (
                case,
                {name: [times[f"{name} {n}"]["seconds"] for n in (1, settings.threads)] for name in engines},
            )


def _check_outputs(case: str, workers: Mapping[str, Worker]) -> None:
    expected = workers[f"{_ORT} 1"].output()
    for name, worker in workers.items():
        # Near zero, ONNX Runtime's sigmoid is only good to a few of the last bits of a half.
        if not np.abs(worker.output() - expected).max() <= _AGREEMENT * np.abs(expected).max() + 2**-22:
            raise RuntimeError(f"{case}: the output of {name} differs from ONNX Runtime's")


def _speeds(rows: Rows) -> dict[str, float]:
    return {case: min(row[_ORT]) / min(row[_US]) for case, row in rows.items()}


def _render_models(rows: Rows) -> str:
    speeds = _speeds(rows)
    lines = [
        [case, *map(milliseconds, (*row[_US], *row[_ORT])), ratio(speeds[case])] for case, row in rows.items()
    ]
    lines.append(["geometric mean", *[""] * 4, ratio(geometric_mean(speeds.values()))])
    times = [text for name in (_US, _ORT) for text in (f"{name}, one thread, ms", "all threads")]
    return markdown(["model", *times, "speed"], lines)


def _model_goals(rows: Rows) -> list[Goal]:
    speeds, text = _speeds(rows), "Speed of ONNX models against ONNX Runtime"
    return [
        Goal(f"{text}, geometric mean", geometric_mean(speeds.values()), 2.1, True),
        lowest(f"{text}, worst", speeds, 1.3),
    ]


def _slowness(row: Row, column: int) -> float:
    return float(row[_US][column] / min(row[_ORT][column], row[_TORCH][column]))


def _marked(slowness: float) -> str:
    return f"{slowness:.2f}" if slowness <= 1 else f"**{slowness:.2f} (loss)**"


def _render_shapes(rows: Rows) -> str:
    lines = [
        [
            case,
            " x ".join(f"{size:,}" for size in SHAPES[case].shapes["x"]),
            *(milliseconds(row[name][0]) for name in _MODULES),
            *(_marked(_slowness(row, column)) for column in (0, 1)),
        ]
        for case, row in rows.items()
    ]
    times = [f"{name}, ms" for name in _MODULES]
    return markdown(
        ["shape", "input", *times, "our time over the faster peer's", "the same on all threads"], lines
    )


def _shape_goals(rows: Rows) -> list[Goal]:
    return [
        highest(
            f"Time of awkward shapes over the faster peer's, on {threads}, worst",
            {case: _slowness(row, column) for case, row in rows.items()},
            _SLOWEST,
        )
        for column, threads in enumerate(("one thread", "all threads"))
    ]


MODELS = Section(
    "onnx_models",
    [*DEPLOYED, *LIKE_THEM],
    lambda cases, settings: _race((_US, _ORT), cases, settings),
    _render_models,
    _model_goals,
)
AWKWARD_SHAPES = Section(
    "shapes",
    list(SHAPES),
    lambda cases, settings: _race(list(_MODULES), cases, settings),
    _render_shapes,
    _shape_goals,
)
