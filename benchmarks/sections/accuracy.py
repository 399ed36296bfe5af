"""Whole training runs on Fashion-MNIST."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import timlpy as tl
import timlpy.datasets
from benchmarks.engines import Job, ours
from benchmarks.sections import Goal, Measurements, Row, Rows, Section, Settings, figure, highest, markdown


class _Run(NamedTuple):
    sample: tuple[int, ...]
    optimizer: Any
    epochs: int
    goal: float  # test accuracy, in per cent


_RUNS = {
    "lenet": _Run((1, 28, 28), tl.SGD(0.01, momentum=0.9), 5, 88),
    "row_lstm": _Run((28, 28), tl.Adam(2e-3), 3, 85),
}
_COMPACT_EPOCHS, _BATCHES = 3, 938
_COMPACT_OPTIMIZERS = {
    "SGD": tl.SGD(tl.Cosine(0.03, _COMPACT_EPOCHS * _BATCHES), momentum=0.9),
    "Adam": tl.Adam(tl.Cosine(2e-3, _COMPACT_EPOCHS * _BATCHES)),
}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    sets = timlpy.datasets.fashion_mnist()
    for case in cases:
        run = _RUNS[case]
        net = ours.build(Job(case, settings.threads), scale=1 / 255, optimizer=run.optimizer)
        train, test = ((x.reshape(-1, *run.sample), y) for x, y in sets)
        start = time.perf_counter()
        net.fit(*train, epochs=run.epochs, progress=False)
        seconds = time.perf_counter() - start
        yield case, {"seconds": seconds, "accuracy": net.evaluate(*test).accuracy}


def _render(rows: Rows) -> str:
    lines = [
        [
            case,
            f"`{_RUNS[case].optimizer!r}`",
            _RUNS[case].epochs,
            figure(row["seconds"]),
            f"{row['accuracy']:.2%}",
        ]
        for case, row in rows.items()
    ]
    return markdown(["model", "optimiser", "epochs", "seconds", "test accuracy"], lines)


def _goals(rows: Rows) -> list[Goal]:
    return [
        Goal("Fashion-MNIST test accuracy (%)", 100 * row["accuracy"], _RUNS[case].goal, True, case)
        for case, row in rows.items()
    ]


def _measure_compact(cases: Sequence[str], settings: Settings) -> Measurements:
    train, test = ((x.reshape(-1, 1, 28, 28), y) for x, y in timlpy.datasets.fashion_mnist())

    def accuracy(case: str, seed: int, compact: bool) -> float:
        options = {"optimizer": copy.copy(_COMPACT_OPTIMIZERS[case]), "threads": settings.threads}
        net = tl.models.lenet(scale=1 / 255, max_batch_size=64, seed=seed, compact=compact, **options)
        net.fit(*train, epochs=_COMPACT_EPOCHS, progress=False)
        return float(net.evaluate(*test).accuracy or 0)

    for case in cases:
        modes = {"float32": False, "compact": True}
        yield case, {mode: [accuracy(case, seed, on) for seed in range(3)] for mode, on in modes.items()}


def _points_lost(row: Row) -> float:
    return 100 * float(statistics.mean(row["float32"]) - statistics.mean(row["compact"]))


def _render_compact(rows: Rows) -> str:
    lines = [
        [
            case,
            *(f"{statistics.mean(row[mode]):.2%}" for mode in ("float32", "compact")),
            f"{_points_lost(row):.2f}",
        ]
        for case, row in rows.items()
    ]
    return markdown(["optimiser", "float32", "`compact=True`", "points lost"], lines)


def _compact_goals(rows: Rows) -> list[Goal]:
    losses = {case: _points_lost(row) for case, row in rows.items()}
    return [highest("Points of accuracy that `compact` costs, worst", losses, 0.3)]


COMPACT = Section("compact", list(_COMPACT_OPTIMIZERS), _measure_compact, _render_compact, _compact_goals)
ACCURACY = Section("accuracy", list(_RUNS), _measure, _render, _goals)
