"""What is wrong with a table whose cells could all be read. Each function gives the causes that it finds."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._classes import lookalikes
from .._samples import LABEL_NAMES
from .request import name_of
from .roles import Roles
from .structure import Structure
from .text import Row

_TOTALS = ("total", "totals", "grand total", "subtotal")
_SUMMARIES = (*_TOTALS, "sum", "average", "mean")
_MANY_ROWS = 8
_HARMFUL_ROUNDING = 0.05  # of a column's deviation


def left_out(structure: Structure, roles: Roles) -> Iterator[str]:
    header, kinds = structure.header, structure.kinds
    others = [column for column in roles.left_out if kinds[column] != "clock"]
    if header and (headings := [header[column][:40] for column in others if header[column]]):
        yield f"left out columns without numbers: {headings[:12]}"
    if clocks := [structure.describe(column) for column in roles.left_out if kinds[column] == "clock"]:
        yield f"left out columns of times, which only columns= makes inputs: {', '.join(clocks[:12])}"


def misspelled_classes(classes: list[str], known: Collection[str]) -> Iterator[str]:
    for group in lookalikes(classes):
        if not all(name in known for name in group):
            yield (
                f"the labels {[name[:40] for name in group[:4]]} look alike; list the classes with classes=, "
                "giving one spelling to merge them, or each to keep them apart"
            )


def names_of_rows(structure: Structure, label: int, y: NDArray[Any], classes: list[str]) -> Iterator[str]:
    """For a label's column that was guessed."""
    is_named = structure.header and name_of(structure.header[label]) in LABEL_NAMES
    if len(classes) == len(y) > 20 and not is_named:
        yield "every row has a label of its own; name the right column with label=, or pass label=None"


def header_as_class(
    structure: Structure, y: NDArray[Any], classes: list[str], known: Collection[str]
) -> Iterator[str]:
    """For a file in which no header was found. Among few rows, a class may well have only one."""
    counts, first = np.bincount(y), classes[y[0]]
    is_alone = counts[y[0]] == 1 and np.count_nonzero(counts == 1) == 1
    if is_alone and len(y) > _MANY_ROWS and first not in known:
        yield (
            f"line {structure.first_line} is either the header or the only sample of the class "
            f"{first[:40]!r}; pass header=True or header=False"
        )


def summary_row(
    structure: Structure, last: Row | None, x: NDArray[np.float32], classes: Collection[str]
) -> Iterator[str]:
    """`last` is the file's last row, if `x` has it. `classes` are names that label real samples."""
    advice = "delete that line, which is not a sample"
    if last and (word := _summary_word(structure, last, x, classes)):
        yield f"line {last.line} says {word!r}; {advice}"
    if _adds_up(x):
        place = f"line {last.line}" if last else "the last complete line"
        yield f"{place} holds the totals of the rows above it; {advice}"


def _summary_word(
    structure: Structure, last: Row, x: NDArray[np.float32], classes: Collection[str]
) -> str | None:
    for column, cell in enumerate(last.stripped().cells):
        word = name_of(cell).rstrip(":")
        if word not in _SUMMARIES or cell in classes:
            continue
        if structure.kinds[column] != "text":
            return cell
        # Among words, "average" may be a grade, and "total" a kind of loss.
        is_usual = any(row.cells[column : column + 1] == [cell] for row in structure.rows[:-1])
        if not is_usual and (word in _TOTALS or _mostly_summarises(x)):
            return cell
    return None


def _mostly_summarises(x: NDArray[np.float32]) -> bool:
    if len(x) < 3:
        return False
    above, last = x[:-1], x[-1]
    sums = above.sum(axis=0, dtype=np.float64)
    is_mean = np.abs(last - sums / len(above)) <= 0.02 * above.std(axis=0, dtype=np.float64)
    return bool(np.mean(is_mean | np.isclose(last, sums, rtol=1e-3)) > 0.5)


def _adds_up(x: NDArray[np.float32]) -> bool:
    """Whether the last row holds the sum of every column, and is too large for that to be chance."""
    above, last = x[:-1], x[-1]
    if above.size < 6 or not np.any(np.abs(last) / 2 > np.abs(above[:64]).max(axis=0)):
        return False
    largest = np.maximum(above.max(axis=0), -above.min(axis=0))
    sums = above.sum(axis=0, dtype=np.float64)
    is_sum = np.abs(last - sums) <= 1e-3 * np.maximum(np.abs(sums), largest)
    return bool(is_sum.all() and np.any(np.abs(last) / 2 > largest))


def lost_detail(
    structure: Structure, columns: list[int], exact: NDArray[np.float64]
) -> Iterator[tuple[str, bool]]:
    """The columns in which float32 merges a tenth of the values, and whether that drowns their variation.

    `exact` holds some rows of `columns`.
    """
    rounded = exact.astype(np.float32)
    inexact = np.flatnonzero((rounded != exact).any(axis=0))
    before, after = (_distinct(values[:, inexact]) for values in (exact, rounded))
    for index in np.flatnonzero(after < 0.9 * before)[:4]:
        place = inexact[index]
        error = np.nanmean(np.abs(rounded[:, place] - exact[:, place]))
        message = (
            f"{structure.describe(columns[place])} needs more than float32's 7 digits: in a sample, "
            f"{before[index]:,} different values become {after[index]:,}; subtract an offset from it in the "
            "file, or choose the inputs with columns="
        )
        yield message, bool(error > _HARMFUL_ROUNDING * np.nanstd(exact[:, place]))


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0))
