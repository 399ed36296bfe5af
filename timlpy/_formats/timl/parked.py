"""Optimiser state that waits on disk until training needs it, so that predicting costs no memory for it."""

from __future__ import annotations

import contextlib
import math
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Spool:
    """An unnamed temporary file of float32 values, which goes with the last of its users."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._count = 0

    def append(self, pieces: Iterable[NDArray[Any]]) -> int:
        """Add values, and return the index of the first."""
        first = self._count
        for piece in pieces:
            self._file.write(np.ascontiguousarray(piece, np.float32).data)
            self._count += piece.size
        self._file.flush()
        return first

    def read(self, first: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Mapped rather than read, as forked processes share the file's position."""
        return np.array(np.memmap(self._file, np.float32, "r", 4 * first, shape))


def _discard(file: Any) -> None:
    with contextlib.suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()


class ParkedMoments:
    """One parameter's optimiser state in a spool, in PyTorch's order."""

    def __init__(self, parameter: Any, spool: Spool, slots: Iterable[Iterable[NDArray[Any]]]) -> None:
        self._packing, self._row_shape = parameter.packing, tuple(parameter.shape[1:])
        self._spool = spool
        self._firsts = [spool.append(pieces) for pieces in slots]

    def pieces(self, slot: int) -> Iterator[NDArray[np.float32]]:
        """The values of a slot, in the pieces of the parameter's packing."""
        for start, stop in self._packing.pieces():
            first = self._firsts[slot] + start * math.prod(self._row_shape)
            yield self._spool.read(first, (stop - start, *self._row_shape))

    def fill(self, slot: int, storage: NDArray[np.float32]) -> None:
        """Put a slot's values into the memory that training has made for it."""
        pack(self._packing, self.pieces(slot), storage)


def pack(packing: Any, pieces: Iterable[NDArray[Any]], storage: NDArray[Any]) -> None:
    """Fill a storage from consecutive runs of rows."""
    start = 0
    for piece in pieces:
        packing.pack(piece, storage, start)
        start += len(piece)
