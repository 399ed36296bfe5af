"""`read`: tell a data file's format from its first bytes, and hand it to that format's reader."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from timlpy._support.archives import Archive, ArrayReader, damage_reported
from timlpy.errors import FormatError

from . import _csv, _idx, _mat
from ._classes import with_classes
from ._samples import GZIP_MAGIC, Samples, find_pair, has_test_part, labelled, unpacked


class Contents(tuple[NDArray[Any], NDArray[Any] | None]):
    """The pair `(x, y)`, with the names that the file gave."""

    columns: list[str] | None = None
    classes: list[str] | None = None


def read(
    path: str | os.PathLike[str],
    *,
    label: str | int | None = "auto",
    columns: Iterable[str | int] | None = None,
    missing: str = "error",
    header: bool | Literal["auto"] = "auto",
    delimiter: str | None = None,
    classes: Iterable[str | int] | None = None,
) -> Contents:
    """Read samples `x` and labels `y` from an IDX, `.npz`, `.mat` or CSV file.

    Images from IDX and `.mat` files come as (n, channel, row, col), CSV rows as float32 (n, features), and
    NumPy arrays as they were saved. Class labels are int64; names become their rank in sorted order, and
    `y` carries them, so that a network matches them to its own classes.
    `y` is None where a file comes without labels. A damaged or ambiguous file raises `FormatError`.

    The result is the tuple `(x, y)`. Its `.columns` are a CSV header's names for the columns of `x`, and its
    `.classes` the names that `y` indexes; each is None where the file has none.

    Args:
        label: The label's column in a CSV file, by name or by number from 0. None reads no labels.
        columns: The columns of `x`, in this order. By default, all other columns of numbers.
        missing: What an empty or NaN cell means: an "error", a row to "drop", or a value to "interpolate"
            between the rows around it. A row without its label is dropped in both cases.
        header: Whether a CSV file has a row that names its columns.
        delimiter: The character between its cells. By default a comma, semicolon, tab, bar or spaces.
        classes: The names that `y` must index, in this order. Any other label is an error.
    """
    request = _csv.checked(label, columns, missing, header, delimiter, classes)
    samples = read_samples(Path(path).expanduser(), request)
    contents = Contents(samples[:2])
    contents.columns, contents.classes = samples.columns, samples.classes
    return contents


def read_samples(path: Path, request: _csv.Request, part: str = "train") -> Samples:
    """`part` picks from a file with training and test arrays."""
    samples = _read_arrays(path, part)
    if samples is None:
        samples = _csv.read(path, request)
    elif request.is_for_a_table:
        raise ValueError(
            f"{path}: holds arrays, but label=, columns=, missing=, header= and delimiter= are for a CSV file"
        )
    elif request.label is None:
        return Samples(samples.x, None)
    return samples if request.classes is None else with_classes(samples, request.classes, path)


def _read_arrays(path: Path, part: str) -> Samples | None:
    """None for a file in none of the binary formats."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, expected a data file; ImageFolder reads folders")
    if path.exists() and not path.is_file():
        raise FormatError(f"{path}: is a pipe or a device, expected a regular file")
    with open(path, "rb") as file:
        head = file.read(8)
    if head.startswith(GZIP_MAGIC):
        with damage_reported(str(path)), gzip.open(path) as inner:
            head = inner.read(8)
    if head.startswith(b"PK\x03\x04") or path.suffix.lower() == ".npz":
        return _read_npz(path, part)
    if head.startswith(b"\x93NUMPY"):
        with unpacked(path) as (stream, size):
            return labelled(path, ArrayReader(stream, size, str(path), text=False).read_all(), None)
    if path.suffix.lower() == ".mat" or head.startswith(b"MATLAB 5"):
        return _mat.read(path, part)
    if head.startswith(b"\0\0"):
        return _idx.read(path)
    return None


def _read_npz(path: Path, part: str) -> Samples:
    with open(path, "rb") as file:
        archive = Archive(file, str(path))
        keys = [name.removesuffix(".npy") for name in archive.sizes if name.endswith(".npy")]
        if not keys:
            raise FormatError(
                f"{path}: is a zip archive with no NumPy array in it; unpack it, or save a spreadsheet as CSV"
            )
        x_key, y_key = find_pair(path, keys, part)
        y = None
        if y_key is not None:
            with archive.array(f"{y_key}.npy", text=True) as array:
                y = array.read_all()
        with archive.array(f"{x_key}.npy") as array:
            return labelled(path, array.read_all(), y)._replace(has_test_part=has_test_part(keys, x_key))
