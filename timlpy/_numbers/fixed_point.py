"""Real factors as integers, and the kernels' tables of them. See csrc/kernels/integer/integer.h."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import INT32, rounded
from timlpy._numbers.packing import PANEL
from timlpy._numbers.tables import Table

Integers = NDArray[np.int64]
Scalers = tuple[Any, Any, Any, Any]  # the biases, weights, multipliers and shifts: each a number or an array

_LONGEST_SHIFT = 31


def multipliers(factors: Any) -> tuple[Integers, Integers]:
    """factor = multiplier * 2 ** (shift - 31). One too small to show is 0, and one too large is cut."""
    fractions, shifts = np.frexp(np.abs(np.nan_to_num(np.asarray(factors, np.float64))))
    whole = rounded(fractions * 2**31).astype(np.int64)
    carried = whole == 2**31
    whole, shifts = whole >> carried, shifts.astype(np.int64) + carried
    kept = shifts >= -_LONGEST_SHIFT
    return np.where(shifts >= _LONGEST_SHIFT, INT32.high, whole * kept), np.minimum(
        shifts * kept, _LONGEST_SHIFT - 1
    )


def doubling_high_mul(a: Any, b: Any) -> Any:
    return (np.asarray(a, np.int64) * b + 2**30) >> 31


def rounding_shift(x: Any, bits: Any) -> Any:
    """Halves round away from zero."""
    x = np.asarray(x, np.int64)
    return (x + (np.left_shift(np.int64(1), bits) >> 1) - ((x < 0) & (np.asarray(bits) > 0))) >> bits


def long_multipliers(multiplier: Any) -> Any:
    """As the rounding of a 64-bit sum takes them: only their 15 highest bits count."""
    return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1) << 16


def requantize(x: Any, factor: Any) -> Any:
    """x * factor, rounded as the kernels do, for the tables of functions."""
    multiplier, shift = multipliers(factor)
    grown = np.clip(np.asarray(x, np.int64) << np.maximum(shift, 0), INT32.low, INT32.high)
    return rounding_shift(doubling_high_mul(grown, multiplier), np.maximum(-shift, 0))


def requantize_long(x: Any, factor: Any) -> Any:
    """The same for a 64-bit sum, which is rounded once."""
    multiplier, shift = multipliers(factor)
    halves = np.asarray(x, np.int64) * (long_multipliers(multiplier) >> 16) >> np.maximum(14 - shift, 0)
    return (halves >> 1) + (halves & 1)


def scalers_table(channels: int, make: Callable[..., Scalers], *arguments: object) -> Table:
    """The table of `make(*arguments)`, which runs only when an engine asks for it."""
    return Table(4 * 4 * (channels + PANEL), _encoded, (channels, make, arguments))


def _encoded(channels: int, make: Callable[..., Scalers], arguments: tuple[object, ...]) -> bytes:
    rows = np.zeros((4, channels + PANEL), np.int64)
    for row, values in zip(rows, make(*arguments), strict=True):
        row[:channels] = values
    return rows.astype(np.int32).tobytes()  # a sum that passes 32 bits wraps, as in the kernels


def factors_table(*factors: float) -> Table:
    """A channel for each factor, with no bias."""
    return scalers_table(len(factors), _of_factors, *factors)


def _of_factors(*factors: float) -> Scalers:
    return 0, 0, *multipliers(factors)
