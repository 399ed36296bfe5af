"""What `quantize` costs on Fashion-MNIST, and what it saves in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import timlpy as tl
import timlpy.datasets
import timlpy.models
from benchmarks.sections import (
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    figure,
    highest,
    markdown,
    mebibytes,
)

_CALIBRATION = 500  # samples
_OUTLIERS, _OUTLYING = 5, 100  # so many of them, so many times too large


def _depthwise(scale: float, **options: Any) -> tl.Network:
    """A small MobileNet."""
    layers: list[Any] = [tl.Input((1, 28, 28), scale=scale)]

    def block(channel: int, kernel: int, **more: Any) -> None:
        conv = tl.Conv(channel, kernel, padding=kernel // 2, bias=False, **more)
        layers.extend([conv, tl.BatchNorm(), tl.Nonlinear("relu")])

    block(16, 3)
    for before, after, stride in (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 128, 1):
        block(before, 3, stride=stride, groups=before)
        block(after, 1)
    return tl.Network([*layers, tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax()], **options)


class _Run(NamedTuple):
    network: Callable[..., tl.Network]
    sample: tuple[int, ...]
    optimizer: Any
    epochs: int


_RUNS = {
    "lenet": _Run(tl.models.lenet, (1, 28, 28), tl.SGD(0.01, momentum=0.9), 5),
    "row_lstm": _Run(tl.models.row_lstm, (28, 28), tl.Adam(2e-3), 3),
    "depthwise": _Run(_depthwise, (1, 28, 28), tl.Adam(2e-3), 3),
}


def trained(case: str, settings: Settings) -> tuple[tl.Network, Any, Any]:
    """A network, and its training and test sets."""
    run = _RUNS[case]
    net = run.network(
        scale=1 / 255, max_batch_size=64, seed=0, optimizer=run.optimizer, threads=settings.threads
    )
    train, test = ((x.reshape(-1, *run.sample), y) for x, y in timlpy.datasets.fashion_mnist())
    net.fit(*train, epochs=run.epochs, progress=False)
    return net, train, test


def _measure_accuracy(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net, train, test = trained(case, settings)
        clean = train[0][:_CALIBRATION]
        spoilt = clean.astype(np.float32)
        spoilt[:_OUTLIERS] *= _OUTLYING
        nets = {"float32": net, "int8": net.quantize(clean), "outliers": net.quantize(spoilt)}
        yield case, {name: each.evaluate(*test).accuracy for name, each in nets.items()}


def _points_lost(row: dict[str, float]) -> float:
    return 100 * (row["float32"] - min(row["int8"], row["outliers"]))


def _render_accuracy(rows: Rows) -> str:
    lines = [
        [case, *(f"{row[name]:.2%}" for name in ("float32", "int8", "outliers"))]
        for case, row in rows.items()
    ]
    return markdown(["model", "float32", "int8", "int8, calibrated with outliers"], lines)


def _accuracy_goals(rows: Rows) -> list[Goal]:
    lost = {case: _points_lost(row) for case, row in rows.items()}
    return [highest("Fashion-MNIST accuracy lost in int8 (points)", lost, 0.5)]


def _measure_memory(cases: Sequence[str], settings: Settings) -> Measurements:
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 224, 224), np.uint8)
    for case in cases:
        net = getattr(tl.models, case)(max_batch_size=1, threads=settings.threads, seed=0)
        yield (
            case,
            {"float32": net.memory().planned, "int8": net.quantize(x, tolerance=None).memory().planned},
        )


def _render_memory(rows: Rows) -> str:
    lines = [
        [case, mebibytes(row["float32"]), mebibytes(row["int8"]), figure(row["int8"] / row["float32"])]
        for case, row in rows.items()
    ]
    return markdown(["model", "float32, MiB", "int8, MiB", "int8 over float32"], lines)


def _memory_goals(rows: Rows) -> list[Goal]:
    shares = {case: row["int8"] / row["float32"] for case, row in rows.items()}
    return [highest("int8's planned memory over float32's", shares, 0.3)]


ACCURACY = Section("int8_accuracy", list(_RUNS), _measure_accuracy, _render_accuracy, _accuracy_goals)
MEMORY = Section("int8_memory", ["mobilenet_v1", "resnet18"], _measure_memory, _render_memory, _memory_goals)
