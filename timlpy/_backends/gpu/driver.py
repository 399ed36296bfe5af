"""What the executor asks of a GPU's programming interface. Nothing else in it knows which one it has."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

# The driver's own objects, which the executor only hands back.
Allocation = Any
Launch = Any

ENDLESS = 1 << 62


@dataclass(frozen=True)
class Device:
    """A device's name and limits, which are all that a plan needs. Sizes are bytes."""

    index: int
    name: str
    kind: str  # "gpu", "cpu" or "accelerator"
    platform: str
    memory: int
    largest_allocation: int = field(repr=False)
    alignment: int = field(repr=False)
    local_memory: int = field(repr=False)
    largest_group: int = field(repr=False)
    compute_units: int = field(repr=False)
    is_discrete: bool = field(repr=False)  # its memory is not the host's
    _is_gles: bool = field(default=False, repr=False, kw_only=True)  # tiles and uploads have other costs
    _most_turns: int = field(default=ENDLESS, repr=False, kw_only=True)  # of all one work-item's loops
    _window_bytes: int = field(default=0, repr=False, kw_only=True)  # what a driver takes for its downloads


def out_of_memory(device: Device, doing: str, cause: object) -> MemoryError:
    return MemoryError(
        f"{device.name} ran out of memory while {doing} ({cause}); "
        "lower max_batch_size, set a memory_budget, or use dtype='float16'"
    )


def refuse_a_fork(interface: str, first_process: int | None) -> None:
    """A driver's threads do not survive a fork, so a child would hang in it."""
    if first_process != os.getpid():
        raise RuntimeError(
            f"{interface} cannot be used in a process that was forked after its parent had used it; "
            "start the process with multiprocessing's 'spawn' method"
        )


class Kernel(Protocol):
    """A compiled kernel, for one launch."""

    @property
    def parameters(self) -> Collection[str]:
        """Their names."""

    @property
    def largest_group(self) -> int:
        """A kernel that needs many registers allows a smaller work-group than the device does."""

    @property
    def local_bytes(self) -> int:
        """The compiler may add local memory of its own to a kernel's."""

    def bind(self, arguments: Mapping[str, Any], groups: tuple[int, ...], items: int) -> Launch:
        """A launch of `groups` work-groups of `items`. Each parameter takes the argument of its name.

        An argument is a located View, a Source or Sink of such views, a number, a struct as bytes, or for
        local memory a count of floats. None is an absent view, or zero. A plain Source may stand for its map.
        """


class Driver(Protocol):
    """One engine's queue on a device. What is queued runs in order, but an error may drop it."""

    @property
    def device(self) -> Device: ...

    def calling(self, doing: str) -> AbstractContextManager[None]:
        """Surrounds every other call but `clock`. The driver's errors then say what it was `doing`."""

    def allocate(self, nbytes: int) -> Allocation: ...

    def pin(self, nbytes: int) -> NDArray[np.uint8]:
        """Host memory that a discrete device reads directly."""

    def upload(self, allocation: Allocation, offset: int, array: NDArray[Any]) -> None:
        """Queues a copy of a contiguous array, which must not change until the next download or wait."""

    def download(self, allocation: Allocation, offset: int, array: NDArray[Any]) -> None:
        """Fills a contiguous array, once all that is queued has run."""

    def fill(self, allocation: Allocation, nbytes: int, byte: int) -> None: ...

    def compile(self, name: str, constants: Mapping[str, int]) -> Kernel:
        """The kernel of that name. A program is built once for each set of constants."""

    def dispatch(self, launches: Sequence[Launch]) -> None: ...

    def wait(self) -> None: ...

    def clock(self) -> AbstractContextManager[list[float]]:
        """The device's seconds for each upload, launch and download made inside, filled in at the end."""
