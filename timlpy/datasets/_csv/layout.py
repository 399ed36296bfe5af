"""Work out from a file's first lines what separates its cells, and where its header and its data are."""

from __future__ import annotations

import itertools
from collections import Counter
from contextlib import suppress
from typing import Literal, NamedTuple

from timlpy.errors import FormatError

from .._limits import MAX_CSV_PREAMBLE_LINES
from .._samples import LABEL_NAMES
from .numbers import is_number
from .text import Row, Text, comment_text, split_rows

_DELIMITERS = "\t;,| "
_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 4
_CELLS_TO_JUDGE_A_ROW = 32

Kind = Literal["numbers", "text", "mixed", "blank"]


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    first_line: int
    kinds: list[Kind]  # of each column


def name_of(cell: str) -> str:
    return cell.strip().strip("'").lower()


def detect(text: Text) -> Layout:
    lines = _first_lines(text)
    delimiter = max(_DELIMITERS, key=lambda delimiter: _share_of_numbers(lines, delimiter))
    if not _share_of_numbers(lines, delimiter):
        raise FormatError(
            f"{text.label}: found no row of numbers in its first {len(lines)} lines, "
            "expected a table of a label and at least one number a row"
        )
    rows = [
        Row(line, [cell.strip() for cell in cells])
        for line, cells in split_rows(lines, delimiter, text.label)
    ]
    patterns = [() if _names_columns(rows, index) else _pattern(row) for index, row in enumerate(rows)]
    counts = Counter(pattern for pattern in patterns if any(pattern) and len(pattern) > 1)
    if not counts:
        raise FormatError(f"{text.label}: found a header, but no row of numbers below it")
    numeric = max(counts, key=lambda pattern: (counts[pattern], sum(pattern)))
    typical = patterns.index(numeric)
    header = _header(rows[:typical], len(numeric), text.label)
    if header and delimiter == " " and len(header.cells) != len(numeric):
        header = None  # the words of a title

    # A row of some numbers is damaged data, to be reported, and must not pass for a title.
    start = rows.index(header) + 1 if header else 0
    enough = 1 if header else sum(numeric) / 2
    start = next(index for index in range(start, typical + 1) if sum(patterns[index]) >= enough)
    header = header or _commented_header(lines, rows[start].line, delimiter, len(numeric))
    data = [row.cells for row in rows[start:] if not header or row.cells != header.cells]
    kinds: list[Kind] = [
        "numbers" if numeric[column : column + 1] == (True,) else _kind(data, column)
        for column in range(len(header.cells) if header else len(numeric))
    ]
    return Layout(delimiter, header.cells if header else None, rows[start].line, kinds)


def _kind(data: list[list[str]], column: int) -> Kind:
    """Of a column that is not numbers in most rows."""
    cells = [row[column] for row in data if column < len(row) and row[column]]
    return "mixed" if any(map(is_number, cells)) else "text" if cells else "blank"


def _first_lines(text: Text) -> list[tuple[int, str]]:
    lines, characters = [], 0
    for number, line in itertools.islice(text.lines(), MAX_CSV_PREAMBLE_LINES):
        lines.append((number, line))
        characters += min(len(line), _SAMPLE_CHARACTERS // _SAMPLE_LINES)
        if characters >= _SAMPLE_CHARACTERS:
            break
    return lines


def _share_of_numbers(lines: list[tuple[int, str]], delimiter: str) -> float:
    share = 0.0
    with suppress(FormatError):
        for row in split_rows(((number, line[:2000]) for number, line in lines), delimiter, ""):
            cells = [cell for cell in map(str.strip, row.cells) if cell][:_CELLS_TO_JUDGE_A_ROW]
            if len(cells) > 1:
                share += sum(map(is_number, cells)) / len(cells)
    return share


def _pattern(row: Row) -> tuple[bool, ...]:
    return tuple(map(is_number, row.cells))


def _has_label_name(row: Row) -> bool:
    return any(name_of(cell) in LABEL_NAMES for cell in row.cells)


def _names_columns(rows: list[Row], index: int) -> bool:
    """Whether a row is a header that numbers its columns, as pandas does by default: `label,0,1,2`."""
    cells = rows[index].cells
    numbers = [cell for cell in cells if cell.isdecimal()]
    origin = 1 if numbers[:1] == ["1"] else 0
    if len(numbers) < 2 or any(cell != str(number) for number, cell in enumerate(numbers, origin)):
        return False
    # A data row may count too, and its class may be called "y".
    if any(name_of(cell) in LABEL_NAMES and len(cell) > 1 for cell in cells):
        return True
    return index == 0 and origin == 0 and len(numbers) >= 8 and len(rows) > 1 and rows[1].cells != cells


def _header(above: list[Row], width: int, label: str) -> Row | None:
    """Of the rows above the data, the last that names a label column, or else the last of only text."""
    named = [row for row in above if len(row.cells) > 1 and _has_label_name(row)]
    plain = [row for row in above if not any(_pattern(row))]
    fitting = [row for row in (*reversed(named), *reversed(plain)) if len(row.cells) >= width]
    if fitting:  # it is wider than the rows where their last cells are empty
        return fitting[0]
    if named:
        line, cells = named[-1]
        raise FormatError(
            f"{label}, line {line}: the header names {len(cells)} columns, but the rows have {width}"
            + (
                "; with decimal commas, cells must be separated by semicolons"
                if width > len(cells) + 1
                else ""
            )
        )
    return None


def _commented_header(lines: list[tuple[int, str]], before: int, delimiter: str, width: int) -> Row | None:
    """`numpy.savetxt` writes its header as a comment."""
    for number, line in reversed(lines[: before - 1]):
        for row in split_rows([(number, comment_text(line) or "")], delimiter, ""):
            if len(row.cells) == width and _has_label_name(row):
                return Row(number, [cell.strip() for cell in row.cells])
    return None
