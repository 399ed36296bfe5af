"""Read a table's rows into samples and labels."""

from __future__ import annotations

import itertools
import operator
import sys
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy.errors import FormatError

from .._limits import FREE_CSV_EXPANSION_BYTES
from .._samples import LABEL_NAMES, Samples, unpacked, whole_as_integers
from . import numbers
from .layout import detect, name_of
from .text import Row, Text, split_rows

_ROW_NAMES = ("id", "index", "unnamed: 0", "file", "filename")
_MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null")
_CELLS_AT_A_TIME = 1 << 14
_LARGEST = float(np.finfo(np.float32).max)
_NAME_THE_LABEL = "add a header that names the label's column 'label'"


def read(path: Path, features: int | None) -> Samples:
    with unpacked(path, FREE_CSV_EXPANSION_BYTES) as (stream, _), closing(Text(stream, str(path))) as text:
        return _Table(text).read(features)


class _Table:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._layout = layout = detect(text)
        names = [name_of(cell) for cell in layout.header or ()]
        self._label = self._named_label(names)
        # pandas and R write the rows' names first, under an empty heading.
        unused = {
            column for column, name in enumerate(names) if name in _ROW_NAMES or (column, name) == (0, "")
        }
        kinds = {column: kind for column, kind in enumerate(layout.kinds) if column not in unused}
        textual = [column for column, kind in kinds.items() if kind == "text"]
        if self._label is None and len(textual) > 1:
            raise FormatError(
                f"{text.label}: is ambiguous: columns {textual[0] + 1} and {textual[1] + 1} both hold text; "
                + _NAME_THE_LABEL
            )
        if self._label is None and textual:
            self._label = textual[0]
        self._labels_are_names = False
        if self._label is not None and kinds[self._label] != "numbers":
            self._labels_are_names = True
            del kinds[self._label]
        self._columns = [column for column, kind in kinds.items() if kind in ("numbers", "mixed")]
        self._left_out = [column for column, kind in kinds.items() if kind in ("text", "blank")]

    def read(self, features: int | None) -> Samples:
        if all(column == self._label for column in self._columns):
            raise FormatError(f"{self._text.label}: found no column of numbers beside the labels")
        values, names = self._read_rows()
        header = self._layout.header
        if header and (headings := [header[column][:40] for column in self._left_out if header[column]]):
            warnings.warn(
                f"{self._text.label}: left out columns without numbers: {headings[:12]}", stacklevel=5
            )
        if self._labels_are_names:
            classes = sorted(set(names))
            _warn_of_lookalikes(classes, self._text.label)
            index = {name: position for position, name in enumerate(classes)}
            return Samples(values, np.array([index[name] for name in names], np.int64), classes)
        if self._label is not None:
            position = self._columns.index(self._label)
        elif values.shape[1] == features:
            return Samples(values, None)
        else:
            position = self._unnamed_label(values)
        return Samples(np.delete(values, position, axis=1), whole_as_integers(values[:, position].copy()))

    def _named_label(self, names: list[str]) -> int | None:
        for name in LABEL_NAMES:
            if names.count(name) > 1:
                raise FormatError(f"{self._text.label}: is ambiguous: two columns are named {name!r}")
            if name in names and not (name == "y" and "x" in names and len(names) > 2):  # not coordinates
                return names.index(name)
        return None

    def _unnamed_label(self, values: NDArray[Any]) -> int:
        """The first or the last column, if only one of them looks like class numbers."""
        ends = [position for position in {0, values.shape[1] - 1} if _like_classes(values[:, position])]
        if len(ends) == 1 and values.shape[1] > 1:
            return ends[0]
        found = (
            "both its first and its last column"
            if len(ends) == 2
            else "neither its first nor its last column"
        )
        raise FormatError(
            f"{self._text.label}: is ambiguous: no column is named as the label, and {found} could be class "
            f"numbers; {_NAME_THE_LABEL}"
        )

    def _rows(self) -> Iterator[Row]:
        """The data rows, each as wide as the table."""
        layout, width = self._layout, len(self._layout.kinds)
        for row in split_rows(self._text.lines(), layout.delimiter, self._text.label):
            if row.line < layout.first_line or row.cells == layout.header:  # joined files repeat their header
                continue
            if len(row.cells) > width:
                raise FormatError(
                    f"{self._text.label}, line {row.line}: found {len(row.cells)} cells, expected {width}"
                )
            row.cells.extend([""] * (width - len(row.cells)))
            for column in self._left_out:
                if numbers.is_number(row.cells[column].strip()):
                    raise self._error(row, column, "no number, as the column's first rows have none")
            yield row

    def _read_rows(self, mark: str | None = None) -> tuple[NDArray[np.float32], list[str]]:
        """Starts again once a decimal mark turns up: a file of whole numbers is spared the search for it."""
        values = bytearray()
        names: list[str] = []
        rows = self._rows()
        pick = operator.itemgetter(*self._columns, self._columns[0])  # a tuple even for one column
        while piece := list(itertools.islice(rows, max(1, _CELLS_AT_A_TIME // len(self._layout.kinds)))):
            text = "\n".join(";".join(pick(row.cells)[:-1]) for row in piece)
            if mark is None and ("." in text or "," in text):
                delimiter, label = self._layout.delimiter, self._text.label
                return self._read_rows(numbers.decimal_mark(self._rows(), self._columns, delimiter, label))
            block = _plain_numbers(text, mark)
            if block is None or block.shape != (len(piece), len(self._columns)):
                block = np.array([self._spelled_numbers(row, mark or ".") for row in piece])
            values += block.astype(np.float32).tobytes()
            if self._labels_are_names:
                names += map(self._class_name, piece)
        return np.frombuffer(values, np.float32).reshape(-1, len(self._columns)), names

    def _spelled_numbers(self, row: Row, mark: str) -> list[float]:
        values = []
        for column in self._columns:
            cell = row.cells[column].strip()
            value = numbers.parse(cell, mark)
            if value is None and numbers.parse(cell, "," if mark == "." else ".") is not None:
                raise self._error(
                    row, column, f"a number with the decimal mark {mark!r}, as in the file's others"
                )
            if value is None or abs(value) > _LARGEST:
                raise self._error(row, column, "a finite number")
            values.append(value)
        return values

    def _class_name(self, row: Row) -> str:
        assert self._label is not None
        name = " ".join(row.cells[self._label].split())
        if name.lower() in _MISSING:
            raise self._error(row, self._label, "a label")
        return sys.intern(unicodedata.normalize("NFC", name))

    def _error(self, row: Row, column: int, expected: str) -> FormatError:
        heading = f" ({self._layout.header[column][:40]!r})" if self._layout.header else ""
        cell = row.cells[column].strip()
        found = repr(cell[:40]) if cell else "an empty cell"
        place = f"line {row.line}, column {column + 1}{heading}"
        return FormatError(f"{self._text.label}, {place}: found {found}, expected {expected}")


def _warn_of_lookalikes(classes: list[str], label: str) -> None:
    """They are not merged: in a set of letters, "a" and "A" are two classes."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name[:40])
    if alike := [names[:4] for names in spellings.values() if len(names) > 1]:
        warnings.warn(
            f"{label}: these labels look alike, but are different classes: {alike[:4]}", stacklevel=6
        )


def _plain_numbers(text: str, mark: str | None) -> NDArray[np.float64] | None:
    """The quick way, for finite numbers without grouping."""
    if not text.strip() or (mark == "," and "." in text):
        return None
    with suppress(ValueError):
        lines = (text.replace(",", ".") if mark == "," else text).split("\n")
        block = np.loadtxt(lines, delimiter=";", comments=None, ndmin=2)
        if np.abs(block).max() <= _LARGEST:  # false for NaN too
            return block
    return None


def _like_classes(column: NDArray[Any]) -> bool:
    """Whole numbers, not all the same, that fill a good part of the range from zero to their largest."""
    seen = np.unique(column)
    if len(seen) < 2 or seen[0] < -1 or np.any(seen != np.rint(seen)):
        return False
    if len(seen) == len(column) > 10:  # the rows' numbers
        return False
    return bool(seen[-1] < max(10, 1.5 * len(seen)))
