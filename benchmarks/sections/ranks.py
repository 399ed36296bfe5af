"""Two one-thread MPI ranks against one. Run as a module under mpiexec, this file is the job itself."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median

from benchmarks import ROOT
from benchmarks.engines import Job, ours
from benchmarks.mpi import mpiexec
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, markdown, mebibytes, milliseconds
from benchmarks.worker import environment

_STEPS = {"lenet": 60, "cifar10_quick": 15, "row_lstm": 60, "mobilenet_v1": 2, "resnet18": 2}  # in a turn


def _time_ranks(case: str, rounds: int) -> None:
    """Each rank takes the model's usual batch, so two ranks do twice the samples in a step."""
    from mpi4py import MPI

    world, job, steps = MPI.COMM_WORLD, Job(case, 1), _STEPS[case]
    alone, together = ours.build(job), ours.build(job)
    x, y = job.batch(2 * steps * alone.max_batch_size)
    times: dict[str, list[float]] = {"one": [], "two": []}
    for _ in range(rounds + 1):
        start = time.perf_counter()
        if world.rank == 0:
            alone.fit(x[: len(x) // 2], y[: len(x) // 2], progress=False)
        times["one"].append(time.perf_counter() - start)
        waiting = world.Ibarrier()
        while not waiting.Test():  # a rank that spun in Barrier would slow the one that is being timed
            time.sleep(0.002)
        world.Barrier()
        start = time.perf_counter()
        together.fit(x, y, comm=world, progress=False)
        times["two"].append(time.perf_counter() - start)
    if world.rank == 0:
        row = {name: median(values[1:]) / steps for name, values in times.items()}
        print(json.dumps(row | {"planned": [alone.allocated, together.allocated]}))


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        command = [*mpiexec(2, 1800), sys.executable, "-m", __name__, case, str(settings.rounds)]
        printed = subprocess.check_output(command, cwd=ROOT, env=environment(1), text=True)
        yield case, json.loads(printed.splitlines()[-1])


def _speed_up(row: dict[str, float]) -> float:
    return 2 * row["one"] / row["two"]


def _render(rows: Rows) -> str:
    header = ["model", "one rank, ms a step", "two ranks, twice the samples, ms", "speed-up"]
    lines = [
        [case, milliseconds(row["one"]), milliseconds(row["two"]), f"{_speed_up(row):.2f}"]
        + [mebibytes(size) for size in row["planned"]]
        for case, row in rows.items()
    ]
    return markdown([*header, "one process, MiB", "each of two ranks, MiB"], lines)


def _goals(rows: Rows) -> list[Goal]:
    cases = rows.keys() & {"cifar10_quick"}
    return [Goal("Two MPI ranks against one", _speed_up(rows[case]), 1.7, True, case) for case in cases]


RANKS = Section("ranks", list(_STEPS), _measure, _render, _goals)

if __name__ == "__main__":
    _time_ranks(sys.argv[1], int(sys.argv[2]))
