"""The tables of functions of 16-bit values, which are lines between points."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import INT16, INT32, Quantization, rounded
from timlpy._numbers.lookups import unrounded_steps
from timlpy._numbers.tables import Table

_SEGMENT_BITS = 10  # as in csrc/kernels/integer/interpolate.c
_CURVE_STEPS = 512


@functools.lru_cache(maxsize=256)
def function_tables(
    function: str, alpha: Any, source: Quantization, target: Quantization
) -> tuple[Table, Table]:
    """The segments and their points. Each segment has the fewest that keep it within a step."""
    length = 1 << _SEGMENT_BITS
    inputs = np.arange(INT16.low, INT16.high + 2)
    real = unrounded_steps(function, alpha, inputs, source, target).clip(INT16.low, INT16.high)
    exact = rounded(real).astype(np.int32)
    by_segment = np.lib.stride_tricks.sliding_window_view(exact, length + 1)[::length]
    spacings = np.zeros(len(by_segment), np.int32)  # their logarithms
    waiting = np.arange(len(by_segment))
    for bits in range(_SEGMENT_BITS, 0, -1):
        points, along = by_segment[waiting, :: 1 << bits, None].astype(np.int64), np.arange(1 << bits)
        lines = points[:, :-1] + ((np.diff(points, axis=1) * along + (1 << bits >> 1)) >> bits)
        is_near = abs(lines.reshape(-1, length) - by_segment[waiting, :-1]).max(axis=1, initial=0) <= 1
        spacings[waiting[is_near]], waiting = bits, waiting[~is_near]
    counts = length >> spacings
    segments = 16 * (np.cumsum(counts) - counts) + spacings
    places = np.cumsum([0, *np.repeat(1 << spacings, counts)])
    return Table.of(segments, INT32), Table.of(_centred(places, real, exact), INT16)


def _centred(places: NDArray[Any], real: NDArray[Any], exact: NDArray[np.int32]) -> NDArray[Any]:
    """The points at these places, moved so that the lines between them lie on neither side of the curve.

    Zero stays exact, and so does a straight stretch. Each line stays within a step of the `exact` values.
    """
    everywhere, starts = np.arange(len(real) - 1), places[:-1]
    sags = np.add.reduceat(np.interp(everywhere, places, real[places]) - real[:-1], starts) / np.diff(places)
    shifts = np.median([np.r_[0, sags], np.r_[sags, 0], np.zeros(len(places))], axis=0)
    shifts[places == -INT16.low] = 0
    points = INT16.saturate(np.where(shifts, rounded(real[places] - shifts), exact[places]))
    while True:
        lines = np.floor(np.interp(everywhere, places, points) + 0.5)
        is_far = np.maximum.reduceat(abs(lines - exact[:-1]), starts) > 1
        if not is_far.any():
            return points
        points = np.where(np.r_[False, is_far] | np.r_[is_far, False], exact[places], points)


def squash_factor(function: str, scale: float) -> tuple[int, int] | None:
    """TFLite Micro's multiplier and shift before a sigmoid or a tanh; None where their product overflows."""
    whole_bits = math.log2(scale) + 15
    if abs(whole_bits - round(whole_bits)) < 1e-3 and round(whole_bits) in (
        (3, 4) if function == "tanh" else (3,)
    ):
        return 3 << (round(whole_bits) - 3), 0
    multiplier, shift = scale * 3 * 2**12, 0
    while multiplier <= INT16.high / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return (int(multiplier), shift) if multiplier <= INT16.high + 1 else None


def softmax_curves() -> Table:
    """e^x from -10 to 0, and then 1 / (1 + x) from 0 to 1."""
    return Table(INT16.nbytes(2 * (_CURVE_STEPS + 1)), _softmax_curves, (), INT16)


def _softmax_curves() -> bytes:
    def exp(x: NDArray[np.float32]) -> Any:
        return np.exp(x, dtype=np.float64).astype(np.float32)

    return _curve(exp, 10, INT16.high) + _curve(lambda x: 1 / (1 + x), 1, INT16.low)


def _curve(function: Callable[[Any], Any], span: int, zero_point: int) -> bytes:
    """With 15 fraction bits, by TFLite's steps in float32. Each point moves by half of its line's error."""
    unit, output_unit = np.float32(span) / np.float32(INT16.steps), np.float32(2) / np.float32(INT16.steps)
    first, last = (unit * np.float32(end - zero_point) for end in (INT16.low, INT16.high))
    gain = np.float32(2**16) / (output_unit * np.float32(INT16.high) - output_unit * np.float32(INT16.low))
    step, index = (last - first) / np.float32(_CURVE_STEPS), np.arange(_CURVE_STEPS, dtype=np.float32)
    places = first + index * step
    here, middle, after = (
        function(x) * gain for x in (places, places + step / 2, first + (index + 1) * step)
    )
    here = rounded(here).astype(np.float32)
    errors = rounded((after + here) / 2) - rounded(middle)
    return INT16.saturate(np.append(here - rounded(errors / 2), rounded(function(last) * gain))).tobytes()


def exponentials_table(source: Quantization) -> Table:
    """e^-d with 31 fraction bits, for each low byte of a distance and then for each high one."""
    return Table(INT32.nbytes(2 * 256), _exponentials, (source.scale,))


def _exponentials(scale: float) -> bytes:
    with np.errstate(under="ignore"):
        return INT32.saturate(rounded(np.exp(-scale * np.outer([1, 256], np.arange(256))) * 2**31)).tobytes()
