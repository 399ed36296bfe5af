"""Turns one network's integers into the next one's, as `predict` would by way of float32, but without it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from timlpy._numbers.fixed_point import long_multipliers, multipliers, requantize, requantize_long
from timlpy._numbers.formats import INT8, INT16, INT32, Format, Quantization, rounded

_PULLS = 0, *(2.0**-bits for bits in range(18, 8, -1))  # toward zero, where a double rounding goes astray
_MOST_TRIES = 16


class Factor(NamedTuple):
    """The integer weight of a Scale, and what 1 of it stands for. Their product is close to 1."""

    weight: int
    scale: float


def joining_factor(
    source: Quantization, source_element: Format, target: Quantization, target_element: Format
) -> Factor | None:
    """The first whose rounding gives every integer of `predict`, or else the one that misses the fewest.

    None is the plain conversion between two maps. The Scale has 16 bits if either side has.
    """
    steps = source_element.integers() - source.zero_point
    with np.errstate(over="ignore"):
        wanted = rounded(steps.astype(np.float32) * np.float32(source.scale) / np.float32(target.scale))
    low, high = target_element.low - target.zero_point, target_element.high - target.zero_point
    wanted, ratio = np.clip(wanted, low, high), source.scale / target.scale
    is_int8 = source_element == target_element == INT8
    multiply = requantize if is_int8 else requantize_long

    best, fewest = None, np.count_nonzero(np.clip(requantize(steps, ratio), low, high) != wanted)
    for factor in _int8_factors() if is_int8 else _int16_factors(ratio):
        if not fewest:
            break
        found = multiply(steps * factor.weight, source.scale * factor.scale / target.scale)
        if (missed := np.count_nonzero(np.clip(found, low, high) != wanted)) < fewest:
            best, fewest = factor, missed
    return best


def _int8_factors() -> Iterator[Factor]:
    """A larger weight makes the first of two roundings finer, but only the small one fits a TFLite file."""
    for pull in _PULLS:
        yield Factor(INT8.high, float(np.float32((1 - pull) / INT8.high)))
    largest = INT32.high // 2**INT8.bits
    for weight in range(largest, largest - _MOST_TRIES, -1):
        yield Factor(weight, float(np.float32(1 / weight)))


def _int16_factors(ratio: float) -> Iterator[Factor]:
    """The multiplier has only 15 bits, so these are the weights whose product with it is nearest."""
    weights = np.arange(1, INT16.high + 1)
    scales = (1 / weights).astype(np.float32).astype(np.float64)
    multiplier, shift = multipliers(ratio * scales)
    errors = abs(weights * long_multipliers(multiplier) * 2.0 ** (shift - 31) - ratio)
    for index in np.argsort(errors, kind="stable")[:_MOST_TRIES]:
        yield Factor(int(weights[index]), float(scales[index]))
