"""Transposed convolution."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.importing.tensors.windows import Extent
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.export.rescaling import safe_weight_scales
from timlpy._formats.tflite.file.tables import vector
from timlpy._formats.tflite.integers import product_weights, with_weights
from timlpy._formats.tflite.nodes import TfliteNode, as_image, converts
from timlpy._formats.tflite.ops.windows import SAME, VALID, same_padded, windows_of
from timlpy._layers.integers import SCALE
from timlpy._numbers.packing import swap_channels


def _spread(
    node: TfliteNode,
    x: TensorView,
    weights: dict[str, Array],
    strides: Sequence[int],
    is_same: bool,
    area: Sequence[int],
) -> TensorView:
    """The weight has the axes (output, row, col, input). An extent is a window over the output."""
    weight, extents = weights["weight"], []
    if weight.shape[3] != x.shape[3] or x.sizes[0] != 1:
        raise Unsupported(f"weights of shape {weight.shape} for an input of shape {x}")
    for size, made, kernel, stride in zip(x.shape[1:3], area, weight.shape[1:3], strides, strict=True):
        extent = Extent(made, kernel, stride, 1, 0, 0)
        if min(made, stride) < 1:
            raise Unsupported(f"an output of {list(area)} with strides {list(strides)}")
        before = same_padded(extent).before if is_same else 0
        extents.append(extent._replace(before=before, after=(size - 1) * stride + kernel - before - made))
        if -extents[-1].after >= stride:
            raise Unsupported(
                f"an output of {list(area)}, which its kernels don't reach from an input of shape {x}"
            )
    x = as_image(x)
    settings = {"channel": len(weight), "kernel": weight.shape[1:3], "stride": tuple(strides)}
    settings["padding"] = (*(each.before for each in extents), *(max(each.after, 0) for each in extents))
    settings["output_padding"] = tuple(max(-each.after, 0) for each in extents)
    step = Step("ConvTranspose", (x.step,), (len(weight), *area), settings)
    y = TensorView.over(step, (1, *area, len(weight)), (0, 3, 1, 2), x.batch)
    order = (0, 3, 1, 2) if "weight" + SCALE in weights else (3, 0, 1, 2)
    return with_weights(node, y, weights | {"weight": weight.transpose(order)})


@converts("TRANSPOSE_CONV")
def _transpose_conv(node: TfliteNode) -> TensorView:
    strides = node.option("StrideH"), node.option("StrideW")
    x, weights, is_same = node.view(2, rank=4), product_weights(node, 3), node.option("Padding") == SAME
    return _spread(node, x, weights, strides, is_same, node.integers(0)[1:3])


@converts("custom Convolution2DTransposeBias")
def _mediapipe_transpose_conv(node: TfliteNode) -> TensorView:
    """Its options are three integers: 1 for "same" padding, and the strides across and down."""
    options = vector(node.operator.table.CustomOptionsAsNumpy())[:12].tobytes().ljust(12, b"\0")
    padding, across, down = struct.unpack("<3i", options)
    x = node.view(rank=4)
    weights = product_weights(node, 2)
    area = [
        (size - 1) * stride + kernel - (max(kernel - (size - 1) % stride - 1, 0) if padding == 1 else 0)
        for size, kernel, stride in zip(
            x.shape[1:3], weights["weight"].shape[1:3], (down, across), strict=True
        )
    ]
    return _spread(node, x, weights, (down, across), padding == 1, area)


@writes("conv_transpose")
def _write_conv_transpose(tfl: Builder, ctx: LayerContext) -> Tensor:
    """TFLite's has no groups and no dilation, so the kernel gets zeros in their place."""
    x, extents, channel, groups = ctx.image(), windows_of(ctx), ctx.layer.channel, ctx.settings.groups
    rows, cols = extents
    area = (*ctx.layer._shape[1:],) if len(ctx.shape) == 3 else (ctx.layer._shape[0], 1)

    def kernels() -> Iterator[Array]:
        weight = ctx.read("weight") if ctx.numbers else swap_channels(ctx.read("weight"), groups)
        for output, taps in enumerate(weight.reshape(channel, -1, rows.kernel, cols.kernel)):
            kernel = np.zeros((rows.span, cols.span, groups, len(taps)), weight.dtype)
            kernel[:: rows.dilation, :: cols.dilation, output * groups // channel] = np.moveaxis(taps, 0, -1)
            yield kernel

    twins = [same_padded(each._replace(size=size)) for each, size in zip(extents, area, strict=True)]
    is_same = all(
        (twin.before, twin.count()) == (each.before, each.size)
        for twin, each in zip(twins, extents, strict=True)
    )
    made = area
    if (
        not is_same
    ):  # pixels that no kernel reaches have the bias too, so the input gets zeros that reach them
        needed = [
            max(math.ceil((each.before + size - each.span) / each.stride) + 1, each.size)
            for each, size in zip(extents, area, strict=True)
        ]
        x = tfl.pad(x, {axis: (0, size - x.shape[axis]) for axis, size in enumerate(needed, 1)})
        made = tuple((size - 1) * each.stride + each.span for each, size in zip(extents, needed, strict=True))
    shape = (1, *made, channel)
    weights = ctx.weights("weight", (channel, rows.span, cols.span, x.shape[3]), kernels())
    biases = ctx.read("bias") if ctx.settings.bias else np.zeros(channel)
    if ctx.numbers and x.quantization:
        integers = (values for _, values in ctx.rows("weight"))
        weights.scales = safe_weight_scales(
            ctx.read("weight" + SCALE), integers, biases, x.quantization, ctx.numbers
        )
    bias = ctx.bias("bias", [biases], channel, x.quantization, weights, ctx.widest_bias())
    options = {"Padding": SAME if is_same else VALID, "StrideH": rows.stride, "StrideW": cols.stride}
    inputs = tfl.integers("shape", shape), weights, x, bias
    y = tfl.op("TRANSPOSE_CONV", *inputs, shape=shape, numbers=ctx.numbers, **options)
    if is_same:
        return y
    kept = [range(each.before, each.before + size) for each, size in zip(extents, area, strict=True)]
    return tfl.select(y, dict(enumerate(kept, 1)))
