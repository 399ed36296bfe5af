"""Bounded reading of zip archives and the .npy arrays in them: no declared size is believed unchecked."""

from __future__ import annotations

import math
import os
import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from timlpy.errors import FormatError

# A compressed file may unpack to FREE_EXPANSION_BYTES, or to MAX_EXPANSION times its size if that is more.
FREE_EXPANSION_BYTES = 64 << 20
MAX_EXPANSION = 100
MAX_DIRECTORY_BYTES = 4 << 20
MAX_ARRAY_HEADER_BYTES = 10_000
MAX_ARRAY_RANK = 8
PIECE_BYTES = 1 << 20

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


@contextmanager
def damage_reported(label: str, *also: type[Exception]) -> Iterator[None]:
    """Turn what decoders raise on bad bytes into a FormatError. Open the file outside of this."""
    try:
        yield
    except FormatError:
        raise
    except _DAMAGE + also as error:
        raise FormatError(f"{label}: damaged or truncated ({str(error) or type(error).__name__})") from error


def check_expansion(
    label: str, packed_bytes: int, unpacked_bytes: int, free: int = FREE_EXPANSION_BYTES
) -> None:
    """Refuse a file that unpacks to far more than real data does."""
    limit = max(free, MAX_EXPANSION * packed_bytes)
    if unpacked_bytes > limit:
        raise FormatError(
            f"{label}: its {packed_bytes:,} bytes would unpack to more than the limit of {limit:,}; "
            "if the file is sound, store it uncompressed"
        )


def read_values(stream: IO[bytes], dtype: Any, count: int, label: str) -> NDArray[Any]:
    """The next `count` values of a stream, copied piece by piece into a new flat array."""
    values = np.empty(count, dtype)
    target = values.view(np.uint8)
    filled = 0
    while filled < target.size:
        with damage_reported(label):
            piece = stream.read(min(PIECE_BYTES, target.size - filled))
        if not piece:
            raise FormatError(f"{label}: truncated: found {filled:,} bytes of data, expected {target.size:,}")
        target[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
        filled += len(piece)
    return values


class _ShortReads:
    """A file that refuses long reads, for parsers that take a header of any declared size in one."""

    def __init__(self, file: IO[bytes], limit: int, what: str) -> None:
        self._file = file
        self._limit = limit
        self._what = what

    def read(self, size: int = -1) -> bytes:
        if size > self._limit:
            raise FormatError(f"{self._what} takes {size:,} bytes; the limit is {self._limit:,}")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class ArrayReader:
    """One .npy member, whose header has been checked against its size. Never unpickles."""

    def __init__(self, stream: IO[bytes], size: int, label: str, text: bool) -> None:
        self._stream = stream
        self.label = label
        with damage_reported(label, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            head = _ShortReads(stream, MAX_ARRAY_HEADER_BYTES, f"{label}: the array's header")
            npy: Any = np.lib.format
            parse = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
            shape, fortran_order, dtype = parse(head)
        self.shape: tuple[int, ...] = tuple(map(int, shape))
        self.fortran_order: bool = fortran_order
        self.dtype: np.dtype[Any] = dtype
        if dtype.kind not in ("biufUS" if text else "biuf") or dtype.itemsize == 0:
            raise FormatError(f"{label}: holds values of type {dtype}, expected real numbers")
        extent = math.prod(max(length, 1) for length in self.shape) * dtype.itemsize
        if len(shape) > MAX_ARRAY_RANK or min(shape, default=0) < 0 or extent >= 1 << 62:
            raise FormatError(f"{label}: the shape {self.shape} is impossible")
        found, expected = size - stream.tell(), math.prod(self.shape) * dtype.itemsize
        if found != expected:
            raise FormatError(
                f"{label}: found {found:,} bytes of data, expected {expected:,} for {dtype} {self.shape}"
            )

    def read(self, count: int) -> NDArray[Any]:
        """The next `count` values in file order, flat. The checksum is verified with the last of them."""
        return read_values(self._stream, self.dtype, count, self.label)

    def read_all(self) -> NDArray[Any]:
        """The whole array, in its shape."""
        return self.read(math.prod(self.shape)).reshape(self.shape, order="F" if self.fortran_order else "C")


class Archive:
    """A zip archive in an open, seekable binary file, which the caller closes. `label` names it in errors."""

    def __init__(self, file: IO[bytes], label: str) -> None:
        self.label = label
        size = file.seek(0, os.SEEK_END)
        with damage_reported(label):
            guarded: Any = _ShortReads(file, MAX_DIRECTORY_BYTES, f"{label}: the list of members")
            self._zip = zipfile.ZipFile(guarded)
        members = self._zip.infolist()
        self.sizes = {member.filename: member.file_size for member in members}
        if len(self.sizes) != len(members):
            raise FormatError(f"{label}: two members have the same name")
        for member in members:
            # zipfile unpacks the other methods with no bound on a step's output.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError(
                    f"{label}: {member.filename!r} uses compression method {member.compress_type}, "
                    "expected none or deflate"
                )
            if member.compress_type == zipfile.ZIP_STORED and member.file_size != member.compress_size:
                raise FormatError(f"{label}: the stored member {member.filename!r} has two different sizes")
        packed = sum(member.compress_size for member in members)
        if packed > size:
            raise FormatError(f"{label}: its members claim {packed:,} bytes, but the file has {size:,}")
        check_expansion(label, packed, sum(self.sizes.values()))

    def read(self, name: str, limit: int) -> bytes:
        """A whole member of at most `limit` bytes."""
        with self._open(name) as stream:
            size = self.sizes[name]
            if size > limit:
                raise FormatError(f"{self.label}: {name!r} has {size:,} bytes; the limit is {limit:,}")
            return read_values(stream, np.uint8, size, f"{self.label}: {name!r}").tobytes()

    def copy(self, name: str, target: IO[bytes]) -> None:
        """Write a whole member to a file, piece by piece."""
        with self._open(name) as stream:
            for start in range(0, self.sizes[name], PIECE_BYTES):
                count = min(PIECE_BYTES, self.sizes[name] - start)
                target.write(read_values(stream, np.uint8, count, f"{self.label}: {name!r}").data)
        target.flush()

    @contextmanager
    def array(self, name: str, *, text: bool = False) -> Iterator[ArrayReader]:
        """A reader of the .npy member `name` (suffix included): real numbers, or with `text` strings too."""
        with self._open(name) as stream:
            yield ArrayReader(stream, self.sizes[name], f"{self.label}: {name!r}", text)

    def _open(self, name: str) -> IO[bytes]:
        if name not in self.sizes:
            raise FormatError(f"{self.label}: the member {name!r} is missing")
        with damage_reported(self.label):
            return self._zip.open(name)
