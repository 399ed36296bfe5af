"""What every reader returns, and the steps that they share."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from timlpy._support.archives import FREE_EXPANSION_BYTES, PIECE_BYTES, check_expansion, damage_reported
from timlpy._support.labels import named_labels
from timlpy.errors import FormatError

GZIP_MAGIC = b"\x1f\x8b"

# What people call the two arrays, most telling first.
SAMPLE_NAMES = ("x", "images", "data", "features", "inputs", "input", "samples", "arr_0")
LABEL_NAMES = ("label", "labels", "class", "target", "targets", "category", "species", "y", "arr_1")


class Samples(NamedTuple):
    """`y` is None without labels. Where the labels were names, it indexes `classes`."""

    x: NDArray[Any]
    y: NDArray[Any] | None
    classes: list[str] | None = None
    columns: list[str] | None = None  # a table's headings: those of `x`, and that of `y`
    label: str | None = None
    has_test_part: bool = False  # whether the file also holds labelled test samples
    window: int | None = None  # the rows in each sample, where the command line has cut them


def labelled(path: Path, x: NDArray[Any], y: NDArray[Any] | None) -> Samples:
    """Check that the arrays belong together, and make class labels a flat int64 array."""
    if x.ndim == 0 or x.size == 0:
        raise FormatError(f"{path}: found samples of shape {x.shape}, expected at least one sample")
    if y is None:
        return Samples(x, None)
    if y.shape[:1] != x.shape[:1]:
        raise FormatError(f"{path}: found {len(x)} samples, but labels of shape {y.shape}")
    if y.dtype.kind == "f":
        return Samples(x, y)
    if y.shape[1:] == (1,):
        y = y[:, 0]
    if y.dtype.kind not in "US":
        return Samples(x, y.astype(np.int64))
    names, indices = np.unique(y, return_inverse=True)
    with damage_reported(str(path), SystemError):
        classes = [os.fsdecode(name) for name in names.tolist()]
    return Samples(x, named_labels(indices.reshape(y.shape).astype(np.int64), classes), classes)


def whole_as_integers(y: NDArray[Any]) -> NDArray[Any]:
    """For formats that store every number as a float: whole numbers are class labels."""
    if y.dtype.kind == "f" and np.all(np.abs(y) <= 1 << 24) and np.all(y == np.rint(y)):
        return y.astype(np.int64)
    return y


def find_pair(path: Path, keys: Sequence[str], part: str) -> tuple[str, str | None]:
    """The keys of the samples and the labels. Of a file with both parts, `part` ("train" or "test")."""
    for prefix in ("", "train", "test") if part == "train" else ("test", "", "train"):
        x_key, y_key = _first(keys, SAMPLE_NAMES, prefix), _first(keys, LABEL_NAMES, prefix)
        # Test samples often come without their labels.
        if x_key is not None and (y_key is not None or len(keys) == 1 or prefix == part == "test"):
            return x_key, y_key
    if len(keys) == 1:
        return keys[0], None
    raise FormatError(f"{path}: found the arrays {list(keys[:12])}, expected samples 'x' and labels 'y'")


def has_test_part(keys: Sequence[str], x_key: str) -> bool:
    """Whether there are labelled test samples other than the array `x_key`."""
    return _first(keys, SAMPLE_NAMES, "test") not in (None, x_key) and bool(_first(keys, LABEL_NAMES, "test"))


def _first(keys: Sequence[str], names: Sequence[str], prefix: str) -> str | None:
    forms = (f"{{}}_{prefix}", f"{prefix}_{{}}") if prefix else ("{}",)
    wanted = [form.format(name) for form in forms for name in names]
    return next((key for name in wanted for key in keys if key.lower() == name), None)


@contextmanager
def unpacked(path: Path, free: int = FREE_EXPANSION_BYTES) -> Iterator[tuple[IO[bytes], int]]:
    """A seekable stream of a plain or gzipped file, and its length.

    A gzipped file is first read through and thrown away, so that a bomb or a cut costs no memory.
    """
    with open(path, "rb") as file:
        if not file.peek(2).startswith(GZIP_MAGIC):
            yield file, os.fstat(file.fileno()).st_size
            return
        with gzip.GzipFile(fileobj=file) as stream:
            size = 0
            with damage_reported(str(path)):
                while piece := stream.read(PIECE_BYTES):
                    size += len(piece)
                    check_expansion(str(path), file.tell(), size, free)
            stream.seek(0)
            yield cast(IO[bytes], stream), size
