"""Which instruction set, and how many threads, a network gets by default."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from typing import NamedTuple

from timlpy._runtime import ISAS, MOST_THREADS, bound_cpus, thread_limit
from timlpy._support.cgroups import cgroup_folders, read_lines


class CpuInfo(NamedTuple):
    """The instruction set that new networks use, those that run here, and the default thread count."""

    isa: str
    available: tuple[str, ...]
    threads: int


def cpu_info() -> CpuInfo:
    """What a network built now would run on: `.isa`, `.available` and `.threads`.

    The environment variable TIMLPY_ISA forces one of the available instruction sets. The thread count is
    the least that CPU affinity, cgroup quotas, OMP_NUM_THREADS and threadpoolctl allow.
    """
    return CpuInfo(chosen_isa(), available_isas(), default_threads())


def available_isas() -> tuple[str, ...]:
    """Those that are built and that this processor runs, plainest first."""
    return tuple(name for name, isa in ISAS.items() if isa.built and isa.runs_here)


def chosen_isa() -> str:
    """The best instruction set, or the one that TIMLPY_ISA names."""
    available = available_isas()
    isa = os.environ.get("TIMLPY_ISA") or available[-1]
    if isa not in available:
        raise ValueError(f"TIMLPY_ISA is {isa!r}, but this machine runs only {', '.join(available)}")
    return isa


def default_threads() -> int:
    """The CPUs that this thread may use now."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Under OMP_PROC_BIND and its like, OpenMP has narrowed this thread's affinity to the first of its places.
    return min(bound_cpus() or cpus, cgroup_cpus(), thread_limit())


@functools.cache
def cgroup_cpus(root: str = "/") -> int:
    """The tightest CPU quota of the cgroups around this process, rounded up to whole threads."""
    return min((MOST_THREADS, *map(math.ceil, _quotas(root))))


def _quotas(root: str) -> Iterator[float]:
    for folder, is_v1 in cgroup_folders(root, "cpu"):
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_v1 else ["cpu.max"]
        words = " ".join(line for file in files for line in read_lines(folder, file)).split()
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield int(words[0]) / int(words[1])


CpuInfo.__module__ = "timlpy"  # for pickles
