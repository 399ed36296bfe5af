"""Arrays that lie in files, read so that few of their pages are resident at once."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

PIECE_VALUES = 1 << 18
RESIDENT_BYTES = 1 << 20  # how much of a file is read before its pages are given back
_FIRST_SPOOL_BYTES = 1 << 24

Pieces = Iterable[NDArray[Any]]


class MappedFile(mmap.mmap):
    """A file's bytes, read-only. The mapping lasts as long as any array over it."""

    @classmethod
    def of(cls, file: IO[bytes]) -> MappedFile:
        return cls(file.fileno(), 0, access=mmap.ACCESS_READ)

    @classmethod
    def at(cls, path: str) -> MappedFile:
        with open(path, "rb") as file:
            return cls.of(file)

    def release(self) -> None:
        """Give back the pages that have been read, which count as this process's until then."""
        if hasattr(mmap, "MADV_DONTNEED"):
            with contextlib.suppress(OSError):  # locked pages stay
                self.madvise(mmap.MADV_DONTNEED)


def _release(array: NDArray[Any]) -> None:
    owner: Any = array
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, MappedFile):
        owner.release()


def is_uniform(array: NDArray[Any]) -> bool:
    """Whether the array is one value, broadcast, and so takes no memory."""
    spread = (stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    return array.size > 0 and 0 in array.strides and not any(spread)


def gathered(array: NDArray[Any]) -> NDArray[Any]:
    """A copy in C order."""
    copy = np.empty(array.shape, array.dtype)
    _gather(array, copy)
    return copy


def _gather(array: NDArray[Any], copy: NDArray[Any]) -> None:
    spans = [(size - 1) * abs(stride) for size, stride in zip(array.shape, array.strides, strict=True)]
    if sum(spans) <= RESIDENT_BYTES or not array.size:
        copy[...] = array
        _release(array)
        return
    axis = spans.index(max(spans))
    middle = array.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        part = (*[slice(None)] * axis, half)
        _gather(array[part], copy[part])


def in_pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The values in C order, as flat copies of at most `PIECE_VALUES`."""
    if array.size <= PIECE_VALUES:
        yield gathered(array).reshape(-1)
    elif step := PIECE_VALUES // array[0].size:
        for start in range(0, len(array), step):
            yield gathered(array[start : start + step]).reshape(-1)
    else:
        for row in array:
            yield from in_pieces(row)


class Spool:
    """Keeps arrays in unnamed temporary files, which go with the last array that lies in them.

    The first `in_memory` bytes stay in memory, and so does whatever the disk has no room for.
    """

    def __init__(self, in_memory: int = 0) -> None:
        self._in_memory = in_memory
        self._open: tuple[IO[bytes], MappedFile] | None = None
        self._next_bytes = _FIRST_SPOOL_BYTES

    def keep(self, pieces: Callable[[], Pieces], count: int, dtype: DTypeLike) -> NDArray[Any]:
        """A flat array of the `count` values that `pieces()` gives."""
        nbytes = count * np.dtype(dtype).itemsize
        if nbytes <= self._in_memory:
            self._in_memory -= nbytes
        else:
            try:
                file, mapping = self._with_room(nbytes)
                offset = file.tell()
                for piece in pieces():
                    file.write(np.ascontiguousarray(piece, dtype).data)
                file.flush()
                return np.frombuffer(mapping, dtype, count, offset)
            except OSError:
                self.close()
        values, start = np.empty(count, dtype), 0
        for piece in pieces():
            values[start : start + piece.size] = piece.reshape(-1)
            start += piece.size
        return values

    def copy(
        self,
        array: NDArray[Any],
        dtype: DTypeLike,
        change: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
    ) -> NDArray[Any]:
        """`change(array)`, for an element-wise `change`, as `dtype`, with its axes stored as in `array`."""
        if is_uniform(array):
            return np.broadcast_to(np.array(change(array.flat[0]), dtype), array.shape)
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        stored = array.transpose(order)
        values = self.keep(lambda: map(change, in_pieces(stored)), array.size, dtype)
        return values.reshape(stored.shape).transpose([order.index(axis) for axis in range(array.ndim)])

    def converted(self, array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """The array itself if it has this type, or else a copy that has."""
        return array if array.dtype == dtype else self.copy(array, dtype)

    def close(self) -> None:
        """End the writing. The arrays live on."""
        if self._open is not None:
            with contextlib.suppress(OSError):  # closing flushes, which fails again on a full disk
                self._open[0].close()
            self._open = None

    def _with_room(self, nbytes: int) -> tuple[IO[bytes], MappedFile]:
        """A mapping holds a file descriptor, so each file is twice as long as the last."""
        if self._open is None or self._open[0].tell() + nbytes > len(self._open[1]):
            self.close()
            size = max(nbytes, self._next_bytes)
            with contextlib.ExitStack() as on_failure:
                file = on_failure.enter_context(tempfile.TemporaryFile())
                file.truncate(size)
                self._open = file, MappedFile.of(file)
                on_failure.pop_all()
            self._next_bytes = size + min(size, 2**28)
        return self._open
