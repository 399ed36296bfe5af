"""How long a training plan takes to make, with nothing allocated; and a network's first prediction."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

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


def _densenet201(**options: Any) -> tl.Network:
    def activated(*then: tl.Layer) -> list[tl.Layer]:
        return [tl.BatchNorm(), tl.Nonlinear("relu"), *then]

    first = tl.Conv(64, 7, stride=2, padding=3, bias=False)
    layers = [tl.Input((3, 224, 224)), first, *activated(tl.Pooling(3, stride=2, padding=1, name="maps0_0"))]
    channels = 64
    for block, count in enumerate((6, 12, 48, 32)):
        if block:
            channels //= 2
            halve = tl.Pooling(2, stride=2, method="mean", name=f"maps{block}_0")
            layers += activated(tl.Conv(channels, 1, bias=False), halve)
        for index in range(count):
            layers += activated(tl.Conv(128, 1, bias=False))
            layers += activated(tl.Conv(32, 3, padding=1, bias=False, name=f"new{block}_{index}"))
            both = [f"maps{block}_{index}", f"new{block}_{index}"]
            layers.append(tl.Concat(inputs=both, name=f"maps{block}_{index + 1}"))
            channels += 32
    head = activated(tl.Pooling("global", method="mean"), tl.Linear(1000), tl.Softmax())
    return tl.Network([*layers, *head], **options)


def _long_sequence(**options: Any) -> tl.Network:
    return tl.Network([tl.Input((10_000, 28)), tl.LSTM(128), tl.Linear(10), tl.Softmax()], **options)


# the network, and the seconds that its plan may take
_NETWORKS = {
    "resnet18": (timlpy.models.resnet18, 0.5),
    "densenet201": (_densenet201, 3),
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


def _first_prediction(case: str, threads: int) -> float:
    """From a network that has its weights: planning, allocating, encoding, and one sample."""
    net = _NETWORKS[case][0](max_batch_size=1, threads=threads)
    net.state_dict()
    x = np.zeros((1, *net.layers[0]._shape), np.float32)
    start = time.perf_counter()
    net.predict(x)
    return time.perf_counter() - start


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        free, planned = _plan(case, settings.threads, None)
        refused, minimum = _plan(case, settings.threads, 1)
        held, _ = _plan(case, settings.threads, (planned + minimum) // 2)
        least, _ = _plan(case, settings.threads, minimum)
        row = {"planned": planned, "minimum": minimum, "seconds": [free, held, least, refused]}
        yield case, row | {"first_prediction": _first_prediction(case, settings.threads)}


def _render(rows: Rows) -> str:
    header = [
        "network, batch 16",
        "planned, MiB",
        "least budget, MiB",
        "no budget, s",
        "budget halfway, s",
        "least budget, s",
        "refusal, s",
        "first prediction, s",
    ]
    lines = [
        [
            case,
            *map(mebibytes, (row["planned"], row["minimum"])),
            *map(figure, (*row["seconds"], row["first_prediction"])),
        ]
        for case, row in rows.items()
    ]
    return markdown(header, lines)


def _goals(rows: Rows) -> list[Goal]:
    goals = [
        Goal("Planning time (s)", max(row["seconds"]), _NETWORKS[case][1], False, case)
        for case, row in rows.items()
    ]
    if row := rows.get("densenet201"):
        goals.append(
            Goal("Time to the first prediction (s)", row["first_prediction"], 0.3, False, "densenet201")
        )
    return goals


PLANNING = Section("planning", list(_NETWORKS), _measure, _render, _goals)
