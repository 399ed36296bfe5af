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
_RANK_OR_PACKING = re.compile(r"[-._]idx\d?|\.gz$")
_VALUE_TYPE = re.compile(r"[-._](u?byte|short|int|float|double)$")
_LABEL_TABLE = re.compile(r"labels[-._]idx2[-._]int(\.gz)?$", re.IGNORECASE)


def read(path: Path) -> Samples:
    """Samples and labels, given the file of either: the other lies beside it under the matching name."""
    if "labels" in path.name.lower() and (images := _partner(path, "labels", "images")):
        return read_pair(images, path)
    if _LABEL_TABLE.search(path.name):
        raise FormatError(
            f"{path}: holds labels; expected a file beside it with 'images' for 'labels' in its name"
        )
    return read_pair(path, _partner(path, "images", "labels"))


def read_pair(images: Path, labels: Path | None) -> Samples:
    x = _read_array(images)
    if x.ndim == 1:
        raise FormatError(f"{images}: found one number a sample, as in a file of labels; expected images")
    return labelled(images, x[:, None] if x.ndim == 3 else x, _read_labels(labels) if labels else None)


def _read_labels(path: Path) -> NDArray[Any]:
    """QMNIST's labels are a table: the class, and then facts such as the writer. One-hot rows stay whole."""
    y = _read_array(path)
    return y[:, 0] if _LABEL_TABLE.search(path.name) and y.ndim == 2 and y.max() > 1 else y


def find(folder: Path, name: str) -> Path | None:
    """The file of this name, whatever its ending (`-idx3-ubyte.gz`, `.idx3-ubyte`, `-idx2-int`)."""
    if not folder.is_dir():
        return None
    matches = [entry for entry in folder.iterdir() if _stem(entry.name) == _stem(name) and entry.is_file()]
    return min(matches, key=lambda entry: (_typed_stem(entry.name) != _typed_stem(name), entry), default=None)


def _typed_stem(name: str) -> str:
    return _RANK_OR_PACKING.sub("", name.lower())


def _stem(name: str) -> str:
    return _VALUE_TYPE.sub("", _typed_stem(name))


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
