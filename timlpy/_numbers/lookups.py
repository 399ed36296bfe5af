"""A function of one int8 value is a table of 256. It has TFLite Micro's bits, where there are any."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.fixed_point import doubling_high_mul, multipliers, requantize, rounding_shift
from timlpy._numbers.formats import (
    INT8,
    INT16,
    INT32,
    SOFTMAX,
    TANH,
    Format,
    Quantization,
    rounded,
    stored_value,
)
from timlpy._numbers.tables import Table

_INT8 = INT8.integers()
TABLE_BYTES = INT8.nbytes(len(_INT8))


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


# Where TFLite Micro has no integer function, the table holds the real one, rounded.
REAL_FUNCTIONS: dict[str, Callable[[Any, float], Any]] = {
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "silu": lambda x, _: x * _sigmoid(x),
    # At 0 it is often a tie, which is broken as in a TFLite file's floats.
    "hard_sigmoid": lambda x, _: np.clip(x.astype(np.float32) + 3, 0, 6) * np.float32(1 / 6),
    "hard_swish": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x, _: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x, _: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "mish": lambda x, _: x * np.tanh(np.logaddexp(x, 0)),
    "softplus": lambda x, _: np.logaddexp(x, 0),
    "exp": lambda x, _: np.exp(x),
    "log": lambda x, _: np.log(x),
    "sqrt": lambda x, _: np.sqrt(x),
    "reciprocal": lambda x, _: 1 / x,
    "power": np.power,
}


def requantizing(source: Quantization, target: Quantization) -> Table:
    return Table(TABLE_BYTES, _encoded, (_requantized, source, target), INT8)


class Bend(NamedTuple):
    """A function that is x times a factor `above` zero, and else x * slope times the factor `below`."""

    above: float
    below: float  # its sign is applied after the rounding
    slope: Any = 1  # or an integer for each channel


@np.errstate(all="ignore")
def bend_of(
    function: str,
    source: Quantization,
    target: Quantization,
    *,
    alpha: Any = None,
    clamp: tuple[float, float] | None = None,
    slopes: tuple[NDArray[Any], Quantization] | None = None,
) -> Bend | None:
    """None for any other function."""
    factor = source.scale / target.scale
    if clamp:
        return Bend(factor, factor)
    if slopes:
        integers, (scale, zero_point) = slopes
        return Bend(factor, source.scale * scale / target.scale, integers - zero_point)
    if function == "leaky_relu":
        return Bend(factor, source.scale * float(np.float32(alpha)) / target.scale)
    return Bend(factor, factor, -1) if function == "abs" else None


def real_steps(function: str, alpha: Any, steps: Any, source: Quantization, target: Quantization) -> Any:
    """As between a DEQUANTIZE and a QUANTIZE, without their zero points."""
    return rounded(unrounded_steps(function, alpha, steps, source, target))


@np.errstate(all="ignore")
def unrounded_steps(function: str, alpha: Any, steps: Any, source: Quantization, target: Quantization) -> Any:
    real = REAL_FUNCTIONS[function](
        (np.float32(source.scale) * steps.astype(np.float32)).astype(np.float64), alpha
    )
    return np.nan_to_num(real.astype(np.float32) / np.float32(target.scale))


def function_values(
    function: str,
    source: Quantization,
    target: Quantization,
    *,
    alpha: Any = None,
    clamp: tuple[float, float] | None = None,
    slopes: tuple[NDArray[Any], Quantization] | None = None,
) -> NDArray[Any]:
    """The output for each int8, before it is cut to that range. A PReLU has a row for each slope."""
    steps = _INT8 - source.zero_point
    with np.errstate(all="ignore"):
        before, after = np.float32(source.scale), np.float32(target.scale)
        if bend := bend_of(function, source, target, alpha=alpha, clamp=clamp, slopes=slopes):
            below = requantize(np.multiply.outer(bend.slope, steps), bend.below)
            below = -below if bend.below < 0 else below
            values = np.where(steps >= 0, requantize(steps, bend.above), below)
            if clamp:
                values = values.clip(*(stored_value(limit, target) - target.zero_point for limit in clamp))
        elif function == "hard_swish" and before < 128 * after:
            values = _hard_swish(steps, before, after)
        elif (function, target) in (("sigmoid", SOFTMAX), ("tanh", TANH)):
            values = _squashed(steps, source.scale, is_tanh=function == "tanh")
        elif (function, alpha) == ("elu", 1):
            x = before * steps.astype(np.float32)
            values = rounded(
                np.where(x < 0, np.exp(x, dtype=np.float64).astype(np.float32) - 1, x) * (1 / after)
            )
        else:
            values = real_steps(function, alpha, steps, source, target)
    return np.asarray(values + target.zero_point)


def _hard_swish(steps: NDArray[Any], before: np.float32, after: np.float32) -> Any:
    """In 16 bits: x at the output's scale, times a gate that is x / 3 cut to [-1, 1] and moved to [0, 1]."""

    def times(x: Any, factor: np.float32) -> tuple[Any, int]:
        multiplier, shift = map(int, multipliers(factor))
        early = np.clip(x << max(min(shift - 1, 16), 0), INT16.low, INT16.high)
        return (early * min((multiplier + 2**15) >> 16, INT16.high) + 2**14) >> 15, shift

    fine, x = before / np.float32(128), steps << 7
    (value, value_shift), (gate, gate_shift) = times(x, fine / after), times(x, fine / np.float32(3 / 2**15))
    gate = np.clip(2 * gate, INT16.low, INT16.high) if gate_shift > 0 else rounding_shift(gate, -gate_shift)
    return rounding_shift(np.trunc(((gate + 2**15) >> 1) * value / 2**15), max(-value_shift, 0))


def _squashed(steps: NDArray[Any], scale: float, *, is_tanh: bool) -> Any:
    """A sigmoid in 256ths or a tanh in 128ths, from 1 / (1 + e^-|x|) with 27 fraction bits in x."""
    is_far = abs(steps) >= math.floor(15 * 2**27 / 2.0 ** math.frexp(scale * 2**27)[1])
    x = requantize(steps * ~is_far, scale * 2**27)
    upper = _over_one_plus(exp_of_negative(-abs(x), 5 if is_tanh else 4))  # a fifth whole bit doubles x
    if is_tanh:
        near = rounding_shift(np.sign(x) * np.minimum((upper - 2**29) << 2, INT32.high), 24)
    else:
        upper = np.minimum(upper << 1, INT32.high)
        near = rounding_shift(np.select([x > 0, x < 0], [upper, INT32.high - upper], 2**30), 23)
    return np.where(is_far, np.where(steps > 0, 256, -256), near)


def _over_one_plus(x: Any) -> Any:
    """2 / (1 + x) with 29 fraction bits, for x in [0, 1] with 31, by three of Newton's steps."""
    half = (x + 2**31) >> 1
    guess = round(2**29 * 48 / 17) + doubling_high_mul(half, -round(2**29 * 32 / 17))
    for _ in range(3):
        guess = guess + (doubling_high_mul(guess, 2**29 - doubling_high_mul(half, guess)) << 2)
    return guess


def _requantized(source: Quantization, target: Quantization) -> NDArray[Any]:
    return np.asarray(requantize(_INT8 - source.zero_point, source.scale / target.scale) + target.zero_point)


def _encoded(make: Callable[..., NDArray[Any]], *arguments: object) -> bytes:
    return INT8.saturate(make(*arguments)).tobytes()


def exp_of_negative(x: Any, whole_bits: int) -> Any:
    """e^x with 31 fraction bits, for x <= 0 with `whole_bits` before its point.

    A polynomial around -1/8 gives the last quarter, and each further bit of -x is one more factor.
    """
    quarter = 1 << (29 - whole_bits)
    rest = (x & (quarter - 1)) - quarter
    near = (rest << whole_bits) + 2**28
    square = doubling_high_mul(near, near)
    higher = rounding_shift(doubling_high_mul(square, square), 2) + doubling_high_mul(square, near)
    series = near + rounding_shift(doubling_high_mul(higher, round(2**31 / 3)) + square, 1)
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + doubling_high_mul(centre, series)
    for power in range(-2, min(whole_bits, 5)):
        factor = round(2**31 * math.exp(-(2.0**power)))
        result = np.where((rest - x) & (quarter << (power + 2)), doubling_high_mul(result, factor), result)
    return np.where(x == 0, INT32.high, result)


def softmax_table(source: Quantization) -> Table:
    """e^-d for each of 256 distances from the largest value."""
    return Table(INT32.nbytes(len(_INT8)), _exponentials, (source.scale,))


def distance_factor(scale: float) -> tuple[float, int]:
    """What gives a distance 26 fraction bits, and the farthest one that counts."""
    factor = min(scale * 2**26, INT32.high)
    return factor, (31 << 26) >> max(int(multipliers(factor)[1]), 0)


def _exponentials(scale: float) -> bytes:
    (factor, farthest), distances = distance_factor(scale), np.arange(len(_INT8))
    reached = distances <= farthest
    values: NDArray[Any] = exp_of_negative(requantize(-distances * reached, factor), 5) * reached
    return values.astype(np.int32).tobytes()


def sigmoid_table() -> Table:
    """For a recurrent layer's gates, and a sigmoid or a tanh of 16-bit values."""
    return Table(4 * 257, _sigmoids, ())


def _sigmoids() -> bytes:
    """Each point is raised by half of what the line to the next falls short. The last two are the limit."""
    here, middle, after = (65536 * _sigmoid((np.arange(255) + part) / 24) for part in (0, 0.5, 1))
    values: NDArray[Any] = np.append(rounded(here + (middle - (here + after) / 2) / 2), [65535, 65535])
    return values.astype(np.int32).tobytes()


def norm_table(
    source: Quantization,
    target: Quantization,
    element: Format,
    terms: int,
    alpha: float,
    beta: float,
    k: float,
) -> Table:
    """The factor on an LRN's input, by the sum of squares in its window of so many terms."""
    points = 32 * max((terms * element.steps**2).bit_length() - 4, 2) + 1
    return Table(4 * points, _norm_factors, (points, source.scale, target.scale, alpha, beta, k))


def _norm_factors(points: int, source: float, target: float, alpha: float, beta: float, k: float) -> bytes:
    index = np.arange(points)
    sums = np.where(index < 64, index, (32 + index % 32) * 2.0 ** (index // 32 - 1))
    with np.errstate(all="ignore"):
        factors: NDArray[Any] = np.nan_to_num((k + alpha * source**2 * sums) ** -beta * source / target)
    values: NDArray[Any] = rounded(factors.clip(0, 256) * 2**20)
    return values.astype(np.int32).tobytes()
