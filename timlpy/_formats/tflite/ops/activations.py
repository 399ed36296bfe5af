"""Functions of one value, Softmax, and the conversions between floats and integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
)
from timlpy._formats.importing.tensors.scaling import affine, clip, prelu
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, Map, writes
from timlpy._formats.tflite.export.rescaling import for_squashing, saturated
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.integers import relabelled
from timlpy._formats.tflite.nodes import TfliteNode, converts
from timlpy._layers.integers import slope_integers
from timlpy._numbers.formats import INT8, INT16

_PLAIN = {op: op.lower() for op in ("TANH", "HARD_SWISH", "ELU", "EXP", "LOG", "SQRT", "ABS")}
_PLAIN["LOGISTIC"] = "sigmoid"
_OPS = {function: op for op, function in _PLAIN.items()}
_CLAMPS = schema.FUSED_CLAMPS | {"RELU_0_TO_1": (0.0, 1.0)}


@converts(*_PLAIN)
def _plain(node: TfliteNode) -> TensorView:
    x = node.operand()
    if node.kind == "LOGISTIC" and x.ndim == 2 and x.sizes[0] == 1:
        x = x.by_channel([1])  # so that no Reshape follows a final sigmoid, which chooses the default loss
    return node.computed(x.apply(_PLAIN[node.kind]))


@converts("RSQRT", "SQUARE")
def _power(node: TfliteNode) -> TensorView:
    return node.computed(node.operand().apply("power", alpha=2 if node.kind == "SQUARE" else -0.5))


@converts("GELU")
def _gelu(node: TfliteNode) -> TensorView:
    return node.computed(node.operand().apply("gelu_tanh" if node.option("Approximate") else "gelu"))


@converts("LEAKY_RELU")
def _leaky_relu(node: TfliteNode) -> TensorView:
    return node.computed(node.operand().apply("leaky_relu", alpha=node.option("Alpha")))


@converts(*_CLAMPS)
def _clamp(node: TfliteNode) -> TensorView:
    return node.computed(clip(node.operand(), *_CLAMPS[node.kind]))


@converts("PRELU")
def _prelu(node: TfliteNode) -> TensorView:
    y = prelu(node.file, node.operand(), node.floats(1))
    stored = node.stored(1, INT8)
    return node.computed(y, slope=stored[1]) if stored else y


@converts("SOFTMAX", "LOG_SOFTMAX")
def _softmax(node: TfliteNode) -> TensorView:
    x, is_log = node.view(), node.kind == "LOG_SOFTMAX"
    x, beta = x.by_channel([x.ndim - 1]), 1 if is_log else node.option("Beta")
    numbers = x.step.quantization if node.is_integer and beta > 0 else None
    output = numbers and (numbers.after(node.kind.lower()) or node.output.quantization)
    if numbers:
        x = relabelled(x, numbers := numbers._replace(scale=float(np.float32(numbers.scale * beta))))
    elif beta != 1:
        x = affine(node.file, x, beta)
    step = x.step.then("Softmax", log=is_log)
    step.quantized = output and layer_numbers(output, [numbers])
    return x.of(step)


@converts("QUANTIZE", "DEQUANTIZE", "CAST")
def _convert(node: TfliteNode) -> TensorView:
    """Each layer says what it takes, so there is nothing to add. An Input can quantize its samples itself."""
    x, numbers = node.view(), node.output.quantization
    if node.kind == "CAST" and (numbers or x.step.quantized) and not node.described(0).is_float:
        raise Unsupported("a cast of quantized integers; expected DEQUANTIZE")
    if numbers and node.has_the_input and not x.step.quantized:
        x.step.quantized = layer_numbers(numbers, (numbers,))
    return x


def write_clamp(
    tfl: Builder, x: Tensor, low: float, high: float, numbers: QuantizedType | None = None
) -> Tensor:
    """An integer RELU may change the scale. The other operators of TFLite Micro may not."""
    if x.quantization == numbers and tfl.fuses(x, (low, high)):
        return x
    if (low, high) == _CLAMPS["RELU"]:
        return tfl.op("RELU", x, numbers=numbers)
    x = tfl.converted(x, numbers)
    if (low, high) == _CLAMPS["RELU6"] and not numbers:
        return tfl.op("RELU6", x)
    if low > -math.inf and not (numbers and numbers.stored(low) == numbers.element.low):
        x = tfl.op("MAXIMUM", x, low)
    if high < math.inf and not (numbers and numbers.stored(high) == numbers.element.high):
        x = tfl.op("MINIMUM", x, high)
    return x


@writes("clip")
def _write_clip(tfl: Builder, ctx: LayerContext) -> Map:
    low, high, x = ctx.settings.low, ctx.settings.high, ctx.maps[0]
    limits = -math.inf if low is None else low, math.inf if high is None else high
    return x._replace(tensor=write_clamp(tfl, x.tensor, *limits, ctx.numbers))


def _softplus(tfl: Builder, x: Tensor) -> Tensor:
    """max(x, 0) + log(1 + exp(-|x|)), which can't overflow."""
    small = tfl.op("EXP", tfl.op("NEG", tfl.op("ABS", x)))
    return tfl.op("ADD", tfl.op("RELU", x), tfl.op("LOG", tfl.op("ADD", small, 1)))


def _elu(tfl: Builder, x: Tensor, alpha: float) -> Tensor:
    below = tfl.op("MUL", tfl.op("ELU", tfl.op("MINIMUM", x, 0)), alpha)
    return tfl.op("ADD", tfl.op("RELU", x), below)


def _gelu_tanh(tfl: Builder, x: Tensor, _: float) -> Tensor:
    """(1 + tanh(z)) / 2 is sigmoid(2 * z)."""
    slope = 2 * math.sqrt(2 / math.pi)
    factor = tfl.op("ADD", tfl.op("MUL", tfl.op("MUL", x, x), 0.044715 * slope), slope)
    return tfl.op("MUL", x, tfl.op("LOGISTIC", tfl.op("MUL", x, factor)))


def _exact_gelu(tfl: Builder, x: Tensor, _: float) -> Tensor:
    tfl.micro_lacks("GELU")
    return tfl.op("GELU", x)


def write_power(tfl: Builder, x: Tensor, exponent: float) -> Tensor:
    if op := {2: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}.get(exponent):
        return tfl.op(op, x)
    if exponent == -1:
        return tfl.op("DIV", tfl.like(x, 1), x)
    tfl.micro_lacks("POW")
    return tfl.op("POW", x, exponent)


_SPELLED: dict[str, Callable[[Builder, Tensor, float], Tensor]] = {
    "elu": _elu,
    "silu": lambda tfl, x, _: tfl.op("MUL", x, tfl.op("LOGISTIC", x)),
    "hard_sigmoid": lambda tfl, x, _: tfl.op("MUL", write_clamp(tfl, tfl.op("ADD", x, 3), 0, 6), 1 / 6),
    "softplus": lambda tfl, x, _: _softplus(tfl, x),
    "mish": lambda tfl, x, _: tfl.op("MUL", x, tfl.op("TANH", _softplus(tfl, x))),
    "gelu": _exact_gelu,
    "gelu_tanh": _gelu_tanh,
    "reciprocal": lambda tfl, x, _: write_power(tfl, x, -1),
    "power": write_power,
}
_UNBOUNDED = ("exp", "log", "reciprocal", "power")
# TFLite Micro's sum of the exponentials overflows with more, and in int8 it aborts.
_MOST_CLASSES = {("SOFTMAX", INT8): 511, ("LOG_SOFTMAX", INT8): 4095, ("SOFTMAX", INT16): 2**16}


def _shifts_fit(source: QuantizedType, target: QuantizedType) -> bool:
    """Those of an int8 HARD_SWISH, which works in 16 bits."""
    return source.scale >= 2**-8 * target.scale and 2**-21 <= source.scale < 2**21


def _has_integer_op(function: str, alpha: float, source: QuantizedType, target: QuantizedType) -> bool:
    """Whether the runtimes have the function for these numbers."""
    if function in ("sigmoid", "tanh"):
        return target == source.after(function)
    if function == "abs" or source.element == INT16:
        return function == "abs"
    if function == "hard_swish":
        return source.scale < 128 * target.scale and _shifts_fit(source, target)
    return function == "elu" and alpha == 1


def write_function(
    tfl: Builder, x: Tensor, function: str, alpha: float, numbers: QuantizedType | None
) -> Tensor:
    if function in ("relu", "relu6"):
        return write_clamp(tfl, x, *_CLAMPS[function.upper()], numbers)
    if function == "leaky_relu":
        return tfl.op("LEAKY_RELU", x, numbers=numbers, Alpha=alpha)
    if numbers and x.quantization and not _has_integer_op(function, alpha, x.quantization, numbers):
        y = write_function(tfl, tfl.converted(x, None), function, alpha, None)
        if numbers.element == INT16 or (
            function == "hard_swish" and not _shifts_fit(x.quantization, numbers)
        ):
            tfl.inexact.append(tfl.scope)
        if (
            function in _UNBOUNDED
            or numbers.element.steps * x.quantization.scale + 1 >= 2**30 * numbers.scale
        ):
            y = saturated(tfl, y, numbers)
        return tfl.converted(y, numbers)
    if function in ("sigmoid", "tanh"):
        x = for_squashing(tfl, x)
    if function in _OPS and (function != "elu" or alpha == 1):
        return tfl.op(_OPS[function], x, numbers=numbers)
    return _SPELLED[function](tfl, x, alpha)


@writes("nonlinear")
def _write_nonlinear(tfl: Builder, ctx: LayerContext) -> Tensor | Map:
    function, x = ctx.settings.function, ctx.maps[0]
    if function != "prelu":
        return x._replace(tensor=write_function(tfl, x.tensor, function, ctx.settings.alpha, ctx.numbers))
    slopes: Array = ctx.read("weight")
    numbers = None
    if ctx.numbers:
        slopes, pair = slope_integers(ctx.layer, slopes)
        numbers = QuantizedType(*pair, INT8)
    return tfl.op(
        "PRELU", ctx.image(), tfl.constant("weight", slopes.reshape(1, 1, -1), numbers), numbers=ctx.numbers
    )


@writes("softmax")
def _write_softmax(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, kind = ctx.input(), "LOG_SOFTMAX" if ctx.settings.log else "SOFTMAX"
    options: dict[str, Any] = {} if ctx.settings.log else {"Beta": 1.0}
    if ctx.numbers and x.shape[-1] > _MOST_CLASSES.get((kind, ctx.numbers.element), 0):
        tfl.inexact.append(tfl.scope)
        y = tfl.op(kind, tfl.converted(x, None), **options)
        return tfl.converted(saturated(tfl, y, ctx.numbers) if ctx.settings.log else y, ctx.numbers)
    return tfl.op(kind, for_squashing(tfl, x), numbers=ctx.numbers, **options)


@writes("dropout")
def _write_dropout(tfl: Builder, ctx: LayerContext) -> Map:
    return ctx.maps[0]
