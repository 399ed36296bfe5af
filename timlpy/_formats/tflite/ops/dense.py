"""Products with a constant matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.export.rescaling import safe_weight_scales
from timlpy._formats.tflite.file.tables import offset_of
from timlpy._formats.tflite.integers import product_weights, with_weights
from timlpy._formats.tflite.nodes import TfliteNode, converts

_QUANT_SPEC = 5  # the slot of that field in FullyConnectedOptions


def _linear(node: TfliteNode, x: TensorView, weights: dict[str, Array]) -> TensorView:
    """Each run of as many values as the matrix has columns is a row. An image is read as it is stored."""
    count, features = weights["weight"].shape
    x = x.reshape((math.prod(x.shape) // features, features))
    x.keep_samples_apart([1])
    rows = x.sizes[:1] if x.sizes[0] > 1 else ()
    step = Step("Linear", (x.lay((0, 1), (*rows, features)),), (*rows, count), {"channel": count})
    return with_weights(node, TensorView.over(step, (x.sizes[0], count), (0, 1), x.batch), weights)


def check_fully_connected(node: TfliteNode) -> None:
    if node.option("WeightsFormat") or node.constant(1).ndim != 2:
        raise Unsupported(f"weights of shape {node.constant(1).shape}; expected a matrix, not shuffled")
    if offset_of(node.operator.options, _QUANT_SPEC):
        raise Unsupported("a quant_spec; expected the quantization of its tensors alone")


@converts("FULLY_CONNECTED")
def _fully_connected(node: TfliteNode) -> TensorView:
    check_fully_connected(node)
    y = _linear(node, node.view(), product_weights(node, 2))
    return y.reshape((*node.view().shape[:-1], y.shape[1])) if node.option("KeepNumDims") else y


@converts("BATCH_MATMUL")
def _batch_matmul(node: TfliteNode) -> TensorView:
    if not node.is_constant(1):
        raise Unsupported("a computed right side, as in attention; expected a constant")
    x, shape, is_turned = node.view(), node.constant(1).shape, node.option("AdjY")
    if node.option("AdjX"):
        x = x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    if (
        not 2 <= len(shape) <= x.ndim
        or math.prod(shape[:-2]) != 1
        or shape[-1 if is_turned else -2] != x.shape[-1]
    ):
        raise Unsupported(f"weights of shape {shape} for a tensor of shape {x}; expected one matrix")
    weights = product_weights(node, 2, len(shape) - (2 if is_turned else 1))
    matrix = weights["weight"].reshape(shape[-2:])
    y = _linear(node, x, weights | {"weight": matrix if is_turned else matrix.T})
    return y.reshape((*x.shape[:-1], y.shape[1]))


def write_product(
    ctx: LayerContext,
    kind: str,
    x: Tensor,
    shape: Sequence[int],
    arrange: Callable[[Iterator[Array]], Iterator[Array]],
    options: dict[str, Any],
) -> Tensor:
    """A Conv or a Linear, whose rows of weights `arrange` puts in the file's order."""
    folded: list[tuple[Array, Array]] = []

    def rows() -> Iterator[Array]:
        for span, values in ctx.rows("weight"):
            for factors, _ in folded:
                values = values * factors[span].reshape(-1, *[1] * (values.ndim - 1))
            yield values

    def biases() -> Iterator[Array]:
        values = ctx.read("bias") if ctx.settings.bias else np.zeros(ctx.layer.channel)
        for factors, shifts in folded:
            values = values * factors + shifts
        yield values

    weights = ctx.weights("weight", shape, arrange(rows()), axis=3 if kind == "DEPTHWISE_CONV_2D" else 0)
    if ctx.numbers and x.quantization:
        scales = safe_weight_scales(
            ctx.read("weight_scale"), rows(), next(biases()), x.quantization, ctx.numbers
        )
        is_one = kind == "FULLY_CONNECTED" and bool((scales == scales[0]).all())
        weights.scales = scales[:1] if is_one else scales
        # TFLite Micro unpacks weights only for int8 maps, and those of a matrix only if they have one scale.
        weights.is_packed = weights.has_4_bits and not x.is_16_bit and (is_one or kind != "FULLY_CONNECTED")
    element = ctx.widest_bias() if kind == "DEPTHWISE_CONV_2D" else None
    bias = ctx.bias("bias", biases(), ctx.layer.channel, x.quantization, weights, element)
    if x.is_16_bit and bias.type == "INT32":
        options = options | {"QuantizedBiasType": tflite.TensorType.INT32}
    y = ctx.tfl.op(kind, x, weights, bias, numbers=ctx.numbers, **options)
    if not (weights.producer or ctx.numbers):  # or else folding would round them again
        ctx.tfl.operators[-1].folded = folded
    return y


@writes("linear")
def _write_linear(tfl: Builder, ctx: LayerContext) -> Tensor:
    source, (count, features) = ctx.maps[0], ctx.layer._parameters["weight"].shape
    if len(ctx.shape) == 3:  # the columns follow the image, which stays as it lies
        x, order = source.tensor, source.order
    else:
        x, order = ctx.input(), (0,)
    x = tfl.reshape(x, (math.prod(ctx.shape) // features, features))

    def columns(pieces: Iterator[Array]) -> Iterator[Array]:
        split = ctx.shape if len(order) == 3 else (features,)
        return (piece.reshape(-1, *split).transpose(0, *(axis + 1 for axis in order)) for piece in pieces)

    return write_product(
        ctx, "FULLY_CONNECTED", x, (count, features), columns, {"shape": (x.shape[0], count)}
    )
