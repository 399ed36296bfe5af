"""Keeps the factors of integer operators within what the runtimes can compute."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
)
from timlpy._formats.tflite.export.builder import Builder, Operator, Tensor
from timlpy._numbers.formats import INT8, INT16

_LONGEST_STEP = INT8.steps  # from a zero point
_SATURATING = 255.5  # with this factor any sum but 0 saturates, and XNNPACK refuses 256
_ADD_HEADROOM = {INT8: 2**20, INT16: 2**15}
_LARGEST_WIDE_FACTOR = 2**14  # on a 64-bit sum, which must still be shifted to the right
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# Our tables saturate, where these would wrap at 32 bits.
_WRAPPING = ("QUANTIZE", "RELU", "LEAKY_RELU", "PRELU", "ABS", "ELU")
_FACTOR_LIMITS = {
    INT8: {
        **dict.fromkeys(_WRAPPING, 2**22),
        # These would shift by more bits than a word has.
        **dict.fromkeys(("MUL", "MEAN", "LOGISTIC", "TANH", _LSTM), 2**29),
    },
    INT16: {
        **dict.fromkeys(_WRAPPING, 2**15),
        **dict.fromkeys(("LOGISTIC", "TANH"), 2**17),
        **dict.fromkeys(("MUL", "MEAN"), 2**29),
        _LSTM: _LARGEST_WIDE_FACTOR,
    },
}


def saturated(tfl: Builder, x: Tensor, numbers: QuantizedType) -> Tensor:
    """Floats that QUANTIZE can take. It wraps at 32 bits, as for log(0) or a huge value before a ReLU."""
    limit = (numbers.element.steps + 1) * numbers.scale
    return tfl.op("MINIMUM", tfl.op("MAXIMUM", x, -limit), limit)


def relabel(tfl: Builder, x: Tensor, scale: float) -> Tensor:
    """The same integers, with another scale."""
    before = x.quantization
    assert before is not None
    one = tfl.constant("scale", [1], QuantizedType(scale / before.scale, 0, before.element))
    return tfl.op("MUL", x, one, numbers=before._replace(scale=scale))


def for_squashing(tfl: Builder, x: Tensor) -> Tensor:
    """The input of a Softmax, a sigmoid or a tanh. At either scale, its values count as zeros."""
    return relabel(tfl, x, 2.0**-25) if x.quantization and x.quantization.scale <= 2.0**-26 else x


def write_add(tfl: Builder, a: Tensor, b: Tensor, numbers: QuantizedType | None) -> Tensor:
    """An integer ADD aborts unless its last factor is below 1. A larger one gets an operator of its own."""
    if not (numbers and a.quantization and b.quantization):
        return tfl.op("ADD", a, b)
    unit = 2 * max(a.quantization.scale, b.quantization.scale) / _ADD_HEADROOM[numbers.element]
    if unit < numbers.scale:
        return tfl.op("ADD", a, b, numbers=numbers)
    whole = tfl.op("ADD", a, b, numbers=numbers._replace(scale=float(np.float32(unit * (1 + 2**-20)))))
    return tfl.converted(relabel(tfl, whole, min(unit, numbers.scale * 2**numbers.element.bits)), numbers)


def safe_weight_scales(
    scales: Array, rows: Iterable[Array], biases: Array, source: QuantizedType, target: QuantizedType
) -> Array:
    """Scales that runtimes take, with the same results."""
    ratio = source.scale / target.scale
    factors = ratio * scales.astype(np.float64)
    if source.element == INT16:
        if factors.max() >= _LARGEST_WIDE_FACTOR:
            raise _overflow(factors.max())
        return scales
    is_large = factors > _SATURATING
    if not is_large.any():
        return scales
    sizes = [abs(piece.astype(np.int32)).reshape(len(piece), -1).sum(axis=1) for piece in rows]
    largest_sums = _LONGEST_STEP * np.concatenate(sizes).astype(np.float64) + abs(biases.astype(np.float64))
    if (is_large & (largest_sums * 2 * factors >= 2**31)).any():  # the layer's own integers may wrap
        raise _overflow(factors.max())
    return np.where(is_large, _SATURATING / ratio, scales).astype(np.float32)


def check_factors(operator: Operator) -> None:
    """Refuses an operator whose factor is too large."""
    maps = [tensor.quantization for tensor in operator.inputs if tensor and tensor.quantization]
    output = operator.output and operator.output.quantization
    if not (maps and output and operator.kind in _FACTOR_LIMITS[maps[0].element]):
        return
    factor = maps[0].scale / output.scale
    if operator.kind == "MUL":
        factor *= maps[1].scale
    elif operator.kind == "PRELU":
        factor *= max(_LONGEST_STEP * maps[1].scale, 1)
    elif operator.kind == _LSTM:  # its gates have 12 fraction bits
        factor = maps[0].scale * max(weights.scale for weights in maps[1:5]) * 2**12
    elif operator.kind == "LEAKY_RELU":
        factor *= max(abs(operator.options["Alpha"]), 1)
    if factor >= _FACTOR_LIMITS[maps[0].element][operator.kind]:
        raise _overflow(factor)


def _overflow(factor: float) -> Unsupported:
    return Unsupported(f"its scales multiply its integers by {factor:.3g}, which could overflow in TFLite")
