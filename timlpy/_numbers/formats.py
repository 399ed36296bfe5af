"""The formats in which maps and weights hold their values, and what an integer stands for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Format(NamedTuple):
    """How values are stored. `name` is its word in csrc/fields.h. An integer is from `low` to `high`.

    Values of less than a byte share one, the first in its lowest bits.
    """

    name: str
    bits: int
    low: int = 0
    high: int = 0

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def steps(self) -> int:
        """From its lowest integer to its highest."""
        return self.high - self.low

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of an array which holds its values, whether they are packed or not."""
        return np.dtype(np.int8 if self.is_packed else self.name)

    def nbytes(self, count: int) -> int:
        """The bytes that so many values take."""
        return (count * self.bits + 7) // 8

    def count_in(self, nbytes: int) -> int:
        """The values that so many bytes hold."""
        return 8 * nbytes // self.bits

    def integers(self) -> NDArray[np.int64]:
        """All that it holds, in order."""
        return np.arange(self.low, self.high + 1)

    def saturate(self, values: Any) -> NDArray[Any]:
        """Whole numbers as its integers, cut to its range."""
        return np.asarray(np.clip(np.asarray(values, np.float64), self.low, self.high), self.dtype)

    def pack(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values as they are stored. Those along the last axis must fill whole bytes."""
        if not self.is_packed:
            return values.astype(self.dtype, copy=False)
        fields = values.astype(np.uint8).reshape(*values.shape[:-1], -1, 8 // self.bits) % 2**self.bits
        return np.asarray((fields << np.arange(0, 8, self.bits)).sum(axis=-1).astype(np.int8))

    def unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        if not self.is_packed:
            return stored
        at_the_top = stored[..., None] << np.arange(8 - self.bits, -1, -self.bits, dtype=np.int8)
        return np.asarray(at_the_top >> (8 - self.bits)).reshape(*stored.shape[:-1], -1)


FLOAT32 = Format("float32", 32)
FLOAT16 = Format("float16", 16)
BFLOAT16 = Format("bfloat16", 16)
INT4 = Format("int4", 4, -8, 7)
INT8 = Format("int8", 8, -128, 127)
INT16 = Format("int16", 16, -(2**15), 2**15 - 1)
INT32 = Format("int32", 32, -(2**31), 2**31 - 1)
INT64 = Format("int64", 64, -(2**63), 2**63 - 1)
UINT8 = Format("uint8", 8, 0, 255)


class Quantization(NamedTuple):
    """An integer q stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int


# What TFLite requires of an int8 softmax or sigmoid, and of a tanh.
SOFTMAX = Quantization(1 / 2**INT8.bits, INT8.low)
TANH = Quantization(1 / -INT8.low, 0)
LOG_SOFTMAX = Quantization(1 / 16, INT8.high)
FRACTION = Quantization(1 / -INT16.low, 0)  # of all three in 16 bits, and of a recurrent layer's gates
_FIXED = {
    INT8: {"softmax": SOFTMAX, "sigmoid": SOFTMAX, "tanh": TANH, "log_softmax": LOG_SOFTMAX},
    INT16: dict.fromkeys(("softmax", "sigmoid", "tanh"), FRACTION),
}


def fixed_output(function: str, element: Format) -> Quantization | None:
    """The quantization that TFLite's kernel for a function gives, if it has no choice."""
    return _FIXED[element].get(function)


def real_range(quantization: Quantization, element: Format = INT8) -> tuple[float, float]:
    """The least and the largest real value."""
    scale, zero_point = quantization
    return scale * (element.low - zero_point), scale * (element.high - zero_point)


def rounded(values: Any) -> Any:
    """To the nearest whole number, with halves away from zero."""
    return np.trunc(np.add(values, np.copysign(0.5, values), dtype=np.float64))


def stored_value(value: float, quantization: Quantization, element: Format = INT8) -> int:
    """The integer for a real value, which may be infinite."""
    with np.errstate(all="ignore"):
        steps = rounded(np.float32(value) / np.float32(quantization.scale))
    return int(np.clip(steps + quantization.zero_point, element.low, element.high))


Quantization.__module__ = "timlpy"  # for pickles
