"""Plain-text output. Names come from model files, so nothing is shown before it is made printable."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

_WIDEST_CELL = 64


def printable(name: str) -> str:
    """Spell out, as Python escapes, whatever a terminal would obey or hide instead of showing."""
    if name.isprintable():
        return name
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Lay out printable cells under a ruled header. Columns of figures, after the first, align right."""
    lines = [[_fitted(printable(str(cell))) for cell in row] for row in (header, *rows)]
    columns = list(zip(*lines, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    right = [index > 0 and all(map(_is_figure, column[1:])) for index, column in enumerate(columns)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(_pad, line, widths, right)).rstrip() for line in lines)


def _fitted(cell: str) -> str:
    """TensorFlow joins the names of all that it fuses, which would push the figures off the screen."""
    half = _WIDEST_CELL // 2
    return cell if len(cell) <= _WIDEST_CELL else f"{cell[: half - 3]}...{cell[-half:]}"


def _is_figure(cell: str) -> bool:
    return cell in ("", "-") or cell.lstrip("+-")[:1].isdigit()


def _pad(cell: str, width: int, right: bool) -> str:
    gap = " " * (width - _width(cell))
    return gap + cell if right else cell + gap


def _width(text: str) -> int:
    """The terminal cells that `text` fills."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char)
    )
