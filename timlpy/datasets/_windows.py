"""`windows`: from a log of readings to sequences."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlpy._support.checks import Checker
from timlpy._support.labels import named_labels, names_of

_check = Checker("windows")


def windows(
    x: ArrayLike, y: ArrayLike | None, length: int, *, hop: int | None = None, groups: ArrayLike | None = None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Cut a log of (rows, features) into sequences (n, length, features), each with its last row's label.

    A window starts every `hop` rows; by default they don't overlap. `groups` has a value for each row, such
    as the recording or the person. Windows start anew wherever it changes, and none crosses a change.
    Rows that don't fill a window are left out. `y` may be None.
    """
    length = _check.integer("length", length, high=sys.maxsize)
    hop = length if hop is None else _check.integer("hop", hop, high=sys.maxsize)
    rows = np.asarray(x)
    if rows.ndim == 0:
        raise ValueError("windows: x is a single value, expected a row for each reading")
    labels = None if y is None else _one_a_row("y", y, len(rows))
    edges = np.array([0, len(rows)])
    if groups is not None:
        values = _one_a_row("groups", groups, len(rows))
        changes = (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
        edges = np.r_[0, np.flatnonzero(changes) + 1, len(rows)]
    sizes = np.diff(edges)
    if sizes.max() < length:
        where = "x has" if groups is None else "the longest run of one group has"
        raise ValueError(f"windows: {where} {sizes.max()} rows, fewer than a window's {length}")
    starts = np.concatenate(
        [np.arange(edges[run], edges[run + 1] - length + 1, hop) for run in np.flatnonzero(sizes >= length)]
    )
    rows = rows[:, None] if rows.ndim == 1 else rows
    every_window = np.moveaxis(np.lib.stride_tricks.sliding_window_view(rows, length, axis=0), -1, 1)
    return np.ascontiguousarray(every_window[starts]), None if labels is None else labels[starts + length - 1]


def _one_a_row(name: str, values: ArrayLike, rows: int) -> NDArray[Any]:
    array = named_labels(values, names_of(values))
    if array.shape[:1] != (rows,):
        raise ValueError(f"windows: x has {rows} rows, but {name} has shape {array.shape}")
    return array
