"""This process's peak resident memory, as the operating system counts it. Imports nothing of ours."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import sys
from pathlib import Path

_STATUS = Path("/proc/self/status")
_BALLAST_STEP = 1 << 18


class PeakGrowth:
    """How far resident memory has risen, at its highest, above where it stood when this was made."""

    def __init__(self) -> None:
        _return_free_heap()
        self._ballast = [] if _reset_peak() else _fill_to_peak()
        self._start = _peak()

    def read(self) -> int:
        """The growth so far, in bytes."""
        return max(0, _peak() - self._start)


def resident_pages(nbytes: int) -> mmap.mmap:
    """Memory that is resident until it is closed, and not a moment longer."""
    pages = mmap.mmap(-1, max(nbytes, 1))
    for offset in range(0, nbytes, mmap.PAGESIZE):
        pages[offset] = 1
    return pages


def _peak() -> int:
    if _STATUS.exists():
        # Linux's ru_maxrss starts at the parent's size; VmHWM belongs to this program alone.
        for line in _STATUS.read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _return_free_heap() -> None:
    """Free pages that the allocator keeps would absorb later allocations unseen."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _reset_peak() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _fill_to_peak() -> list[mmap.mmap]:
    """Where the peak can't come down to the present size, raise the present size to the peak."""
    peak = _peak()
    ballast: list[mmap.mmap] = []
    while _peak() == peak and len(ballast) * _BALLAST_STEP < peak:
        ballast.append(resident_pages(_BALLAST_STEP))
    return ballast
