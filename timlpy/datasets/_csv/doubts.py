"""Warnings about a table that was read, but perhaps not as its owner meant."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .request import name_of
from .roles import Roles
from .structure import Structure
from .text import Row

_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")
_CLOCK = re.compile(r"(?<![a-z])(time|date|datetime|timestamp)(?![a-z])")


def left_out(structure: Structure, roles: Roles) -> Iterator[str]:
    header = structure.header
    if header and (headings := [header[column][:40] for column in roles.left_out if header[column]]):
        yield f"left out columns without numbers: {headings[:12]}"


def lookalikes(classes: list[str]) -> Iterator[str]:
    """They are not merged: in a set of letters, "a" and "A" are two classes."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name[:40])
    if alike := [names[:4] for names in spellings.values() if len(names) > 1]:
        yield f"these labels look alike, but are different classes: {alike[:4]}"


def lone_classes(structure: Structure, y: NDArray[Any], classes: list[str]) -> Iterator[str]:
    counts = np.bincount(y)
    if len(classes) == len(y) > 20:
        yield "every row has a label of its own; name the right column with label=, or pass label=None"
    elif not structure.header and counts[y[0]] == 1 and len(y) > 2 and np.count_nonzero(counts == 1) == 1:
        name = classes[y[0]][:40]
        yield (
            f"line {structure.first_line} is read as the only sample of the class {name!r}; "
            f"if it is the header, pass label={name!r}"
        )


def counting_row(structure: Structure, first: dict[int, float]) -> Iterator[str]:
    """`first` holds the first sample's numbers by column. Above integers, a header looks like them."""
    offsets = {value - column for column, value in first.items()}
    if not structure.header and len(first) >= 4 and offsets in ({0}, {1}):
        yield (
            f"line {structure.first_line} counts the columns, as a header may, but is read as a sample; "
            "if it is none, delete it"
        )


def is_summary(cell: str) -> bool:
    return name_of(cell).rstrip(":") in _SUMMARIES


def summary_row(last: Row | None) -> Iterator[str]:
    if last and (word := next(filter(is_summary, last.cells), None)):
        yield f"line {last.line} says {word.strip()!r}, but is read as a sample; if it is none, delete it"


def clocks(structure: Structure, inputs: dict[int, NDArray[np.float64]]) -> Iterator[str]:
    """A column called "time" that does not count up may well be a duration."""
    for column, values in inputs.items():
        clock = _CLOCK.search(name_of(structure.header[column])) if structure.header else None
        if clock and (clock[1] != "time" or not np.any(np.diff(values) < 0)):
            yield (
                f"{structure.describe(column)} seems to be a clock, but is read as an input; "
                "choose the inputs with columns="
            )
            return


def lost_detail(structure: Structure, columns: list[int], exact: NDArray[np.float64]) -> Iterator[str]:
    """Of the columns in which float32 merges a tenth of the values. `exact` holds some rows of `columns`."""
    rounded = exact.astype(np.float32)
    inexact = np.flatnonzero((rounded != exact).any(axis=0))
    before, after = (_distinct(values[:, inexact]) for values in (exact, rounded))
    for index in np.flatnonzero(after < 0.9 * before)[:4]:
        yield (
            f"{structure.describe(columns[inexact[index]])} needs more than float32's 7 digits: in a "
            f"sample, {before[index]:,} different values become {after[index]:,}; subtract an offset from it "
            "in the file, or choose the other columns with columns="
        )


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0))
