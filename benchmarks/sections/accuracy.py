"""Whole training runs on Fashion-MNIST."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import timlpy as tl
import timlpy.datasets
from benchmarks.engines import Job, ours
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, markdown


class _Run(NamedTuple):
    sample: tuple[int, ...]
    optimizer: Any
    epochs: int
    goal: float  # test accuracy, in per cent


_RUNS = {
    "lenet": _Run((1, 28, 28), tl.SGD(0.01, momentum=0.9), 5, 88),
    "row_lstm": _Run((28, 28), tl.Adam(2e-3), 3, 85),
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


ACCURACY = Section("accuracy", list(_RUNS), _measure, _render, _goals)
