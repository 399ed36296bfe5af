"""Columns of numbers that tell when a row was written. A model that learns from them fails on later rows."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from .numbers import rough_value

_DATE_WORDS = {"date", "datetime", "timestamp"}
_CLOCK_WORDS = {*_DATE_WORDS, "time", "stamp", "unix", "unixtime", "millis", "micros"}
_SHORT_WORDS = {"t", "ts", "epoch", "utc"}  # which often mean something else, so only Unix times count
_QUALIFIERS = {
    "elapsed",
    "local",
    "in",
    "s",
    "sec",
    "secs",
    "seconds",
    "ms",
    "milliseconds",
    "us",
    "µs",
    "ns",
}
_UNIX_SECONDS = 6e8, 4.2e9  # the years 1989 to 2103
_SPREADSHEET_DAYS = 32_000, 60_000  # 1987 to 2064
_MANY_STEPS = 5
_MOST = 0.9  # a logger may start before its clock is set, and start again for each recording


def is_clock(heading: str, cells: list[str]) -> bool:
    """By a column's heading, which may be empty, and its first cells."""
    words = set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
    is_named = bool(words & _CLOCK_WORDS)
    if not (is_named or words & _SHORT_WORDS or (cells and rough_value(cells[-1]) >= _UNIX_SECONDS[0])):
        return False
    values = np.array([rough_value(cell) for cell in cells])
    values = values[np.isfinite(values)]
    if not len(values):
        return False
    is_unix = any(_mostly_within(values / unit, _UNIX_SECONDS) for unit in (1, 1e3, 1e6, 1e9))
    if is_unix and (is_named or words & _SHORT_WORDS):
        return True
    if is_unix:
        return _runs_one_way(values) and bool(np.ptp(values) < 0.05 * values.max())
    if is_named and _mostly_within(values, _SPREADSHEET_DAYS):
        return True
    # A "reaction time" is a measurement, and so is a "time" that goes up and down.
    if not is_named or not words <= _CLOCK_WORDS | _SHORT_WORDS | _QUALIFIERS:
        return False
    # A table that is sorted by a cooking time repeats its values, where a logger's clock moves on.
    moves_on = np.count_nonzero(np.diff(values)) >= _MOST * (len(values) - 1)
    return bool(words & _DATE_WORDS) or bool(moves_on and _runs_one_way(values))


def _mostly_within(values: NDArray[np.float64], span: tuple[float, float]) -> bool:
    return bool(np.mean((span[0] <= values) & (values <= span[1])) >= _MOST)


def _runs_one_way(values: NDArray[np.float64]) -> bool:
    """A few values may be in order by chance, so they must also be evenly spaced."""
    steps = np.diff(values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if max(rises, falls) >= max(_MANY_STEPS, _MOST * (rises + falls)):
        return True
    if len(steps) < 2 or (usual := float(np.median(steps))) <= 0:
        return False
    return _mostly_within(steps, (0.75 * usual, 1.25 * usual))  # they rise in steps of about one size
