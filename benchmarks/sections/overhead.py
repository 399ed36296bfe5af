"""What Python adds: `fit` over bare steps, and the import."""

from __future__ import annotations

import compileall
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from statistics import median

import numpy as np

from benchmarks import ROOT
from benchmarks.engines import Job, ours
from benchmarks.sections import (
    Goal,
    Measurements,
    Row,
    Rows,
    Section,
    Settings,
    highest,
    markdown,
    milliseconds,
)
from benchmarks.timing import alternate, take_turn
from benchmarks.workloads import SIX

_EPOCH_SECONDS = 0.25
_TIME_IMPORT = (
    "import time, numpy; start = time.perf_counter(); import timlpy; print(time.perf_counter() - start)"
)


def _time_fit(job: Job, rounds: int) -> Row:
    net = ours.build(job)
    x, y = job.batch()
    net.train_step(x, y)
    steps = max(1, round(_EPOCH_SECONDS / median(take_turn(partial(net.train_step, x, y)))))
    # Bytes of 0 and 1 keep the loss finite without an input scale.
    samples, labels = job.batch(steps * len(x))
    pixels = (samples > 0).astype(np.uint8)
    x = pixels[: len(x)].astype(np.float32)  # kernels skip zeros, so both sides must see like values

    def bare_steps() -> None:
        for _ in range(steps):
            net.train_step(x, y)

    epochs = {"train_step": bare_steps, "fit": partial(net.fit, pixels, labels, progress=False)}
    times = alternate({name: partial(take_turn, epoch) for name, epoch in epochs.items()}, 3 * rounds)
    return {name: time["seconds"] / steps for name, time in times.items()}


def _measure_fit(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        yield case, _time_fit(Job(case, settings.threads), settings.rounds)


def _extra_time(row: Row) -> float:
    return float(100 * (row["fit"] / row["train_step"] - 1))


def _render_fit(rows: Rows) -> str:
    lines = [
        [case, milliseconds(row["train_step"]), milliseconds(row["fit"]), f"{_extra_time(row):+.1f}%"]
        for case, row in rows.items()
    ]
    return markdown(["model", "`train_step`, ms", "`fit`, ms a step", "difference"], lines)


def _fit_goals(rows: Rows) -> list[Goal]:
    return [
        highest("`fit` over `train_step`, worst (%)", {c: _extra_time(row) for c, row in rows.items()}, 5)
    ]


def _measure_import(cases: Sequence[str], settings: Settings) -> Measurements:
    compileall.compile_dir(ROOT / "timlpy", quiet=1)  # as an install does
    command = [sys.executable, "-c", _TIME_IMPORT]
    times = [float(subprocess.check_output(command, cwd=ROOT)) for _ in range(2 * settings.rounds)]
    yield "timlpy", {"seconds": median(times)}


def _render_import(rows: Rows) -> str:
    time = milliseconds(rows["timlpy"]["seconds"])
    return f"`import timlpy` takes {time} ms beyond NumPy's own time, from bytecode."


def _import_goals(rows: Rows) -> list[Goal]:
    return [Goal("`import timlpy` beyond NumPy (ms)", rows["timlpy"]["seconds"] * 1e3, 100, False)]


FIT = Section("fit", list(SIX), _measure_fit, _render_fit, _fit_goals)
IMPORT = Section("import", ["timlpy"], _measure_import, _render_import, _import_goals)
