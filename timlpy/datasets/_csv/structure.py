"""Work out from a file's first lines what separates its cells, where its data starts, and what that holds."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from contextlib import suppress
from typing import Literal, NamedTuple

from timlpy.errors import FormatError

from .._limits import MAX_CSV_PREAMBLE_LINES
from . import header as headers
from .clocks import is_clock
from .numbers import is_missing, is_number
from .request import Request
from .text import Row, Text, split_rows

_DELIMITERS = "\t;,| "
_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 4
_CELLS_TO_JUDGE_A_ROW = 32
_TIME = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d\d|\d\d?[- ][^\W\d]{3,9}\.?[- ]\d\d|.{0,24}\d:\d\d:\d\d|\d\d?:\d\d"
)

Kind = Literal["numbers", "text", "times", "clock", "mixed", "blank"]


class Structure(NamedTuple):
    delimiter: str
    header: list[str] | None
    first_line: int
    kinds: list[Kind]  # of each column; a "clock" is times as numbers
    rows: list[Row]  # the first samples

    def holds_times(self, column: int) -> bool:
        return self.kinds[column] in ("times", "clock")

    def describe(self, column: int) -> str:
        """A column in a message, counted from 1 as lines are."""
        return f"column {column + 1}" + (f" ({self.header[column][:40]!r})" if self.header else "")


def detect(text: Text, request: Request) -> Structure:
    lines = _first_lines(text)
    shares = {each: _share_of_numbers(lines, each) for each in request.delimiter or _DELIMITERS}
    delimiter = max(shares, key=shares.__getitem__)
    narrowest = 2
    if not shares[delimiter]:
        unlabelled = request.label is None or request.features is not None
        if not (unlabelled and any(is_number(line.strip()) for _, line in lines)):
            raise FormatError(
                f"{text.label}: found no row of numbers in its first {len(lines)} lines, expected a table "
                "of a label and at least one number a row; for one column of numbers, pass label=None, and "
                "for another mark between cells, delimiter="
            )
        narrowest = 1
    rows = [row.stripped() for row in split_rows(lines, delimiter, text.label)]
    may_have_header = request.header is not False
    patterns = [
        () if may_have_header and headers.counts_columns(rows, index) else tuple(map(is_number, row.cells))
        for index, row in enumerate(rows)
    ]
    counts = Counter(pattern for pattern in patterns if any(pattern) and len(pattern) >= narrowest)
    if not counts:
        raise FormatError(f"{text.label}: found a header, but no row of numbers below it")
    numeric = max(counts, key=lambda pattern: (counts[pattern], sum(pattern)))
    header, start = _header_and_start(rows, patterns, numeric, delimiter, request, text.label)
    if may_have_header and not header:
        header = headers.in_comment(lines[: rows[start].line - 1], delimiter, len(numeric), request)
    if not header and request.header is True:
        header, start = rows[start], start + 1
        if start == len(rows):
            raise FormatError(f"{text.label}: found a header, but no row of numbers below it")
    if not header and request.header == "auto" and headers.may_count_columns(rows[start], rows[start + 1 :]):
        raise FormatError(
            f"{text.label}: is ambiguous: line {rows[start].line} counts the columns, as the header that "
            "pandas writes does, but could be a sample; pass header=True or header=False"
        )
    names = header.cells if header else None
    data = [row for row in rows[start:] if row.cells != names]
    return Structure(delimiter, names, rows[start].line, _kinds(names, data, numeric), data)


def _kinds(header: list[str] | None, rows: list[Row], numeric: tuple[bool, ...]) -> list[Kind]:
    kinds: list[Kind] = []
    for column, heading in enumerate(header or [""] * len(numeric)):
        cells = [row.cells[column] for row in rows if column < len(row.cells)]
        kind = "numbers" if numeric[column : column + 1] == (True,) else _kind(cells)
        kinds.append("clock" if kind == "numbers" and is_clock(heading, cells) else kind)
    return kinds


def _header_and_start(
    rows: list[Row],
    patterns: list[tuple[bool, ...]],
    numeric: tuple[bool, ...],
    delimiter: str,
    request: Request,
    label: str,
) -> tuple[Row | None, int]:
    """The header, and the index of the first sample. `numeric` tells which cells of most rows are numbers."""
    typical = patterns.index(numeric)
    gaps = {index for index in range(typical) if _is_gap(rows[index], numeric, rows[typical:])}
    above = [row for index, row in enumerate(rows[:typical]) if index not in gaps]
    header = None
    if request.header is not False:
        header = headers.among(above, len(numeric), request, label)
        if not header and len(rows[0].cells) == len(numeric) and headers.counts_columns(rows, 0):
            header = rows[0]
    if header and delimiter == " " and len(header.cells) != len(numeric):
        header = None  # the words of a title

    # A row of some numbers is damaged data, to be reported, and must not pass for a title.
    after = rows.index(header) + 1 if header else 0
    enough = 1 if header else sum(numeric) / 2
    start = next(i for i in range(after, typical + 1) if i in gaps or sum(patterns[i]) >= enough)
    if request.header is False:
        return None, start
    first, below = rows[start], rows[start + 1 :]
    # A row of text above such a header holds the names of groups, and has gaps or repeats.
    has_names = header is not None and len(set(header.cells) - {""}) >= len(header.cells) - 1
    if below and not has_names and headers.is_header_of_numbers(first, below, request):
        return first, start + 1
    return header, start


def _is_gap(row: Row, numeric: tuple[bool, ...], samples: list[Row]) -> bool:
    """Whether a row without numbers is a reading that was dropped, and not a title or a header."""
    readings = [cell for cell, is_reading in zip(row.cells, numeric, strict=False) if is_reading]
    if row.width < len(numeric) or not all(map(is_missing, readings)):
        return False
    return any(readings) or any(
        cell and (_TIME.match(cell) or any(other.cells[column : column + 1] == [cell] for other in samples))
        for column, cell in enumerate(row.cells[:_CELLS_TO_JUDGE_A_ROW])
    )


def _kind(column: list[str]) -> Kind:
    """Of a column that is not numbers in most rows."""
    cells = [cell for cell in column if not is_missing(cell)]
    if not cells:
        return "blank"
    if 2 * sum(bool(_TIME.match(cell)) for cell in cells) > len(cells):
        return "times"
    numbers = sum(map(is_number, cells))
    return "numbers" if numbers == len(cells) else "mixed" if numbers else "text"


def _first_lines(text: Text) -> list[tuple[int, str]]:
    lines, characters = [], 0
    text.rewind()
    for number, line in itertools.islice(text.lines(), MAX_CSV_PREAMBLE_LINES):
        lines.append((number, line))
        characters += min(len(line), _SAMPLE_CHARACTERS // _SAMPLE_LINES)
        if characters >= _SAMPLE_CHARACTERS:
            break
    return lines


def _share_of_numbers(lines: list[tuple[int, str]], delimiter: str) -> float:
    share = 0.0
    separator = re.compile(r"\S\s+\S" if delimiter == " " else re.escape(delimiter))
    if not any(separator.search(line, 0, 2000) for _, line in lines):
        return share
    with suppress(FormatError):
        for row in split_rows(((number, line[:2000]) for number, line in lines), delimiter, ""):
            cells = [cell for cell in map(str.strip, row.cells) if cell][:_CELLS_TO_JUDGE_A_ROW]
            if len(cells) > 1:
                share += sum(map(is_number, cells)) / len(cells)
    return share
