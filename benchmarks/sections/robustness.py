"""Long runs, jobs ten times as large, and more threads than free cores."""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import mean
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks.engines import Job, ours
from benchmarks.sections import (
    MIB,
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    highest,
    markdown,
    mebibytes,
    milliseconds,
)
from benchmarks.timing import alternate, take_turn
from timlpy._support.resident import PeakGrowth


def _in_a_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _convolutional(depth: int, side: int, **options: Any) -> tl.Network:
    block = [tl.Conv(32, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu")]
    head = [tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax()]
    return tl.Network([tl.Input((32, side, side)), *block * depth, *head], seed=0, **options)


def _data(net: tl.Network, samples: int) -> tuple[Any, Any]:
    x = np.random.default_rng(0).random((samples, *net.layers[0]._raw_shape), np.float32)
    return x, np.arange(samples) % 10


# Resident memory over long runs

_REPEATS = {"100000_steps": 100_000, "1000_networks": 1_000}


def _growth_over(case: str, threads: int) -> list[int]:
    """In one run, and in a second. Python's own pools fill during the first; a leak shows in both."""
    build = partial(_convolutional, 1, 4, max_batch_size=4, threads=threads)
    kept = build()
    x, y = _data(kept, 4)

    def repeat(times: int) -> None:
        for _ in range(times):
            net = kept if case == "100000_steps" else build()
            net.train_step(x, y)
            net.predict(x)

    repeat(_REPEATS[case] // 20)
    growth = PeakGrowth()
    repeat(_REPEATS[case])
    first = growth.read()
    repeat(_REPEATS[case])
    return [first, growth.read() - first]


def _measure_long_runs(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        yield case, {"growth": _in_a_fresh_process(_growth_over, case, settings.threads)}


def _render_long_runs(rows: Rows) -> str:
    lines = [
        [case.replace("_", " "), *(f"{size / 1024:,.0f}" for size in row["growth"])]
        for case, row in rows.items()
    ]
    return markdown(["run", "growth of peak resident memory, KiB", "in as many again, KiB"], lines)


def _long_run_goals(rows: Rows) -> list[Goal]:
    return [
        highest(
            "Growth as a long run repeats (MiB)", {c: row["growth"][1] / MIB for c, row in rows.items()}, 1
        )
    ]


# Ten times the job

_SCALED = ("samples", "batch", "depth", "sequence_length")


def _scaled_job(case: str, factor: int, threads: int) -> tuple[tl.Network, Callable[[], object]]:
    """A network, and an epoch of it, with one of its sizes multiplied by `factor`."""
    times = {name: factor if name == case else 1 for name in _SCALED}
    options: dict[str, Any] = {"max_batch_size": 32 * times["batch"], "threads": threads}
    if case == "sequence_length":
        layers = [tl.Input((100 * factor, 28)), tl.LSTM(128), tl.Linear(10), tl.Softmax()]
        net = tl.Network(layers, seed=0, **options)
    else:
        net = _convolutional(4 * times["depth"], 32, **options)
    return net, partial(net.fit, *_data(net, net.max_batch_size * times["samples"]), progress=False)


def _measure_scaling(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        jobs = {name: _scaled_job(case, factor, settings.threads) for name, factor in (("1", 1), ("10", 10))}
        for _, epoch in jobs.values():
            epoch()
        times = alternate({name: partial(take_turn, job[1]) for name, job in jobs.items()}, settings.rounds)
        seconds = [times[name]["seconds"] for name in jobs]
        yield case, {"seconds": seconds, "bytes": [net.allocated for net, _ in jobs.values()]}


def _factor(pair: Sequence[float]) -> float:
    return pair[1] / pair[0]


def _render_scaling(rows: Rows) -> str:
    lines = [
        [
            case.replace("_", " "),
            " to ".join(map(milliseconds, row["seconds"])),
            f"{_factor(row['seconds']):.1f}",
            " to ".join(map(mebibytes, row["bytes"])),
            f"{_factor(row['bytes']):.1f}",
        ]
        for case, row in rows.items()
    ]
    return markdown(["ten times the", "epoch, ms", "times", "allocated, MiB", "times"], lines)


def _scaling_goals(rows: Rows) -> list[Goal]:
    return [
        highest(f"{what} at ten times the job", {c: _factor(row[key]) for c, row in rows.items()}, 10)
        for what, key in (("Time", "seconds"), ("Memory", "bytes"))
    ]


# More threads than free cores

_CROWDED = ("lenet_at_batch_1", "lenet", "cifar10_quick", "row_lstm", "mobilenet_v1")
_CROWD = 4


@contextmanager
def _busy_neighbours(count: int) -> Iterator[None]:
    neighbours = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()


def _mean_seconds(case: str, thread_counts: Sequence[int], rounds: int) -> list[float]:
    """Means, because a median would hide the rare calls that wait for a whole time slice."""
    steps: list[Callable[[], object]] = []
    for threads in thread_counts:
        job = Job(case.removesuffix("_at_batch_1"), threads)
        is_training = job.workload == case
        steps.append(
            ours.train(job)
            if is_training
            else partial(ours.build(job, max_batch_size=1).predict, job.samples())
        )
        steps[-1]()
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(rounds):
        for step, taken in zip(steps, times, strict=True):
            taken += take_turn(step)
    return list(map(mean, times))


def _measure_crowding(cases: Sequence[str], settings: Settings) -> Measurements:
    cores = tl.cpu_info().threads
    for case in cases:
        idle = _mean_seconds(case, (cores, _CROWD * cores), settings.rounds)
        with _busy_neighbours(cores):
            busy = _mean_seconds(case, (1, cores), settings.rounds)
        yield case, {"idle": idle, "busy": busy}


def _render_crowding(rows: Rows) -> str:
    header = ["a step, ms", "a thread a core", f"{_CROWD} threads a core"]
    header += ["busy cores, one thread", "busy cores, a thread a core"]
    lines = [
        [
            case.replace("_at_batch_1", ", predicting one sample"),
            *map(milliseconds, row["idle"] + row["busy"]),
        ]
        for case, row in rows.items()
    ]
    return markdown(header, lines)


def _crowding_goals(rows: Rows) -> list[Goal]:
    texts = {
        "idle": f"Time with {_CROWD} threads a core, against one a core",
        "busy": "Time on busy cores with all threads, against one thread",
    }
    return [
        highest(text, {c: _factor(row[key]) for c, row in rows.items()}, 3) for key, text in texts.items()
    ]


LONG_RUNS = Section("long_runs", list(_REPEATS), _measure_long_runs, _render_long_runs, _long_run_goals)
SCALING = Section("scaling", _SCALED, _measure_scaling, _render_scaling, _scaling_goals)
CROWDING = Section("crowding", _CROWDED, _measure_crowding, _render_crowding, _crowding_goals)
