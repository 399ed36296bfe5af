"""Let NumPy parse plain text. It gives up wherever reading row by row might find something else."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import numbers
from .roles import Roles
from .structure import Structure

NO_CLASS = -1
LARGEST = float(np.finfo(np.float32).max)

_MOST_EMPTY_COLUMNS = 64
_CACHED_CELLS = 1 << 12
_FIELD_TYPES = {"label": "i4", "no number": "i1", "empty": "i1", "skip": "U1"}


class Block(NamedTuple):
    values: NDArray[Any]  # (rows, `Roles.numbers`); NaN where one is missing
    classes: NDArray[Any]  # where the label is text: an index for each row, or NO_CLASS


class PlainParser:
    def __init__(self, structure: Structure, roles: Roles, mark: str, class_of: Callable[[str], int]) -> None:
        self._delimiter, self._mark, self._class_of = structure.delimiter, mark, class_of
        self._fields = ["skip"] * len(structure.kinds)
        for column in roles.left_out:
            self._fields[column] = "skip" if structure.holds_times(column) else "no number"
        if roles.label is not None:
            self._fields[roles.label] = "label"
        for column in roles.numbers:
            self._fields[column] = "number"
        self._can_parse = self._delimiter != mark and roles.label_is_text == ("label" in self._fields)
        converters = {"label": self._label, "no number": self._no_number, "empty": {"": 0}.__getitem__}
        self._converters = {key: functools.lru_cache(_CACHED_CELLS)(call) for key, call in converters.items()}
        # Joined files repeat their header, and NumPy would take one that is made of numbers for a sample.
        header = structure.header
        self._header = [numbers.parse(header[column], mark) for column in roles.numbers] if header else [None]

    def piece(self, piece: str, count: int) -> Block | None:
        """`count` whole lines, as float64."""
        quoted = '"' in piece
        if quoted and (self._delimiter == " " or piece.count('"') % 2):
            return None
        lines = self._with_points(piece).split("\n")
        block = self._parse(lines, lines[0], "f8", encoding=None, quotechar='"' if quoted else None)
        return None if block and quoted and len(block.values) != count else block  # a cell of several lines

    def file(self, path: str, encoding: str, first_line: int, first_piece: str) -> Block | None:
        """A file without quotes, as float32. NumPy is faster where it reads the lines itself."""
        if self._mark != ".":
            return None
        return self._parse(
            path, first_piece.partition("\n")[0], "f4", encoding=encoding, skiprows=first_line - 1
        )

    def _parse(
        self, source: str | list[str], first_row: str, number_type: str, **options: Any
    ) -> Block | None:
        if not self._can_parse:
            return None
        fields, types = self._fields, _FIELD_TYPES | {"number": number_type}
        if self._delimiter != " " and '"' not in first_row:
            extra = first_row.count(self._delimiter) + 1 - len(fields)
            fields = fields + ["empty"] * min(extra, _MOST_EMPTY_COLUMNS)
        runs = [(field, len(list(run))) for field, run in itertools.groupby(fields)]
        converters: dict[Any, Any] = {
            at: self._converters[field] for at, field in enumerate(fields) if field in self._converters
        }
        try:
            table = np.loadtxt(
                source,
                [(str(index), types[field], (size,)) for index, (field, size) in enumerate(runs)],
                delimiter=None if self._delimiter == " " else self._delimiter,
                comments=None,
                converters=converters or None,
                ndmin=1,
                **options,
            )
        except ValueError:  # which also stands for a converter's error
            return None
        parts = [table[str(index)] for index, (field, _) in enumerate(runs) if field == "number"]
        labels = [table[str(index)][:, 0] for index, (field, _) in enumerate(runs) if field == "label"]
        values = np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)
        if not -LARGEST <= values.min() <= values.max() <= LARGEST:  # false for NaN too
            return None
        if None not in self._header and (values == np.array(self._header, number_type)).all(axis=1).any():
            return None
        return Block(values, labels[0] if labels else np.empty(0, np.int32))

    def _label(self, cell: str) -> int:
        if '"' in cell or (index := self._class_of(self._with_points(cell))) == NO_CLASS:
            raise ValueError(cell)
        return index

    def _no_number(self, cell: str) -> int:
        if '"' in cell or numbers.is_number(self._with_points(cell).strip()):
            raise ValueError(cell)
        return 0

    def _with_points(self, text: str) -> str:
        """Swaps commas and points where the comma is the decimal mark, so a second call undoes the first."""
        return text if self._mark == "." else text.replace(".", "\0").replace(",", ".").replace("\0", ",")
