"""Which of a file's first rows names its columns."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from timlpy.errors import FormatError

from .._samples import LABEL_NAMES
from .numbers import is_number, rough_value
from .request import Request, name_of
from .text import Row, comment_text, split_rows

_MANY_ROWS = 8
_COLUMNS_TO_JUDGE = 32


def is_requested(row: Row, request: Request) -> bool:
    """Whether a row holds the names that the caller gave. Digits alone may be the columns' numbers."""
    names = set(map(name_of, row.cells))
    given = [name for name in request.given_names if not name.lstrip("-").isdecimal()]
    return any(wanted and names.issuperset(map(name_of, wanted)) for wanted in (given, request.known_columns))


def counts_columns(rows: list[Row], index: int) -> bool:
    """Whether a row is a header that numbers its columns, as pandas does by default: `label,0,1,2`."""
    cells = rows[index].cells
    numbers = [cell for cell in cells if cell.isdecimal()]
    origin = 1 if numbers[:1] == ["1"] else 0
    if len(numbers) < 2 or any(cell != str(number) for number, cell in enumerate(numbers, origin)):
        return False
    if _names_a_label(cells):
        return True
    if index or origin or len(rows) < 2:
        return False
    if len(numbers) >= 8:
        return rows[1].cells != cells
    if any(cell not in numbers for cell in cells if cell):
        return False
    below = [row.cells for row in rows[1:] if len(row.cells) == len(cells) and row.cells != cells]
    if not cells[0] and below and all(other[0] for other in below):  # above the rows' names
        return True
    return len(below) >= (2 if len(numbers) > 2 else _MANY_ROWS) and _has_the_only_integer(cells, below)


def may_count_columns(first: Row, below: list[Row]) -> bool:
    """Whether a row that `counts_columns` took for a sample could as well be a header."""
    cells = [cell for cell in first.cells if cell]
    if cells == ["0"]:
        others = [row.cells for row in below if len(row.cells) == len(first.cells)]
        return len(others) >= _MANY_ROWS and _has_the_only_integer(first.cells, others)
    origin = 1 if cells[:1] == ["1"] and len(cells) >= 4 else 0
    return all(cell == str(number) for number, cell in enumerate(cells, origin))


def _has_the_only_integer(cells: list[str], below: list[list[str]]) -> bool:
    """Whether, as a sample, a row would have the only bare integer in a column of fractions or names."""
    return any(
        cell and all(other and not other.lstrip("+-").isdecimal() for other in column)
        for cell, *column in zip(cells, *below, strict=True)
    )


def is_header_of_numbers(row: Row, below: list[Row], request: Request) -> bool:
    """Whether a row that could be the first sample names its columns by numbers, as in `520,545,570,kind`."""
    others = [
        other.cells for other in below if len(other.cells) == len(row.cells) and other.cells != row.cells
    ]
    words = {column: cell for column, cell in enumerate(row.cells) if cell and not is_number(cell)}
    if any(cells[column] == cell for cells in others for column, cell in words.items()):
        return False
    if is_requested(row, request) or (others and _names_a_label(list(words.values()))):
        return True
    columns = [column for column, cell in enumerate(row.cells) if is_number(cell)][:_COLUMNS_TO_JUDGE]
    table = np.array([[rough_value(cells[column]) for column in columns] for cells in (row.cells, *others)])
    first, rest = table[0], table[1:][np.isfinite(table[1:]).all(axis=1)]
    if len(columns) < 2 or len(rest) < 2 or not np.isfinite(first).all() or not _in_order(first):
        return False
    low, high = rest.min(axis=0), rest.max(axis=0)
    far = bool(np.all((first < 2 * low - high) | (first > 2 * high - low)))
    regular = bool(_like_an_axis(first) and not _like_an_axis(rest).any())
    whole = bool(np.all(first % 1 == 0) and np.all((rest % 1 != 0).any(axis=0)))
    # Few rows say little about what is usual, and a row without a word is more likely a sample.
    return (far or regular) and far + regular + whole >= 1 + (len(rest) < _MANY_ROWS) + (not words)


def _in_order(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    steps = np.diff(values)
    return np.asarray((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))


def _like_an_axis(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Three or more evenly spaced numbers, or so many in order that chance does not explain it."""
    steps = np.diff(values)
    even = np.isclose(steps, steps[..., :1]).all(axis=-1) & (values.shape[-1] >= 3)
    return np.asarray(_in_order(values) & (even | (values.shape[-1] >= 6)))


def among(above: list[Row], width: int, request: Request, label: str) -> Row | None:
    """Of the rows above the data: the last with the caller's names, or a label's name, or only text."""
    requested = [row for row in above if is_requested(row, request)]
    named = [row for row in above if len(row.cells) > 1 and _has_label_name(row)]
    plain = [row for row in above if not any(map(is_number, row.cells))]
    plain.sort(key=lambda row: min(width, len(set(row.cells) - {""})))  # units and groups repeat; names don't
    fitting = [row for rows in (requested, named, plain) for row in reversed(rows) if len(row.cells) >= width]
    if fitting:  # it is wider than the rows where their last cells are empty
        return fitting[0]
    if named:
        line, cells, _ = named[-1]
        raise FormatError(
            f"{label}, line {line}: the header names {len(cells)} columns, but the rows have {width}"
            + (
                "; with decimal commas, cells must be separated by semicolons"
                if width > len(cells) + 1
                else ""
            )
        )
    return None


def in_comment(lines: list[tuple[int, str]], delimiter: str, width: int, request: Request) -> Row | None:
    """`numpy.savetxt` writes its header as a comment."""
    for number, line in reversed(lines):
        for row in split_rows([(number, comment_text(line) or "")], delimiter, ""):
            is_expected = request.header is True or _has_label_name(row) or is_requested(row, request)
            if len(row.cells) == width and is_expected:
                return row.stripped()
    return None


def _has_label_name(row: Row) -> bool:
    return any(name_of(cell) in LABEL_NAMES for cell in row.cells)


def _names_a_label(cells: list[str]) -> bool:
    """For a row that may be a sample, whose class may be called "y"."""
    return any(name_of(cell) in LABEL_NAMES and len(cell) > 1 for cell in cells)
