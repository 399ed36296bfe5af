"""How long a training plan takes to make. Nothing is allocated."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import timlpy as tl
import timlpy.models
from benchmarks.sections import (
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    figure,
    markdown,
    mebibytes,
)


def _thousand_layers(**options: Any) -> tl.Network:
    body = [
        layer
        for _ in range(332)
        for layer in (tl.Conv(16, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu"))
    ]
    head = [tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax()]
    return tl.Network([tl.Input((3, 32, 32)), *body, *head], **options)


def _long_sequence(**options: Any) -> tl.Network:
    return tl.Network([tl.Input((10_000, 28)), tl.LSTM(128), tl.Linear(10), tl.Softmax()], **options)


# the network, and the seconds that its plan may take
_NETWORKS = {
    "resnet18": (timlpy.models.resnet18, 0.5),
    "1000_layers": (_thousand_layers, 10),
    "10000_lstm_steps": (_long_sequence, 10),
}


def _plan(case: str, threads: int, budget: int | None) -> tuple[float, int]:
    """The seconds taken, and the bytes planned or, where nothing fits, the least that would."""
    net = _NETWORKS[case][0](max_batch_size=16, threads=threads, memory_budget=budget)
    start = time.perf_counter()
    try:
        size = net.memory(training=True).planned
    except tl.MemoryBudgetError as error:
        size = error.minimum
    return time.perf_counter() - start, size


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        free, planned = _plan(case, settings.threads, None)
        refused, minimum = _plan(case, settings.threads, 1)
        held, _ = _plan(case, settings.threads, (planned + minimum) // 2)
        yield case, {"planned": planned, "minimum": minimum, "seconds": [free, held, refused]}


def _render(rows: Rows) -> str:
    header = [
        "network, batch 16",
        "planned, MiB",
        "least budget, MiB",
        "no budget, s",
        "budget halfway, s",
        "refusal, s",
    ]
    lines = [
        [case, mebibytes(row["planned"]), mebibytes(row["minimum"]), *map(figure, row["seconds"])]
        for case, row in rows.items()
    ]
    return markdown(header, lines)


def _goals(rows: Rows) -> list[Goal]:
    return [
        Goal("Planning time (s)", max(row["seconds"]), _NETWORKS[case][1], False, case)
        for case, row in rows.items()
    ]


PLANNING = Section("planning", list(_NETWORKS), _measure, _render, _goals)
