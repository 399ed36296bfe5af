"""How a training step is shared out over more threads than this machine may have. Nothing is run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from benchmarks.engines import Job, ours
from benchmarks.sections import Measurements, Row, Rows, Section, Settings, markdown, mebibytes
from benchmarks.workloads import SIX
from timlpy._ir import Op, Step

_THREADS = (2, 16, 64)


def arithmetic(steps: Sequence[Step], samples: int) -> tuple[float, float]:
    """The floating-point operations of all threads together, and of the busiest one."""
    total = busiest = 0.0
    for step in steps:
        if isinstance(step, Op):
            total += step.flops * samples
            busiest += step.flops * samples / step.shards
        else:
            each, longest = arithmetic(step.body, 1)
            total += each * samples * (1 if step.sliced else step.count)
            busiest += longest * (math.ceil(samples / step.strands) if step.sliced else samples * step.count)
    return total, busiest


def _describe(job: Job) -> Row:
    net = ours.build(job)
    plan = net._session.plan(net._session.request(training=True))
    steps = plan.layouts["train"].steps
    total, busiest = arithmetic(steps, net.max_batch_size)
    return {"speedup": total / busiest, "gradients": plan.parts["gradients"], "planned": plan.planned}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        yield case, {str(threads): _describe(Job(case, threads)) for threads in _THREADS}


def _lines(rows: Rows) -> Iterator[list[str]]:
    for case, row in rows.items():
        yield [
            case,
            " / ".join(f"{plan['speedup'] / int(threads):.0%}" for threads, plan in row.items()),
            *(" / ".join(mebibytes(plan[key]) for plan in row.values()) for key in ("gradients", "planned")),
        ]


def _render(rows: Rows) -> str:
    threads = " / ".join(map(str, _THREADS))
    header = [f"model, on {threads} threads", "balance", "gradients and their copies, MiB", "planned, MiB"]
    return markdown(header, _lines(rows))


SHARDS = Section("shards", list(SIX), _measure, _render, lambda rows: [])
