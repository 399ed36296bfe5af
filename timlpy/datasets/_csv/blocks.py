"""Turn a table's text into numbers, a block of lines at a time.

NumPy parses a file or a block that is plain. Others are read row by row, which finds the cause of a fault.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator

import numpy as np

from timlpy.errors import FormatError

from . import numbers
from .plain import LARGEST, NO_CLASS, Block, PlainParser
from .roles import Roles
from .structure import Structure
from .text import Row, Text, is_plain, split_rows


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
        self._no_numbers = [column for column in roles.left_out if not structure.holds_times(column)]
        self._plain = PlainParser(structure, roles, self._mark, self._class)

    def blocks(self) -> Iterator[Block]:
        """The first and the last are float64."""
        if blocks := self._parse_file():
            yield from blocks
            return
        text = self._text
        text.rewind(self._structure.first_line)
        while piece := text.piece():
            count = _count_lines(piece)
            if is_plain(piece) and (block := self._plain.piece(piece, count)):
                self._passed(piece, text.line + count)
                yield block
            else:
                yield self._parse_rows(text.lines(piece), text.line + count)

    def _parse_file(self) -> list[Block] | None:
        """All at once, where the file is long and plain throughout."""
        text, start = self._text, self._structure.first_line
        if text.path is None:
            return None
        text.rewind(start)
        first, last, lines = "", "", 0
        while piece := text.piece():
            if not is_plain(piece) or '"' in piece:
                return None
            first, last = (first, piece) if first else (piece, "")
            lines += int(np.count_nonzero(np.frombuffer(piece.encode(), np.uint8) == ord("\n")))
        head, tail = (self._plain.piece(end, _count_lines(end)) if last else None for end in (first, last))
        if not (head and tail and (whole := self._plain.file(text.path, text.encoding, start, first))):
            return None
        self._passed(last, text.line + lines + (not last.endswith("\n")))
        middle = slice(len(head.values), -len(tail.values))
        return [head, Block(whole.values[middle], whole.classes[middle]), tail]

    def _passed(self, piece: str, line: int) -> None:
        """Note that NumPy has read up to the end of this piece, which is that line."""
        self._text.move_past(piece, line)
        rows = piece.rstrip("\n")
        blank_lines = max(len(piece) - len(rows) - 1, 0)
        last = [(line - blank_lines, rows.rpartition("\n")[2])]
        self.last_row = next(split_rows(last, self._structure.delimiter, self._text.label), self.last_row)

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
        if is_short and row.width == 1 and not numbers.is_number(row.cells[0].strip()):
            raise FormatError(
                f"{self._text.label}, line {row.line}: found only {row.cells[0][:40]!r}, expected {width} "
                "cells; pass missing='drop' to leave such rows out"
            )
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
                if sum(map(abs, values)) <= LARGEST:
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
        if value is not None and abs(value) <= LARGEST:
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


def _count_lines(piece: str) -> int:
    return piece.count("\n") + (not piece.endswith("\n"))


def data_rows(lines: Iterator[tuple[int, str]], structure: Structure, source: str) -> Iterator[Row]:
    """Without the copies of the header that joined files have."""
    return (row for row in split_rows(lines, structure.delimiter, source) if row.cells != structure.header)


def cut_short(source: str, row: Row) -> FormatError:
    return FormatError(
        f"{source}, line {row.line}: the last line seems cut short, at {row.cells[-1][:40]!r}; "
        "pass missing='drop' to leave it out, or complete it and end it with a line break"
    )
