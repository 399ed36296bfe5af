"""Writing a factor and a shift for each channel: Scale, BatchNorm and the Input's preprocessing."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
)
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, Map, writes
from timlpy._formats.tflite.export.rescaling import relabel, safe_weight_scales, write_add
from timlpy._formats.tflite.ops.windows import VALID
from timlpy._layers.integers import SCALE, preprocessing_of
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT8, INT16, INT32, INT64


def write_affine(tfl: Builder, x: Tensor, factors: Array, shifts: Array) -> Tensor:
    if (factors != 1).any():
        x = tfl.op("MUL", x, tfl.constant("weight", np.atleast_1d(factors)))
    return tfl.op("ADD", x, tfl.constant("bias", np.atleast_1d(shifts))) if shifts.any() else x


def _integer_affine(ctx: LayerContext, x: Tensor, stored: Mapping[str, Array]) -> Tensor:
    """A product, if one scale will do and there is no bias; or else a depthwise convolution of one tap."""
    tfl, weights, scales = ctx.tfl, stored["weight"], stored["weight" + SCALE]
    biases = stored.get("bias", np.zeros(len(weights)))
    lowest = min(weights.min(), 0)
    highest = max(weights.max(), 0)
    pixels = math.prod(x.shape) // len(weights)
    source = x.quantization
    assert source is not None and ctx.numbers is not None
    element = ctx.numbers.element
    rounds_as_mul = element == INT8 or ctx.inner("factor")
    if (
        rounds_as_mul
        and not biases.any()
        and (scales == scales[0]).all()
        and highest - lowest <= element.steps
    ):
        zero_point = int(np.clip(0, element.low - lowest, element.high - highest))
        numbers = QuantizedType(float(scales[0]), zero_point, element)
        factors = tfl.constant("weight", weights + zero_point, numbers)
        x = tfl.reshape(x, (1, pixels, len(weights)))
        return tfl.op("MUL", x, factors, numbers=ctx.numbers)
    if max(-lowest, highest) > INT8.high:
        raise Unsupported("its integer factors need more than 8 bits")
    if (len(x.shape), x.shape[-1]) != (4, len(weights)):
        x = tfl.reshape(x, (1, 1, pixels, len(weights)))
    scales = safe_weight_scales(scales, [weights], biases, source, ctx.numbers)
    taps = Tensor(
        f"{tfl.scope}.weight", (1, 1, 1, len(weights)), np.dtype(np.int8), scales, axis=3, pieces=[weights]
    )
    bias = ctx.bias("bias", [biases], len(weights), source, taps, INT64 if element == INT16 else INT32)
    options = {"Padding": VALID, "StrideH": 1, "StrideW": 1, "DepthMultiplier": 1}
    return tfl.op("DEPTHWISE_CONV_2D", x, taps, bias, numbers=ctx.numbers, **options)


@writes("scale", "batch_norm")
def _write_scale(tfl: Builder, ctx: LayerContext) -> Tensor | Map:
    numbers, source = ctx.layer._quantized, ctx.maps[0]
    stored = {key: ctx.read(key) for key in ctx.layer._parameters}
    if numbers and numbers.folded:
        return source
    if addend := ctx.inner("addend"):
        return write_add(tfl, ctx.input(), tfl.constant("bias", stored["bias"], addend), ctx.numbers)
    if numbers:
        return _integer_affine(ctx, ctx.input(), stored)
    real = {key: values.astype(np.float64) for key, values in stored.items()}
    factors, shifts = fold_affine(**real, eps=getattr(ctx.settings, "eps", 0.0))
    product = tfl.open_operator(source.tensor)
    # A Reshape or a Transpose between the two may have made other values the channels.
    is_by_channel = source.order[-1] == (0 if len(ctx.shape) == 3 else len(ctx.shape) - 1)
    if product and product.folded is not None and is_by_channel and source.tensor.shape[-1] == len(factors):
        product.folded.append((factors, shifts))
        return source
    return write_affine(tfl, ctx.input(), factors, shifts)


@writes("input")
def _write_input(tfl: Builder, ctx: LayerContext) -> Tensor | Map:
    """The border and the crop come first, as for our own integers."""
    layer, source = ctx.layer, ctx.maps[0]
    top, left, bottom, right = layer.input_params.padding
    mean, scale = (
        np.asarray(0 if getattr(ctx.settings, key) is None else getattr(ctx.settings, key), np.float32)
        for key in ("mean", "scale")
    )
    x = source.tensor
    if mean.ndim == 3:
        mean = np.pad(mean, ((0, 0), (top, bottom), (left, right))).transpose(1, 2, 0)
    if len(source.shape) == 3 and (layer._shape != source.shape or top or left or bottom or right):
        x = tfl.pad(x, {1: (top, bottom), 2: (left, right)})
        rows, cols = (
            range((size - kept) // 2, (size + kept) // 2)
            for size, kept in zip(x.shape[1:3], layer._shape[1:], strict=True)
        )
        x = tfl.select(x, {1: rows, 2: cols})
        mean = mean[rows.start : rows.stop, cols.start : cols.stop] if mean.ndim == 3 else mean
    if not ctx.numbers:
        x = tfl.op("SUB", x, tfl.constant("mean", np.atleast_1d(mean))) if mean.any() else x
        x = write_affine(tfl, x, scale, np.zeros(1))
    elif stored := preprocessing_of(layer):
        x = _integer_affine(ctx, x, stored)
    elif x.quantization != ctx.numbers:  # the integers stay, and stand for the scaled values
        x = relabel(tfl, x, ctx.numbers.scale)
    return Map(x, layer._shape, source.order)
