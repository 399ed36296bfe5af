"""Reading a clean CSV file, against `numpy.loadtxt`."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, highest, markdown
from benchmarks.timing import alternate
from timlpy import datasets

_ROWS = 1_000_000
_ACTIVITIES = np.array(["sit", "stand", "walk", "run"])


def _numbers(random: np.random.Generator) -> tuple[str, list[Any], Any]:
    return "x,y,z,label", [*random.normal(size=(3, _ROWS)).round(4), random.integers(4, size=_ROWS)], "f8"


def _log(random: np.random.Generator) -> tuple[str, list[Any], Any]:
    times = np.datetime64("2024-05-01T10:00:00.000") + 20 * np.arange(_ROWS)
    columns = [times, *random.normal(size=(6, _ROWS)).round(3), random.choice(_ACTIVITIES, _ROWS)]
    return "time,ax,ay,az,gx,gy,gz,activity", columns, "U23,6f8,U5"


# Each gives the header, the columns, and the type that `loadtxt` is told.
_TABLES = {"four_numbers": _numbers, "sensor_log": _log}


def _cpu_seconds(step: Callable[[], object]) -> list[float]:
    start = time.process_time()
    step()
    return [time.process_time() - start]


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        header, columns, dtype = _TABLES[case](np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*left out columns")
            path = Path(folder, "table.csv")
            rows = zip(
                *(map(str, column.tolist() if column.dtype.kind != "M" else column) for column in columns),
                strict=True,
            )
            path.write_text("\n".join([header, *map(",".join, rows), ""]))
            readers = {
                "read": partial(datasets.read, path),
                "loadtxt": partial(np.loadtxt, path, dtype, delimiter=",", skiprows=1),
            }
            turns = {name: partial(_cpu_seconds, reader) for name, reader in readers.items()}
            times = alternate(turns, settings.rounds)
        yield case, {name: measured["seconds"] for name, measured in times.items()}


def _ratios(rows: Rows) -> dict[str, float]:
    return {case: row["read"] / row["loadtxt"] for case, row in rows.items()}


def _render(rows: Rows) -> str:
    lines = [
        [case, figure(rows[case]["read"]), figure(rows[case]["loadtxt"]), f"{ratio:.2f}"]
        for case, ratio in _ratios(rows).items()
    ]
    return markdown(["file", "`datasets.read`, s", "`numpy.loadtxt`, s", "time over NumPy's"], lines)


def _goals(rows: Rows) -> list[Goal]:
    return [highest("Time to read a CSV file over `numpy.loadtxt`'s, worst", _ratios(rows), 1.5)]


CSV = Section("csv", list(_TABLES), _measure, _render, _goals)
