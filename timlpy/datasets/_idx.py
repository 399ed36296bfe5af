"""IDX, the format of MNIST and its relatives: one array a file."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.archives import MAX_ARRAY_RANK, read_values
from timlpy.errors import FormatError

from ._samples import Samples, labelled, unpacked

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(path: Path) -> Samples:
    """Samples and labels, given the file of either: the other lies beside it under the matching name."""
    if "labels" in path.name.lower() and (images := _partner(path, "labels", "images")):
        return read_pair(images, path)
    return read_pair(path, _partner(path, "images", "labels"))


def read_pair(images: Path, labels: Path | None) -> Samples:
    x = _read_array(images)
    if x.ndim == 1:
        raise FormatError(f"{images}: found one number a sample, as in a file of labels; expected images")
    return labelled(images, x[:, None] if x.ndim == 3 else x, _read_array(labels) if labels else None)


def find(folder: Path, name: str) -> Path | None:
    """The file of this name, however it was unpacked or renamed (`-idx3-ubyte.gz`, `.idx3-ubyte`)."""
    if not folder.is_dir():
        return None
    matches = [entry for entry in folder.iterdir() if _essence(entry.name) == _essence(name)]
    return min((entry for entry in matches if entry.is_file()), default=None)


def _essence(name: str) -> str:
    return re.sub(r"[-._]idx\d?|\.gz$", "", name.lower())


def _partner(path: Path, role: str, other_role: str) -> Path | None:
    before, found, after = path.name.lower().rpartition(role)
    return find(path.parent, before + other_role + after) if found else None


def _read_array(path: Path) -> NDArray[Any]:
    with unpacked(path) as (stream, size):
        magic = stream.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in _TYPES or not 1 <= magic[3] <= MAX_ARRAY_RANK:
            raise FormatError(f"{path}: starts with {magic!r}, which is not an IDX header")
        dtype = np.dtype(_TYPES[magic[2]])
        shape = tuple(read_values(stream, ">u4", magic[3], str(path)).tolist())
        found, expected = size - stream.tell(), math.prod(shape) * dtype.itemsize
        if expected == 0:
            raise FormatError(f"{path}: its shape {shape} holds no data")
        if found != expected:
            raise FormatError(f"{path}: found {found:,} bytes of data, expected {expected:,} for {shape}")
        values = read_values(stream, dtype, math.prod(shape), str(path))
    return values.astype(dtype.newbyteorder("="), copy=False).reshape(shape)
