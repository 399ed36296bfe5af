"""The CPU time of everyday jobs at two sizes, and what a C compiler takes for a large model."""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.everyday_jobs import JOBS, Job, Work, large
from benchmarks.sections import (
    MIB,
    Goal,
    Measurements,
    Row,
    Rows,
    Section,
    Settings,
    figure,
    highest,
    markdown,
)

_FILES = {"compile_float32": "float32", "compile_int8": "int8"}
_COMPILERS = {"gcc": "GCC", "clang": "Clang"}
_ENOUGH_SECONDS = 1
# A child's peak memory starts at its parent's, so a small process starts the compiler.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss)
"""


def _cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _least_seconds(work: Work, rounds: int) -> float:
    times: list[float] = []
    while len(times) < rounds and sum(times) < _ENOUGH_SECONDS:
        start = _cpu_time()
        work()
        times.append(_cpu_time() - start)
    return min(times)


def _timed(job: Job, times: int, rounds: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        work, peer = job.prepare(Path(folder), times)
        return {"seconds": _least_seconds(work, rounds), "peer": _least_seconds(peer, rounds)}


def _compiled(dtype: str) -> Row:
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        large(10, dtype).save(Path(folder, "net.c"))
        for compiler in _COMPILERS:
            command = [sys.executable, "-c", _LAUNCHER, compiler, "-O2", "-c", "net.c"]
            figures = subprocess.check_output(command, cwd=folder, env=os.environ | {"CCACHE_DISABLE": "1"})
            row[compiler] = dict(zip(("seconds", "bytes"), map(float, figures.split()), strict=True))
    return row


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        if case in _FILES:
            yield case, _compiled(_FILES[case])
        else:
            usual, tenfold = (_timed(JOBS[case], times, settings.rounds) for times in (1, 10))
            yield case, {"usual": usual, "tenfold": tenfold}


def _growth(rows: Rows) -> dict[str, float]:
    return {
        case: row["tenfold"]["seconds"] / row["usual"]["seconds"]
        for case, row in rows.items()
        if case in JOBS
    }


def _render(rows: Rows) -> str:
    jobs = []
    for case, growth in _growth(rows).items():
        sizes = rows[case]["usual"], rows[case]["tenfold"]
        seconds = " to ".join(figure(each["seconds"]) for each in sizes)
        ratios = " to ".join(figure(each["seconds"] / each["peer"]) for each in sizes)
        jobs.append([case, JOBS[case].grows, seconds, f"{growth:.1f}", JOBS[case].peer, ratios])
    files = [
        [f"{dtype}, {name}", figure(rows[case][key]["seconds"]), figure(rows[case][key]["bytes"] / MIB)]
        for case, dtype in _FILES.items()
        if case in rows
        for key, name in _COMPILERS.items()
    ]
    tables = (
        markdown(["job", "ten times the", "CPU time, s", "times", "peer", "time over the peer's"], jobs),
        markdown(["compiling 23 MiB of weights", "CPU time, s", "peak memory, MiB"], files),
    )
    return "\n\n".join(tables)


def _goals(rows: Rows) -> list[Goal]:
    goals = []
    if growth := _growth(rows):
        goals.append(highest("An everyday job's time at ten times the size, worst", growth, 12))
    if gcc := {case: row["gcc"] for case, row in rows.items() if case in _FILES}:
        seconds = {case: each["seconds"] for case, each in gcc.items()}
        sizes = {case: each["bytes"] / MIB for case, each in gcc.items()}
        goals.append(highest("GCC's time for 23 MiB of weights (s)", seconds, 4.6))
        goals.append(highest("GCC's memory for 23 MiB of weights (MiB)", sizes, 250))
    return goals


FEATURES = Section("features", [*JOBS, *_FILES], _measure, _render, _goals)
