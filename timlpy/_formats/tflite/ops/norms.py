"""Reductions and normalisations."""

from __future__ import annotations

import math

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.moves import without
from timlpy._formats.importing.tensors.reductions import index_along, normalised, pooled, reduced
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.importing.tensors.windows import Extent
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.nodes import TfliteNode, converts
from timlpy._formats.tflite.ops.activations import write_power
from timlpy._formats.tflite.ops.scaling import write_affine
from timlpy._formats.tflite.ops.windows import write_mean

_LEAST_NORM = 1e-6  # as in TFLite


@converts("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def _reduce(node: TfliteNode) -> TensorView:
    x = node.view()
    axes = {axis_of(axis, x.ndim) for axis in node.integers(1)}
    if node.kind in ("SUM", "REDUCE_MIN"):
        y = reduced(node.file, "ReduceSum" if node.kind == "SUM" else "ReduceMin", x, axes)
    elif (y := pooled(x, axes, "mean" if node.kind == "MEAN" else "max")) is not x:
        y = node.computed(y) if node.kind == "MEAN" else node.kept(y)
    return y if node.option("KeepDims") else y.reshape(without(y.shape, axes))


@converts("ARG_MAX", gives_indices=True)
def _arg_max(node: TfliteNode) -> TensorView:
    x, axes = node.view(), node.integers(1)
    if len(axes) != 1 or node.output.type not in ("INT32", "INT64"):
        raise Unsupported(
            f"axes {axes[:20]} and {node.output.type} indices; expected one, and INT32 or INT64"
        )
    axis = axis_of(axes[0], x.ndim)
    return index_along(x, axis, "ArgMax").reshape(without(x.shape, [axis]))


@writes("arg_max")
def _write_arg_max(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, axis = ctx.input(), ctx.axis(ctx.settings.axis)
    if x.is_16_bit:  # which no runtime's ARG_MAX reads
        x = tfl.converted(x, None)
    int32, float32 = tflite.TensorType.INT32, tflite.TensorType.FLOAT32
    indices = tfl.op(
        "ARG_MAX", x, tfl.integers("axis", [axis]), shape=without(x.shape, [axis]), OutputType=int32
    )
    indices.dtype, indices.scales = np.dtype(np.int32), ()
    return tfl.op("CAST", indices, InDataType=int32, OutDataType=float32)


@converts("L2_NORMALIZATION")
def _l2_normalization(node: TfliteNode) -> TensorView:
    x = node.operand()
    return normalised(node.file, "ReduceL2", x, x.ndim - 1, _LEAST_NORM)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def _lrn(node: TfliteNode) -> TensorView:
    x = node.view(rank=4).by_channel([3])
    settings = {"alpha": node.option("Alpha"), "beta": node.option("Beta"), "k": node.option("Bias")}
    radius = min(node.option("Radius"), x.shape[3])
    return x.of(x.step.then("Norm", size=2 * radius + 1, scaled=False, **settings))


@writes("norm")
def _write_norm(tfl: Builder, ctx: LayerContext) -> Tensor:
    """TFLite's is for floats only."""
    x, settings = tfl.converted(ctx.image(), None), ctx.settings
    tfl.inexact += [tfl.scope] if ctx.numbers else []
    size, alpha, beta, k = settings.size, settings.alpha, settings.beta, settings.k
    if settings.region == "cross_map":
        tfl.micro_lacks("LOCAL_RESPONSE_NORMALIZATION")
        alpha /= size if settings.scaled else 1
        y = tfl.op("LOCAL_RESPONSE_NORMALIZATION", x, Radius=size // 2, Alpha=alpha, Beta=beta, Bias=k)
        return tfl.converted(y, ctx.numbers)
    kernel = size if settings.region == "in_map_2d" else 1, size
    extents = [
        Extent(length, each, 1, 1, each // 2, each // 2)
        for length, each in zip(x.shape[1:3], kernel, strict=True)
    ]
    squares = write_mean(tfl, tfl.op("MUL", x, x), extents, count_padding=True)
    base = tfl.op("ADD", tfl.op("MUL", squares, alpha * (1 if settings.scaled else math.prod(kernel))), k)
    return tfl.converted(tfl.op("MUL", x, write_power(tfl, base, -beta)), ctx.numbers)


@writes("layer_norm", "group_norm")
def _write_standardising(tfl: Builder, ctx: LayerContext) -> Tensor:
    ctx = ctx.dequantized()
    whole = ctx.image()
    if ctx.layer._kind == "layer_norm":
        x, axes = whole, [3]
    else:
        groups = ctx.settings.groups
        x = tfl.reshape(whole, (1, math.prod(whole.shape[1:3]), groups, whole.shape[3] // groups))
        axes = [1, 3]

    def mean(values: Tensor) -> Tensor:
        shape = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
        return tfl.op("MEAN", values, tfl.integers("axes", axes), shape=shape, KeepDims=True)

    centred = tfl.op("SUB", x, mean(x))
    variance = tfl.op("ADD", mean(tfl.op("MUL", centred, centred)), ctx.settings.eps)
    y = tfl.reshape(tfl.op("MUL", centred, tfl.op("RSQRT", variance)), whole.shape)
    return write_affine(tfl, y, ctx.read("weight"), ctx.read("bias"))
