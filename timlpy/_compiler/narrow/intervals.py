"""The values that each channel of a map can take, whatever the network's input is.

An integer map's intervals are of its stored integers. They are rounded just as the kernels round, so a
channel whose interval is one number always holds exactly that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.lower.nodes.integer_pointwise import HEADROOM
from timlpy._compiler.narrow.values import values_of
from timlpy._layers.integers import slope_integers
from timlpy._numbers import lookups
from timlpy._numbers.fixed_point import requantize, requantize_long
from timlpy._numbers.formats import INT8, INT16, INT32, Format, Quantization, stored_value
from timlpy.layers import Layer

Floats = NDArray[np.float64]

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_NEVER_FALLING = ("sigmoid", "tanh", "hard_sigmoid", "softplus")
_MAY_NOT_BE_FINITE = ("exp", "log", "sqrt", "reciprocal", "power")


class Numbers(NamedTuple):
    """How a map holds its values: as floats, or as these integers."""

    quantization: Quantization | None = None
    element: Format = INT8

    @classmethod
    def made_by(cls, layer: Layer) -> Numbers:
        return cls(layer._quantized.output, layer._quantized.element) if layer._quantized else cls()

    @classmethod
    def read_by(cls, layer: Layer, place: int) -> Numbers:
        return cls(layer._quantized.inputs[place], layer._quantized.element) if layer._quantized else cls()

    @property
    def zero(self) -> int:
        return self.quantization.zero_point if self.quantization else 0

    @property
    def scale(self) -> float:
        return self.quantization.scale if self.quantization else 1.0

    @property
    def limits(self) -> tuple[float, float]:
        return (
            (self.element.low, self.element.high) if self.quantization else (-_LARGEST_FLOAT, _LARGEST_FLOAT)
        )

    def stored(self, value: float) -> float:
        return stored_value(value, self.quantization, self.element) if self.quantization else value

    def between(self, low: Any, high: Any) -> Intervals:
        return Intervals(np.clip(low, *self.limits), np.clip(high, *self.limits), self)

    def anything(self, channels: int) -> Intervals:
        return self.between(np.full(channels, -math.inf), np.full(channels, math.inf))


class Intervals(NamedTuple):
    low: Floats
    high: Floats
    numbers: Numbers

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        return np.asarray(self.low == self.high)

    @property
    def steps(self) -> Floats:
        """Both ends, less the zero point."""
        return np.stack([self.low, self.high]) - self.numbers.zero

    def take(self, channels: NDArray[np.intp]) -> Intervals:
        return Intervals(self.low[channels], self.high[channels], self.numbers)

    def including(self, value: float) -> Intervals:
        stored = self.numbers.stored(value)
        return self.numbers.between(np.minimum(self.low, stored), np.maximum(self.high, stored))

    def converted(self, numbers: Numbers) -> Intervals:
        return self if numbers == self.numbers else self.rounded_to(numbers)

    def rounded_to(self, numbers: Numbers) -> Intervals:
        """With room for any kernel's way of rounding. Each of those keeps signs, and so zero."""
        low, high = self.steps * (self.numbers.scale / numbers.scale)
        if numbers.quantization:
            low = np.where(low < 0, np.floor(low) - 1, np.maximum(np.floor(low) - 1, 0))
            high = np.where(high > 0, np.ceil(high) + 1, np.minimum(np.ceil(high) + 1, 0))
        return numbers.between(low + numbers.zero, high + numbers.zero)


def requantized(sums: Floats, factors: Any, output: Numbers, *, is_long: bool = False) -> Intervals:
    """From both ends of integer sums. A sum that might overflow on its way can give anything."""
    largest = abs(sums).max(axis=0)
    fits = (largest < (2.0**47 if is_long else INT32.high)) & (np.maximum(largest, 1) * factors < 2.0**29)
    rounding = requantize_long if is_long else requantize
    low, high = rounding(np.where(fits, sums, 0).astype(np.int64), factors) + output.zero
    return output.between(np.where(fits, low, -math.inf), np.where(fits, high, math.inf))


def may_make_nan(layer: Layer) -> bool:
    """Whether it is a float function that can make finite values NaN or infinite."""
    return not layer._quantized and getattr(layer._settings, "function", None) in _MAY_NOT_BE_FINITE


def of_function(layer: Layer, x: Intervals) -> Intervals:
    """An activation's or a Clip's."""
    output, clamp = Numbers.made_by(layer), layer._traits.clamp
    if clamp and x.numbers == output:
        low, high = map(output.stored, clamp)
        return output.between(x.low.clip(low, high), x.high.clip(low, high))
    if layer._quantized:
        return _looked_up(layer, x) if output.element == INT8 else output.anything(len(x.low))
    function, alpha = layer._settings
    ends = x.steps
    if function in ("leaky_relu", "prelu", "abs"):
        slopes = (
            values_of(layer._parameters["weight"]) if layer._parameters else -1 if alpha is None else alpha
        )
        turns = np.vstack([ends, np.clip(0, *ends)])
        values = np.where(turns < 0, turns * slopes, turns)
        return output.between(values.min(axis=0), values.max(axis=0))
    low, high = lookups.REAL_FUNCTIONS[function](ends, alpha)
    is_known = (x.is_constant | (function in _NEVER_FALLING)) & np.isfinite(low) & np.isfinite(high)
    return output.between(np.where(is_known, low, -math.inf), np.where(is_known, high, math.inf))


def _looked_up(layer: Layer, x: Intervals) -> Intervals:
    output, clamp = Numbers.made_by(layer), layer._traits.clamp
    assert x.numbers.quantization and output.quantization
    function, alpha = ("clip", None) if layer._kind == "clip" else layer._settings
    slopes = slope_integers(layer, values_of(layer._parameters["weight"])) if layer._parameters else None
    table = lookups.function_values(
        function, x.numbers.quantization, output.quantization, alpha=alpha, clamp=clamp, slopes=slopes
    )
    reached = (x.low[:, None] <= INT8.integers()) & (INT8.integers() <= x.high[:, None])
    return output.between(
        np.where(reached, table, math.inf).min(axis=1), np.where(reached, table, -math.inf).max(axis=1)
    )


def of_pooling(layer: Any, x: Intervals) -> Intervals:
    if layer._traits.averages and layer._settings.count_padding and any(layer._window[3]):
        return x.including(0)
    if not layer._traits.keeps_scale:
        return x.rounded_to(Numbers.made_by(layer))
    if layer._traits.averages and x.numbers.element == INT16:  # a very large mean drops bits
        return x if math.prod(layer._window[0]) < INT16.high else x.numbers.anything(len(x.low))
    return x


def of_join(layer: Layer, inputs: Sequence[Intervals]) -> Intervals:
    """An Add's, a Multiply's or a Maximum's, which take their inputs two at a time."""
    joined, output = inputs[0], Numbers.made_by(layer)
    for count, other in enumerate(inputs[1:], 2):
        inner = layer._quantized.inner.get(f"first {count}") if layer._quantized else None
        numbers = output._replace(quantization=inner) if inner and count < len(inputs) else output
        joined = combined(layer._kind, joined, other, numbers)
    return joined


def combined(operation: str, a: Intervals, b: Intervals, output: Numbers) -> Intervals:
    if operation == "maximum":
        return output.between(np.maximum(a.low, b.low), np.maximum(a.high, b.high))
    if operation == "multiply":
        corners = a.steps[:, None] * b.steps[None]
        ends = np.stack([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])
        factor = a.numbers.scale * b.numbers.scale / output.scale
    elif output.quantization:
        common, headroom = 2 * max(a.numbers.scale, b.numbers.scale), HEADROOM[output.element]
        first, second = (requantize(each.steps * headroom, each.numbers.scale / common) for each in (a, b))
        ends, factor = first + second, common / (headroom * output.scale)
    else:
        ends = a.steps + b.steps
    return requantized(ends, factor, output) if output.quantization else output.between(*ends)
