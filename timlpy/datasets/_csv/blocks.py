"""Turn a table's text into numbers, a block of lines at a time.

NumPy parses a block that is plain. Any other block is read row by row, which finds the cause of a fault.
"""

from __future__ import annotations

import itertools
import math
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy.errors import FormatError

from . import numbers
from .roles import Roles
from .structure import Structure
from .text import Row, Text, is_plain, split_rows

NO_CLASS = -1

_LARGEST = float(np.finfo(np.float32).max)
_MOST_EMPTY_COLUMNS = 64
_FIELD_TYPES = {"number": "f8", "label": "O", "no number": "O", "skip": "U1", "empty": "U1"}


class Block(NamedTuple):
    values: NDArray[np.float64]  # (rows, `Roles.numbers`); NaN where one is missing
    classes: NDArray[np.int64]  # where the label is text: indices into `Parser.names`, or NO_CLASS


class MarkInDoubt(Exception):
    """A number has turned up that does not suit the decimal mark assumed so far."""


class Parser:
    """One pass over a table. Without a `mark`, it assumes the delimiter's usual one while that fits."""

    def __init__(
        self, text: Text, structure: Structure, roles: Roles, allow_missing: bool, mark: str | None
    ) -> None:
        self.names: dict[str, int] = {}
        self.last_row: Row | None = None
        self._text, self._structure, self._allow_missing = text, structure, allow_missing
        self._mark_is_known = mark is not None
        self._mark = mark or numbers.usual_mark(structure.delimiter)
        self._other_mark = numbers.OTHER_MARK[self._mark]
        self._numbers = roles.numbers
        self._label = roles.label if roles.label_is_text else None
        self._least_width = max(self._numbers[-1], self._label or 0) + 1
        self._no_numbers = [column for column in roles.left_out if structure.kinds[column] != "times"]
        self._fields = ["skip"] * len(structure.kinds)
        for field, columns in ("number", self._numbers), ("no number", self._no_numbers):
            for column in columns:
                self._fields[column] = field
        if self._label is not None:
            self._fields[self._label] = "label"
        # Joined files repeat their header, and NumPy would take one that is made of numbers for a sample.
        header = structure.header
        is_numeric = header and all(numbers.is_number(header[column]) for column in self._numbers)
        self._header_numbers = (
            [numbers.parse(header[column], self._mark) for column in self._numbers]
            if header and is_numeric
            else None
        )

    def blocks(self) -> Iterator[Block]:
        text = self._text
        text.rewind(self._structure.first_line)
        while piece := text.piece():
            lines = piece.removesuffix("\n").split("\n")
            block = self._parse_plain(piece, lines)
            if block is None:
                yield self._parse_rows(text.lines(piece), text.line + len(lines))
            else:
                text.skip(piece, len(lines))
                last = [(text.line, lines[-1] or piece.rstrip().rpartition("\n")[2])]
                self.last_row = next(split_rows(last, self._structure.delimiter, text.label), self.last_row)
                yield block

    # A plain block

    def _parse_plain(self, piece: str, lines: list[str]) -> Block | None:
        delimiter, quoted = self._structure.delimiter, '"' in piece
        if (
            not is_plain(piece)
            or delimiter == self._mark
            or self._fields.count("number") < len(self._numbers)
        ):
            return None
        if quoted and (delimiter == " " or piece.count('"') % 2):
            return None
        fields = self._fields
        if delimiter != " " and not quoted:
            extra = lines[0].count(delimiter) + 1 - len(fields)
            fields = fields + ["empty"] * min(extra, _MOST_EMPTY_COLUMNS)
        runs = [(field, len(list(run))) for field, run in itertools.groupby(fields)]
        try:
            table = np.loadtxt(
                lines if self._mark == "." else self._with_points(piece).split("\n"),
                [(str(index), _FIELD_TYPES[field], (count,)) for index, (field, count) in enumerate(runs)],
                delimiter=None if delimiter == " " else delimiter,
                comments=None,
                quotechar='"' if quoted else None,
                ndmin=1,
            )
        except ValueError:
            return None
        if quoted and len(table) != len(lines):  # a cell of several lines
            return None
        parts: dict[str, list[NDArray[Any]]] = {field: [] for field in _FIELD_TYPES}
        for index, (field, _) in enumerate(runs):
            parts[field].append(table[str(index)])
        return self._checked(parts)

    def _checked(self, parts: dict[str, list[NDArray[Any]]]) -> Block | None:
        """The block, unless reading it row by row might give something else."""
        values = np.hstack(parts["number"])
        if not -_LARGEST <= values.min() <= values.max() <= _LARGEST:  # false for NaN too
            return None
        if self._header_numbers and (values == self._header_numbers).all(axis=1).any():
            return None
        if any((part != "").any() for part in parts["empty"]):
            return None
        if any(numbers.is_number(cell.strip()) for part in parts["no number"] for cell in set(part.flat)):
            return None
        cells = parts["label"][0][:, 0].tolist() if parts["label"] else []
        index = {cell: self._class(self._with_points(cell)) for cell in set(cells)}
        if NO_CLASS in index.values() or any('"' in cell for cell in index):
            return None
        return Block(values, np.fromiter(map(index.__getitem__, cells), np.int64, len(cells)))

    def _with_points(self, text: str) -> str:
        """Swaps commas and points where the comma is the decimal mark, so a second call undoes the first."""
        return text if self._mark == "." else text.replace(".", "\0").replace(",", ".").replace("\0", ",")

    # Row by row

    def _parse_rows(self, lines: Iterator[tuple[int, str]], last_line: int) -> Block:
        """The rows up to this line. The last may run on past it, in a quoted cell."""
        values, classes = [], []
        for row in data_rows(lines, self._structure, self._text.label):
            self.last_row = row
            if sample := self._sample(row):
                values.append(sample[0])
                classes.append(sample[1])
            if self._text.line >= last_line:
                break
        return Block(
            np.array(values, np.float64).reshape(-1, len(self._numbers)),
            np.array([] if self._label is None else classes, np.int64),
        )

    def _sample(self, row: Row) -> tuple[list[float], int] | None:
        """None for a last line that was cut short."""
        width = len(self._structure.kinds)
        if len(row.cells) > width:
            raise FormatError(
                f"{self._text.label}, line {row.line}: found {len(row.cells)} cells, expected {width}"
            )
        found, row = row, row._replace(cells=row.cells + [""] * (width - len(row.cells)))
        is_short = row.width < self._least_width
        if self._text.ends_in_mid_line and (is_short or numbers.is_stump(row.cells[self._numbers[-1]])):
            if self._allow_missing:
                return None
            raise cut_short(self._text.label, found)
        if is_short and self._allow_missing:  # nothing tells which of its cells is the absent one
            return [math.nan] * len(self._numbers), NO_CLASS
        for column in self._no_numbers:
            if numbers.is_number(row.cells[column].strip()):
                raise self._error(row, column, "no number, as its first rows have none; choose with columns=")
        values = self._values(row)
        label = NO_CLASS if self._label is None else self._class(row.cells[self._label])
        if self._label is not None and label == NO_CLASS and not self._allow_missing:
            raise self._error(row, self._label, "a label; pass missing='drop' to leave such rows out")
        return values, label

    def _values(self, row: Row) -> list[float]:
        joined = "\0".join([row.cells[column] for column in self._numbers])
        if self._other_mark not in joined and "_" not in joined:
            try:
                values = list(map(float, joined.replace(",", ".").split("\0")))
                if sum(map(abs, values)) <= _LARGEST:
                    return values
            except ValueError:
                pass
        return [self._value(row, column) for column in self._numbers]

    def _value(self, row: Row, column: int) -> float:
        cell = row.cells[column].strip()
        value = numbers.parse(cell, self._mark)
        if (
            (value is None or self._other_mark in cell)
            and not self._mark_is_known
            and numbers.is_number(cell)
        ):
            raise MarkInDoubt
        if value is not None and abs(value) <= _LARGEST:
            return value
        if numbers.is_missing(cell):
            if self._allow_missing:
                return math.nan
            raise self._error(row, column, "a finite number; pass missing='drop' or missing='interpolate'")
        if value is None and numbers.parse(cell, self._other_mark) is not None:
            raise self._error(
                row, column, f"a number with the decimal mark {self._mark!r}, as in the file's others"
            )
        raise self._error(row, column, "a finite number")

    def _class(self, cell: str) -> int:
        name = unicodedata.normalize("NFC", " ".join(cell.split()))
        return NO_CLASS if numbers.is_missing(name) else self.names.setdefault(name, len(self.names))

    def _error(self, row: Row, column: int, expected: str) -> FormatError:
        cell = row.cells[column].strip()
        found = repr(cell[:40]) if cell else "an empty cell"
        place = f"line {row.line}, {self._structure.describe(column)}"
        return FormatError(f"{self._text.label}, {place}: found {found}, expected {expected}")


def data_rows(lines: Iterator[tuple[int, str]], structure: Structure, source: str) -> Iterator[Row]:
    """Without the copies of the header that joined files have."""
    return (row for row in split_rows(lines, structure.delimiter, source) if row.cells != structure.header)


def cut_short(source: str, row: Row) -> FormatError:
    return FormatError(
        f"{source}, line {row.line}: the last line seems cut short, at {row.cells[-1][:40]!r}; "
        "pass missing='drop' to leave it out, or complete it and end it with a line break"
    )
