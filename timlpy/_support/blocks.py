"""Raw memory for tensors, and the check that the system can spare it."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from timlpy._support.cgroups import cgroup_folders, read_lines
from timlpy._support.locks import NetworkLock

ALIGNMENT = 64
_MAPPED_BYTES = 64 << 10  # from here on, rounding up to whole pages costs little
_HUGE_PAGE_BYTES = 2 << 20

# For each cgroup version: the limit's file, the usage's file, and the prefix in memory.stat.
_CGROUP_V2 = ("memory.max", "memory.current", "")
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")

_first_use = NetworkLock()


def aligned(nbytes: int) -> int:
    """Rounds a size up to a multiple of the alignment."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Block:
    """Zeroed, aligned bytes with every page resident. A forked child gets its own copy.

    The memory lives for as long as the block or any view of its `array`.
    """

    __slots__ = ("__weakref__", "array", "nbytes")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.array = _map_pages(nbytes) if nbytes >= _MAPPED_BYTES else _take_from_heap(nbytes)


class LazyBlock:
    """The owner of a block of `nbytes` that is allocated at first use, and then never moves."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = aligned(nbytes)
        self._block: Block | None = None

    @property
    def allocated(self) -> int:
        """The bytes held now: 0 or `nbytes`."""
        return 0 if self._block is None else self.nbytes

    @property
    def block(self) -> Block:
        """The block, allocated and initialised if this is its first use."""
        if self._block is None:
            with _first_use:
                if self._block is None:
                    block = Block(self.nbytes)
                    self._initialise(block)
                    self._block = block
        return self._block

    def _initialise(self, block: Block) -> None:
        """Fills a new block before any other thread can see it. Zeros need nothing."""


def _take_from_heap(nbytes: int) -> NDArray[np.uint8]:
    padded = np.empty(nbytes + ALIGNMENT, np.uint8)
    padded.fill(0)
    start = -padded.__array_interface__["data"][0] % ALIGNMENT
    return padded[start : start + nbytes]


def _map_pages(nbytes: int) -> NDArray[np.uint8]:
    is_huge = nbytes >= _HUGE_PAGE_BYTES
    if is_huge:  # touching pages that the system does not have would get the process killed
        require_memory(nbytes, "a tensor")
    try:
        pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"the system refused {_format_bytes(nbytes)} of memory: {error}") from None
    if is_huge and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(pages, np.uint8)
    array[:: mmap.PAGESIZE] = 0
    return array


def require_memory(nbytes: int, what: str) -> None:
    """Raises MemoryError unless the system, and every cgroup around this process, can give `nbytes` more."""
    room = available_memory()
    if room is not None and nbytes > room[0]:
        raise MemoryError(
            f"{what} needs {_format_bytes(nbytes)}, but {room[1]} has {_format_bytes(room[0])} free"
        )


def available_memory(root: str = "/") -> tuple[int, str] | None:
    """The bytes that can still be had and who limits them, or None where the system does not say."""
    return min((*_system_room(root), *_cgroup_room(root)), default=None)


def _format_bytes(nbytes: int) -> str:
    return f"{nbytes:,} bytes ({nbytes / 2**20:,.1f} MiB)"


def _read_number(*path: str) -> int | None:
    lines = read_lines(*path)
    return int(lines[0]) if lines and lines[0].isdecimal() else None


def _read_table(*path: str) -> dict[str, int]:
    rows = map(str.split, read_lines(*path))
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _system_room(root: str) -> Iterator[tuple[int, str]]:
    kibibytes = _read_table(root, "proc/meminfo").get("MemAvailable:")
    if kibibytes is not None:
        yield kibibytes * 1024, "the system"
        return
    with suppress(AttributeError, ValueError, OSError):  # elsewhere, all of the RAM is the best bound known
        if (pages := os.sysconf("SC_PHYS_PAGES")) > 0:
            yield pages * mmap.PAGESIZE, "the system"


def _cgroup_room(root: str) -> Iterator[tuple[int, str]]:
    for folder, is_v1 in cgroup_folders(root, "memory"):
        limit_file, usage_file, prefix = _CGROUP_V1 if is_v1 else _CGROUP_V2
        stat = _read_table(folder, "memory.stat")
        # In the first version, the limit of an ancestor that a container can't see shows only there.
        limits = _read_number(folder, limit_file), stat.get("hierarchical_memory_limit")
        limit = min((limit for limit in limits if limit is not None), default=None)
        if limit is not None:
            # The cache is given up on demand.
            cache = stat.get(f"{prefix}active_file", 0) + stat.get(f"{prefix}inactive_file", 0)
            used = max((_read_number(folder, usage_file) or 0) - cache, 0)
            yield max(limit - used, 0), "this process's cgroup"
