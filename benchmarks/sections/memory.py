"""The forecast against the operating system's count, and what a budget costs in time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import timlpy as tl
from benchmarks.engines import Job, ours
from benchmarks.sections import (
    MIB,
    Goal,
    Measurements,
    Row,
    Rows,
    Section,
    Settings,
    highest,
    markdown,
    mebibytes,
    milliseconds,
)
from benchmarks.timing import alternate, take_turn
from benchmarks.workloads import SIX

_MODES = ("training", "inference")
_TOTALS = ("estimate", "planned", "measured")
_TRAINING_MIB = {
    "lenet": 10,
    "cifar10_quick": 16,
    "row_lstm": 8,
    "alexnet": 620,
    "mobilenet_v1": 450,
    "resnet18": 380,
}
_NEW_HEAD = "mobilenet_v1_new_head"
_NEW_CLASSES = 5
# model, batch, budget in MiB
_BUDGETS = {
    "mobilenet_v1": ("mobilenet_v1", 16, 200),
    "resnet18": ("resnet18", 16, 250),
    "cifar10_quick": ("cifar10_quick", 1000, 12),
    _NEW_HEAD: ("mobilenet_v1", 16, 40),
    "mobilenet_v1_lean": ("mobilenet_v1", 16, 70),
    "resnet18_lean": ("resnet18", 16, 140),
    "alexnet_lean": ("alexnet", 32, 380),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "mobilenet_v1_lean": {"micro_batch": 2, "compact": True},
    "resnet18_lean": {"micro_batch": 2, "compact": True},
    "alexnet_lean": {"compact": True},
}


def _measure_forecast(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        job = Job(case, settings.threads)
        reports = {
            "training": ours.build(job).memory(training=True, measure=True),
            "inference": ours.build(job, max_batch_size=1).memory(measure=True),
        }
        yield (
            case,
            {mode: {total: getattr(report, total) for total in _TOTALS} for mode, report in reports.items()},
        )


def _render_forecast(rows: Rows) -> str:
    header = ["model, MiB", *(f"{mode}: {total}" for mode in _MODES for total in _TOTALS)]
    lines = [
        [case, *(mebibytes(row[mode][total]) for mode in _MODES for total in _TOTALS)]
        for case, row in rows.items()
    ]
    return markdown(header, lines)


def _forecast_goals(rows: Rows) -> list[Goal]:
    sizes = {case: row["training"]["planned"] / (_TRAINING_MIB[case] * MIB) for case, row in rows.items()}
    gaps = {
        f"{case}, {mode}": abs(totals["measured"] - totals["planned"]) / (0.02 * totals["planned"] + 4 * MIB)
        for case, row in rows.items()
        for mode, totals in row.items()
    }
    limits = ", ".join(str(_TRAINING_MIB[case]) for case in rows)
    return [
        highest(f"Planned training memory over its limit ({limits} MiB), worst", sizes, 1),
        highest("Gap between measured and planned over 2% + 4 MiB, worst", gaps, 1),
    ]


def _with_new_head(net: tl.Network, job: Job, budget: int | None) -> tl.Network:
    layers = [*net.layers[:-2], tl.Linear(_NEW_CLASSES), tl.Softmax()]
    options = {"max_batch_size": net.max_batch_size, "optimizer": net.optimizer, "threads": job.threads}
    tuned = tl.Network(layers, memory_budget=budget, seed=0, **options)
    for layer in tuned.layers[:-2]:
        layer.trainable = False
    return tuned


def _time_budget(case: str, settings: Settings) -> Row:
    model, batch, mib = _BUDGETS[case]
    job = Job(model, settings.threads)
    x, y = job.batch(batch)
    row: Row = {"batch": batch, "budget": mib * MIB}
    turns = {}
    for name, budget in (("free", None), ("held", mib * MIB)):
        if case == _NEW_HEAD:
            net, y = _with_new_head(ours.build(job, max_batch_size=batch), job, budget), y % _NEW_CLASSES
        else:
            options = _OPTIONS.get(case, {}) if budget else {}
            net = ours.build(job, max_batch_size=batch, memory_budget=budget, **options)
        try:
            net.train_step(x, y)
        except tl.MemoryBudgetError as error:
            return {**row, "minimum": error.minimum}
        row[name] = {"allocated": net.allocated, "trades": net.memory(training=True).to_dict()["trades"]}
        turns[name] = partial(take_turn, partial(net.train_step, x, y))
    for name, times in alternate(turns, settings.rounds).items():
        row[name].update(times)
    return row


def _measure_budgets(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        yield case, _time_budget(case, settings)


def _slowdown(row: Row) -> float:
    return float(row["held"]["seconds"] / row["free"]["seconds"])


def _render_budgets(rows: Rows) -> str:
    lines = []
    for case, row in rows.items():
        cells = [case, row["batch"], row["budget"] // MIB, mebibytes(row["free"]["allocated"])]
        if "minimum" in row:
            cells += [f"**does not fit: needs {mebibytes(row['minimum'])}**", "", "", "", ""]
        else:
            cells += [
                mebibytes(row["held"]["allocated"]),
                *(milliseconds(row[name]["seconds"]) for name in ("free", "held")),
                f"{_slowdown(row):.2f}",
                "; ".join(row["held"]["trades"]) or "nothing",
            ]
        lines.append(cells)
    sizes = ["budget, MiB", "MiB without", "MiB with"]
    return markdown(["model", "batch", *sizes, "ms without", "ms with", "time ratio", "traded"], lines)


def _budget_goals(rows: Rows) -> list[Goal]:
    sizes = {
        case: (row.get("minimum") or row["held"]["allocated"]) / row["budget"] for case, row in rows.items()
    }
    goals = [highest("Memory over its budget, worst", sizes, 1)]
    if times := {case: _slowdown(row) for case, row in rows.items() if "held" in row and case != _NEW_HEAD}:
        goals.append(highest("Step time with a budget over that without, worst", times, 1.5))
    return goals


FORECAST = Section("forecast", list(SIX), _measure_forecast, _render_forecast, _forecast_goals)
BUDGETS = Section("budgets", list(_BUDGETS), _measure_budgets, _render_budgets, _budget_goals)
