"""The constants by which exported C quantises a sensor's integers without floats."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from timlpy._numbers.formats import INT8, INT16, UINT8, Format, Quantization, stored_value
from timlpy._numbers.tables import Table


def bytes_table(target: Quantization, element: Format, mean: Any = 0, scale: Any = 1) -> Table:
    """Quantises (byte - mean) * scale, with a run for each channel if those are arrays.

    The kernel takes the unsigned bytes for int8 values.
    """
    means, scales = (np.asarray(each, np.float32).reshape(-1, 1) for each in (mean, scale))
    with np.errstate(over="ignore"):
        values = (INT8.integers().astype(UINT8.dtype).astype(np.float32) - means) * scales
    return Table.of(np.array([stored_value(value, target, element) for value in values.flat]), element)


def int16_division(target: Quantization, element: Format) -> dict[str, int]:
    """The arguments of the op "quantize_int16"."""
    scale = min(float(np.float32(target.scale)), 2.0**20)  # from there on, every sample is 0
    fraction, exponent = math.frexp(scale)
    reach = max(element.high - target.zero_point, target.zero_point - element.low)
    largest = min(math.floor(reach * scale), -INT16.low)  # any larger magnitude saturates
    shift = 31
    while shift and max(largest, 1) * 2**shift / Fraction(scale) >= 2**32:
        shift -= 1
    return {
        "output_zero": target.zero_point,
        "largest": largest,
        "reciprocal": _as_int32(math.floor(2**shift / Fraction(scale))),
        "shift": shift,
        "mantissa": int(fraction * 2**24),
        "unit": _as_int32(2 ** (25 - exponent)),
    }


def _as_int32(word: int) -> int:
    return (word + 2**31) % 2**32 - 2**31
