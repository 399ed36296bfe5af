"""Numbers written with a decimal point or a decimal comma, with or without grouped thousands."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from timlpy.errors import FormatError

from .text import Row

OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_PATTERNS = {
    mark: re.compile(
        rf"[-+\N{{MINUS SIGN}}]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+|\d*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}\N{MINUS SIGN}", ".-", other + _SPACERS) for mark, other in OTHER_MARK.items()
}
_LONGEST = 400
_MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "-nan", "null")
_STUMP = re.compile(r"\s*([-+]|[-+]?[\d.,]+[eE][-+]?)")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_stump(cell: str) -> bool:
    """Whether a cell is the start of a number, and no number itself."""
    return bool(_STUMP.fullmatch(cell))


def is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(".", "", 1).isdecimal() or (bool(_marks(cell)) and not cell.endswith(","))


def parse(cell: str, mark: str) -> float | None:
    return float(cell.translate(_TO_PYTHON[mark])) if mark in _marks(cell) else None


def rough_value(cell: str) -> float:
    """Before the file's decimal mark is known. It is NaN for anything but a number that float32 holds."""
    value = parse(cell, "," if "," in cell else ".")
    return math.nan if value is None or abs(value) > 1e38 else value


def usual_mark(delimiter: str) -> str:
    return "," if delimiter == ";" else "."


def decimal_mark(rows: Iterable[Row], columns: list[int], delimiter: str, label: str) -> str:
    """The file's decimal mark, from its first number that reads one way only."""
    usual = usual_mark(delimiter)
    doubtful = None
    for row in rows:
        for cell in (row.cells[column].strip() for column in columns if column < len(row.cells)):
            marks = _marks(cell) if "." in cell or "," in cell else ""
            if len(marks) == 1:
                return marks
            if marks and usual not in cell:
                doubtful = doubtful or (row.line, cell)
    if doubtful:
        line, cell = doubtful
        raise FormatError(
            f"{label}, line {line}: {cell!r} is ambiguous: it is {parse(cell, '.')} with a decimal point and "
            f"{parse(cell, ',')} with a decimal comma; write it without grouping, or with a fourth decimal"
        )
    return usual


def _marks(cell: str) -> str:
    """The decimal marks under which a cell is a number."""
    if len(cell) > _LONGEST:
        return ""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))
