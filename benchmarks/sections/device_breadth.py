"""Exported C beyond what its kernels were tuned on: other networks, and other compilers and flags."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.device_models import FLOATS, MLPERF_TINY, OTHER_INTEGERS, Case
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, highest, markdown
from benchmarks.sections.device_baseline import BASELINE, CORES

_OTHERS = OTHER_INTEGERS | FLOATS
_BUILDS = {"Clang -O2": ("clang", "2"), "GCC -Os": ("gcc", "s"), "Clang -Os": ("clang", "s")}
_BUILT_FOR = "M4", "M0+"


def _cost(case: Case, core: str, **options: Any) -> int:
    from benchmarks.cycles import estimate

    return estimate(*case, core=CORES[core], profile=False, **options).cost


def _measure_others(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        case = _OTHERS[name]()
        samples = 1 if case.y is None else len(case.y)
        costs = {core: _cost(case, core) for core in BASELINE[name]}
        yield name, {"macs": samples * case.net.memory().macs, **costs}


def _over_baseline(rows: Rows, core: str, names: Sequence[str]) -> dict[str, float]:
    return {name: rows[name][core] / BASELINE[name][core].cost for name in names if name in rows}


def _render_others(rows: Rows) -> str:
    shares = {
        core: _over_baseline(rows, core, [name for name in rows if core in rows[name]]) for core in CORES
    }
    lines = [
        [
            name,
            figure(row["macs"] / 1e6),
            *(
                f"{figure(row[core] / 1e6)} ({shares[core][name]:.2f})" if core in row else ""
                for core in CORES
            ),
            figure(row["M4"] / row["macs"]),
        ]
        for name, row in rows.items()
    ]
    counts = "M4 cycles", "M0+ cycles", "M55 instructions", "rv32imc instructions"
    return markdown(
        ["millions (over the baseline)", "multiply-adds", *counts, "M4 cycles a multiply-add"], lines
    )


def _goals_of_others(rows: Rows) -> list[Goal]:
    goals = []
    for core, bound in ("M4", 0.55), ("rv32imc", 0.6):
        if shares := _over_baseline(rows, core, list(OTHER_INTEGERS)):
            text = f"other integer networks on the {core}, over the baseline (geometric mean)"
            goals.append(Goal(text, geometric_mean(shares.values()), bound, False))
    for name, bound in ("float_resnet8", 4), ("float_lstm", 8):
        if row := rows.get(name):
            goals.append(Goal("M4 cycles a float multiply-add", row["M4"] / row["macs"], bound, False, name))
    if shares := _over_baseline(rows, "M4", ["float_training"]):
        goals.append(highest("M4 cycles of a training step, over the baseline", shares, 0.5))
    return goals


def _measure_compilers(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        case, row = MLPERF_TINY[name](), {}
        case = case._replace(x=case.x[:1])
        for core in _BUILT_FOR:
            usual = _cost(case, core)
            for build, (compiler, level) in _BUILDS.items():
                row[f"{core}, {build}"] = _cost(case, core, compiler=compiler, level=level) / usual
        yield name, row


def _render_compilers(rows: Rows) -> str:
    builds = (f"{core}, {build}" for core in _BUILT_FOR for build in _BUILDS)
    return markdown(
        ["", *rows], ([build, *(f"{row[build]:.2f}" for row in rows.values())] for build in builds)
    )


def _goals_of_compilers(rows: Rows) -> list[Goal]:
    shares = {f"{name}, {build}": share for name, row in rows.items() for build, share in row.items()}
    return [highest("cycles with Clang or -Os, over GCC's at -O2", shares, 1.15)]


OTHERS = Section("device_others", list(_OTHERS), _measure_others, _render_others, _goals_of_others)
COMPILERS = Section(
    "device_compilers", list(MLPERF_TINY), _measure_compilers, _render_compilers, _goals_of_compilers
)
