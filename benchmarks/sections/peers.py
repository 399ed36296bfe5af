"""Time and peak memory beside the other engines."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from statistics import geometric_mean

import numpy as np

import timlpy as tl
from benchmarks import ROOT
from benchmarks.engines import Job, ours
from benchmarks.newer_layers import NEWER
from benchmarks.sections import (
    Goal,
    Measurements,
    Row,
    Rows,
    Section,
    Settings,
    figure,
    lowest,
    markdown,
    mebibytes,
    milliseconds,
    ratio,
)
from benchmarks.timing import alternate
from benchmarks.worker import Engine, Worker, environment
from benchmarks.workloads import SIX, UNTUNED, WORKLOADS
from timlpy._runtime import fma_peak

US, US_ALONE = "timlpy", "timlpy, 1 thread"
TRAINERS = {
    US: Engine("ours", "train", {}),
    "eager": Engine("pytorch", "train", {}),
    "channels-last": Engine("pytorch", "train", {"channels_last": True}),
    "torch.compile": Engine("pytorch", "train", {"channels_last": True, "compiled": True}),
}
_UNCOMPILED = {name: engine for name, engine in TRAINERS.items() if name != "torch.compile"}
PREDICTORS = {
    US: Engine("ours", "predict", {}),
    "ONNX Runtime": Engine("onnx_runtime", "predict", {}),
    "OpenVINO": Engine("open_vino", "predict", {}),
    "ncnn": Engine("tencent_ncnn", "predict", {}),
    "PyTorch": Engine("pytorch", "predict", {}),
}
_AGREEMENT = 1e-3  # of the range of PyTorch's output


@contextmanager
def _started(
    engines: dict[str, Engine], threads: int, *, scaling: bool = False
) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(engine, threads))) for name, engine in engines.items()
        }
        if scaling and threads > 1:
            workers[US_ALONE] = stack.enter_context(closing(Worker(engines[US], 1)))
        yield workers


def _race(workers: dict[str, Worker], job: Job, rounds: int, *, training: bool) -> Row:
    with ThreadPoolExecutor(job.threads) as pool:  # nothing is timed yet, and loading is mostly serial
        list(pool.map(lambda worker: worker.load(job.workload), reversed(workers.values())))
    peers = [name for name in workers if name not in (US, US_ALONE)]
    return {
        "engines": alternate({name: worker.turn for name, worker in workers.items()}, rounds, peers),
        "flops": ours.flops(job, training=training),
        "fma_peak": max(fma_peak(tl.cpu_info().isa, job.threads) for _ in range(3)),
    }


def _measure_training(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        with _started(TRAINERS, settings.threads, scaling=True) as workers:
            row = _race(workers, Job(case, settings.threads), settings.rounds, training=True)
            yield case, {**row, "peak": {name: workers[name].peak() for name in TRAINERS}}


def _measure_times(engines: dict[str, Engine], cases: Sequence[str], settings: Settings) -> Measurements:
    """Memory is not compared, so the processes serve every case."""
    with _started(engines, settings.threads) as workers:
        for case in cases:
            yield case, _race(workers, Job(case, settings.threads), settings.rounds, training=True)


def _measure_inference(cases: Sequence[str], settings: Settings) -> Measurements:
    jobs = [Job(case, settings.threads) for case in cases]
    if missing := [job.workload for job in jobs if not job.file(".expected.npy").exists()]:
        command = [sys.executable, "-m", "benchmarks.export", *missing]
        subprocess.run(command, cwd=ROOT, env=environment(settings.threads), check=True)
    for job in jobs:
        ours.convert(job)
        with _started(PREDICTORS, job.threads) as workers:
            row = _race(workers, job, 2 * settings.rounds, training=False)
            row["peak"] = {name: worker.peak() for name, worker in workers.items()}
            _check_outputs(workers, job)
        yield job.workload, row


def _check_outputs(workers: dict[str, Worker], job: Job) -> None:
    expected = np.load(job.file(".expected.npy")).ravel()
    for name, worker in workers.items():
        error = np.abs(worker.output() - expected).max() / np.ptp(expected)
        if not error <= _AGREEMENT:
            raise RuntimeError(f"{job.workload}: {name}'s output is off by {error:.1e} of its range")


def _seconds(row: Row, engine: str = US) -> float:
    return float(row["engines"][engine]["seconds"])


def _peers(row: Row) -> list[str]:
    return [name for name in row["engines"] if name not in (US, US_ALONE)]


def speedup(row: Row) -> float:
    return min(_seconds(row, name) for name in _peers(row)) / _seconds(row)


def memory_saving(row: Row) -> float:
    return float(min(row["peak"][name] for name in _peers(row)) / max(row["peak"][US], 1))


def _time_table(engines: dict[str, Engine], rows: Rows) -> str:
    lines = []
    for case, row in rows.items():
        rate = row["flops"] / _seconds(row) / 1e9
        lines.append(
            [
                case,
                WORKLOADS[case].batch if engines is not PREDICTORS else 1,
                *(milliseconds(_seconds(row, name)) for name in engines),
                ratio(speedup(row)),
                f"{figure(rate)} ({rate / row['fma_peak']:.0%})",
            ]
        )
    lines.append(["geometric mean", *[""] * (len(engines) + 1), ratio(_mean_speedup(rows)), ""])
    peak = max(row["fma_peak"] for row in rows.values())
    header = ["model", "batch", *engines, "fastest peer / timlpy", "timlpy's GFLOP/s (of peak)"]
    return f"Milliseconds a step. The measured FMA peak is {figure(peak)} GFLOP/s.\n\n" + markdown(
        header, lines
    )


def _memory_table(rows: Rows, engines: dict[str, Engine]) -> str:
    lines = [
        [case, *(mebibytes(row["peak"][name]) for name in engines), ratio(memory_saving(row))]
        for case, row in rows.items()
    ]
    header = ["model", *engines, "leanest peer / timlpy"]
    return "Growth of peak resident memory, in MiB.\n\n" + markdown(header, lines)


def _scaling(rows: Rows) -> dict[str, float]:
    return {
        case: _seconds(row, US_ALONE) / _seconds(row)
        for case, row in rows.items()
        if US_ALONE in row["engines"]
    }


def _render_training(rows: Rows) -> str:
    tables = [_time_table(TRAINERS, rows), _memory_table(rows, TRAINERS)]
    if scaling := _scaling(rows):
        lines = [
            [
                case,
                milliseconds(_seconds(rows[case], US_ALONE)),
                milliseconds(_seconds(rows[case])),
                ratio(gain),
            ]
            for case, gain in scaling.items()
        ]
        header = ["model", "one thread", "all threads", "gain"]
        tables.append("timlpy's threads, in milliseconds a step.\n\n" + markdown(header, lines))
    return "\n\n".join(tables)


def _mean_speedup(rows: Rows) -> float:
    return geometric_mean(map(speedup, rows.values()))


def _speed_goals(mode: str, rows: Rows, mean: float, least: float) -> list[Goal]:
    return [
        Goal(f"{mode} speed against the fastest peer, geometric mean", _mean_speedup(rows), mean, True),
        lowest(
            f"{mode} speed against the fastest peer, worst",
            {c: speedup(row) for c, row in rows.items()},
            least,
        ),
    ]


def _training_goals(rows: Rows) -> list[Goal]:
    goals = _speed_goals("Training", rows, 3.0, 2.1)
    if small := {case: rows[case] for case in ("lenet", "cifar10_quick") if case in rows}:
        for what, gain, bound in (("speed", speedup, 1.5), ("memory saving", memory_saving, 2.0)):
            gains = {case: gain(row) for case, row in small.items()}
            goals.append(lowest(f"Training {what} of the two small CNNs, worst", gains, bound))
    if scaling := _scaling(rows):
        goals.append(lowest("Training on all threads against one, worst", scaling, 1.8))
    return goals


def _inference_goals(rows: Rows) -> list[Goal]:
    savings = {case: memory_saving(row) for case, row in rows.items()}
    leanest = lowest("Inference memory saving against the leanest peer, worst", savings, 1.0)
    return [*_speed_goals("Inference", rows, 1.7, 1.25), leanest]


def _untuned_goals(rows: Rows) -> list[Goal]:
    speedups = {case: speedup(row) for case, row in rows.items()}
    return [lowest("Training speed of other networks against PyTorch, worst", speedups, 1.0)]


def _render_inference(rows: Rows) -> str:
    return _time_table(PREDICTORS, rows) + "\n\n" + _memory_table(rows, PREDICTORS)


TRAINING = Section("training", list(SIX), _measure_training, _render_training, _training_goals)
INFERENCE = Section("inference", list(SIX), _measure_inference, _render_inference, _inference_goals)
OTHER_NETWORKS = Section(
    "untuned",
    list(UNTUNED),
    partial(_measure_times, TRAINERS),
    partial(_time_table, TRAINERS),
    _untuned_goals,
)
NEWER_LAYERS = Section(
    "newer_layers",
    list(NEWER),
    partial(_measure_times, _UNCOMPILED),
    partial(_time_table, _UNCOMPILED),
    lambda rows: _speed_goals("The newer layers' training", rows, 3.0, 2.0),
)
