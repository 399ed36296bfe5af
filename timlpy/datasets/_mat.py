"""MATLAB files, as SVHN has them. SciPy decodes; it trusts a file's tags, so they are checked first."""

from __future__ import annotations

import io
import math
import os
import struct
import warnings
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.archives import PIECE_BYTES, check_expansion, damage_reported
from timlpy._support.extras import require
from timlpy.errors import FormatError

from ._limits import MAX_MAT_VARIABLES
from ._samples import Samples, find_pair, has_test_part, labelled, whole_as_integers

_FILE_HEADER_BYTES = 128
_VARIABLE_HEADER_BYTES = 1024
_MATRIX, _COMPRESSED = 14, 15
_VALUE_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}
_NUMERIC_CLASSES = range(6, 16)
_OPAQUE_CLASS = 17
_COMPLEX_FLAG = 0x800


def read(path: Path, part: str) -> Samples:
    scipy_io = require("scipy.io", "datasets")
    with open(path, "rb") as file, damage_reported(str(path), scipy_io.matlab.MatReadError):
        keys = _real_arrays(file, path)
        x_key, y_key = find_pair(path, keys, part)
        file.seek(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            arrays = scipy_io.loadmat(file, variable_names=[key for key in (x_key, y_key) if key is not None])
    y = None
    if y_key is not None:
        y = whole_as_integers(arrays[y_key])
        y = y.ravel() if y.ndim == 2 and 1 in y.shape else y
    x = _samples_first(arrays[x_key], None if y is None else len(y))
    samples = labelled(path, x, y)._replace(has_test_part=has_test_part(keys, x_key))
    labels = samples.y
    is_colour = x.ndim == 4 and x.shape[1] != 1 and 3 in (x.shape[1], x.shape[3])
    if is_colour and labels is not None and labels.dtype.kind == "i" and labels.min() >= 1:
        # SVHN labels the digit 0 as 10.
        return samples._replace(y=labels % 10) if labels.max() == 10 else samples
    return samples


def _samples_first(x: NDArray[Any], count: int | None) -> NDArray[Any]:
    """MATLAB counts images along the last axis, and drops that axis where there is one image."""
    if x.ndim == 2:
        x = x.T if count not in (None, len(x)) else x
    elif x.ndim == 3 and count in (None, x.shape[-1]):
        x = x.transpose(2, 0, 1)[:, None]
    elif x.ndim == 3 and count == 1 != len(x):
        x = x.transpose(2, 0, 1)[None]
    elif x.ndim == 4 and count in (None, x.shape[-1]):
        x = x.transpose(3, 2, 0, 1)
    return np.ascontiguousarray(x)


def _real_arrays(file: IO[bytes], path: Path) -> list[str]:
    """The names of the real, dense arrays, each of which holds as many bytes as it declares."""
    size = os.fstat(file.fileno()).st_size
    header = file.read(_FILE_HEADER_BYTES)
    version = header[124:] if all(header[:4]) else b""  # a zero among the first four bytes marks version 4
    if version not in (b"\x00\x01IM", b"\x01\x00MI"):
        found = "version 7.3 (HDF5)" if version == b"\x00\x02IM" else "no MATLAB header"
        raise FormatError(f"{path}: found {found}, expected version 5 to 7; in MATLAB, save with '-v7'")
    order = "<" if version.endswith(b"IM") else ">"
    usable: dict[str, bool] = {}
    unpacked_bytes = 0
    for _ in range(MAX_MAT_VARIABLES + 1):
        start = file.tell()
        if start == size:
            return [name for name, is_usable in usable.items() if is_usable]
        kind, length = struct.unpack(order + "II", file.read(8))
        if start + 8 + length > size:
            raise FormatError(f"{path}: truncated: a variable of {length:,} bytes does not fit in the file")
        if kind == _COMPRESSED:
            head, total = _inflate(file, length, unpacked_bytes, path)
        else:
            file.seek(start)
            head, total = file.read(min(8 + length, _VARIABLE_HEADER_BYTES)), 8 + length
        unpacked_bytes += total
        name, is_usable = _check_variable(head, total, order)
        if name and name in usable:
            raise FormatError(f"{path}: two variables are named {name!r}")
        usable[name] = is_usable and bool(name)
        file.seek(start + 8 + length)
    raise FormatError(f"{path}: holds more than the limit of {MAX_MAT_VARIABLES} variables")


def _inflate(file: IO[bytes], length: int, before: int, path: Path) -> tuple[bytes, int]:
    """The first bytes of a compressed variable, and its whole length."""
    inflater = zlib.decompressobj()
    end, head, total = file.tell() + length, b"", 0
    while not inflater.eof:
        packed = inflater.unconsumed_tail or file.read(min(1 << 16, end - file.tell()))
        piece = inflater.decompress(packed, PIECE_BYTES)
        if not packed and not piece:
            break
        head += piece[: _VARIABLE_HEADER_BYTES - len(head)]
        total += len(piece)
        check_expansion(str(path), file.tell(), before + total)
    return head, total


def _check_variable(head: bytes, total: int, order: str) -> tuple[str, bool]:
    """A variable's name, and whether it is a real, dense array."""
    stream = io.BytesIO(head)

    def tag() -> tuple[int, int]:
        (word,) = struct.unpack(order + "I", stream.read(4))
        if word >> 16:  # up to four bytes of data share their tag's eight
            return word & 0xFFFF, word >> 16
        return word, struct.unpack(order + "I", stream.read(4))[0]

    def field() -> bytes:
        length = tag()[1]
        (data,) = struct.unpack(f"{length}s", stream.read(length))
        stream.seek(-stream.tell() % 8, os.SEEK_CUR)
        return bytes(data)

    if tag() != (_MATRIX, total - 8):
        raise ValueError("a variable's tag does not match its contents")
    flags, _ = struct.unpack(order + "II", field())
    if flags & 0xFF == _OPAQUE_CLASS:
        return "", False
    shape = np.frombuffer(field(), order + "i4").tolist()
    name = field().decode("latin-1")
    if flags & 0xFF not in _NUMERIC_CLASSES or flags & _COMPLEX_FLAG:
        return name, False
    kind, length = tag()
    sound = kind in _VALUE_BYTES and len(shape) >= 2 and min(shape) >= 0 and stream.tell() + length <= total
    if not sound or length != math.prod(shape) * _VALUE_BYTES[kind]:
        raise ValueError(f"{name!r} of shape {tuple(shape)} declares {length:,} bytes of type {kind}")
    return name, True
