"""Convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import MixesSamples, TensorView
from timlpy._formats.importing.tensors.windows import Extent, Plane, auto_padded
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.integers import product_weights, with_weights
from timlpy._formats.tflite.nodes import TfliteNode, converts
from timlpy._formats.tflite.ops.dense import write_product

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
SAME, VALID = tflite.Padding.SAME, tflite.Padding.VALID


def same_padded(extent: Extent) -> Extent:
    return auto_padded(extent, "SAME_UPPER")


def _extents(node: TfliteNode, kernel: Sequence[int]) -> list[Extent]:
    extents, padding = [], node.option("Padding")
    for size, length, axis in zip(node.view(rank=4).shape[1:3], kernel, "HW", strict=True):
        dilation = node.option(f"Dilation{axis}Factor")
        extent = Extent(size, length, node.option(f"Stride{axis}"), 1 if dilation is None else dilation, 0, 0)
        if min(extent[:4]) < 1 or padding not in (SAME, VALID):
            raise Unsupported(
                f"a kernel of {length} with stride {extent.stride}, "
                f"dilation {extent.dilation} and padding {padding}"
            )
        extents.append(same_padded(extent) if padding == SAME else extent)
    if min(extent.count() for extent in extents) < 1:
        raise Unsupported(f"a kernel of {list(kernel)} that is larger than its input of shape {node.view()}")
    return extents


def _plane(x: TensorView, extents: Sequence[Extent]) -> Plane:
    """A window over one row, or one column, runs along a sequence; unless the tensor is an image already."""
    x, by_axis = x.transpose(_CHANNELS_FIRST), dict(enumerate(extents, 2))
    lone = [axis for axis, extent in by_axis.items() if extent.size == 1 and extent.is_idle]
    if len(lone) == 1 and (x.step.shape != x.sizes[1:] or x.step.kind == "Input"):
        del by_axis[lone[0]]
    return Plane(x, by_axis)


def convolved(
    node: TfliteNode, x: TensorView, extents: Sequence[Extent], weights: dict[str, Array]
) -> TensorView:
    """The weight has the axes (output, input, row, col)."""
    weight = weights["weight"]
    if x.shape[3] % weight.shape[1] or len(weight) % (x.shape[3] // weight.shape[1]):
        raise Unsupported(
            f"weights for {weight.shape[1]} channels in and {len(weight)} out, on an input of shape {x}"
        )
    x.keep_samples_apart([3])
    if x.sizes[0] > 1:
        return _of_several(node, x, extents, weights)
    plane = _plane(x, extents)
    y = plane.slide(
        "Conv", len(weight), dilation=plane.setting("dilation"), groups=x.shape[3] // weight.shape[1]
    )
    return with_weights(node, y, weights).transpose(_CHANNELS_LAST)


def _of_several(
    node: TfliteNode, x: TensorView, extents: Sequence[Extent], weights: dict[str, Array]
) -> TensorView:
    """A sample's images, interleaved into one for a dilated kernel. That undoes a SPACE_TO_BATCH_ND."""
    if x.batch:
        raise MixesSamples
    (count, rows, cols, channel), runs = x.shape, x.axes[0]
    along_cols = rows == 1 or any(run.stride == runs[-1].stride * runs[-1].size for run in x.axes[2])
    across = runs[-1].size if along_cols else 1
    blocks = count // across, across
    x = x.reshape((*blocks, rows, cols, channel)).transpose((2, 0, 3, 1, 4))
    wide = [
        Extent(
            each.size * block, each.kernel, 1, each.dilation * block, each.before * block, each.after * block
        )
        for each, block in zip(extents, blocks, strict=True)
    ]
    y = convolved(node, x.reshape((1, wide[0].size, wide[1].size, channel)), wide, weights)
    _, rows, cols, channel = y.shape
    y = y.reshape((rows // blocks[0], blocks[0], cols // blocks[1], blocks[1], channel)).transpose(
        (1, 3, 0, 2, 4)
    )
    y = y.reshape((count, *y.shape[2:]))
    for axis, extent in enumerate(extents, 1):
        y = select(node.file, y, axis, range(0, y.shape[axis], extent.stride))
    return y


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(node: TfliteNode) -> TensorView:
    is_depthwise, shape = node.kind == "DEPTHWISE_CONV_2D", node.constant(1).shape
    if len(shape) != 4 or (is_depthwise and shape[0] != 1):
        raise Unsupported(f"weights of shape {shape}")
    weights = product_weights(node, 2, 3 if is_depthwise else 0)
    weights["weight"] = weights["weight"].transpose((3, 0, 1, 2) if is_depthwise else _CHANNELS_FIRST)
    return convolved(node, node.view(), _extents(node, shape[1:3]), weights)


@converts("L2_POOL_2D")
@converts("MAX_POOL_2D", "AVERAGE_POOL_2D", keeps_integers=True)
def _pool(node: TfliteNode) -> TensorView:
    x, extents = node.view(), _extents(node, [node.option("FilterHeight"), node.option("FilterWidth")])
    settings: dict[str, Any] = (
        {} if node.kind == "MAX_POOL_2D" else {"method": "mean", "count_padding": False}
    )
    if node.kind == "L2_POOL_2D":
        squares = x.apply("power", alpha=2)
        return _plane(squares, extents).slide("Pooling", **settings).transpose(_CHANNELS_LAST).apply("sqrt")
    return node.kept(_plane(x, extents).slide("Pooling", **settings)).transpose(_CHANNELS_LAST)


def windows_of(ctx: LayerContext) -> list[Extent]:
    """For the rows and the cols of `ctx.image()`."""
    kernel, stride, dilation, padding = ctx.layer._window
    extents = list(map(Extent, ctx.image().shape[1:3], kernel, stride, dilation, padding[:2], padding[2:]))
    return extents if len(ctx.shape) == 3 else [extents[0], Extent(1, 1, 1, 1, 0, 0)]


def _sliding(ctx: LayerContext) -> list[Extent]:
    """Runtimes limit strides and dilations, so those that have no effect are made small."""
    return [
        each._replace(
            stride=min(each.stride, max(each.size + each.before + each.after, each.span)),
            dilation=each.dilation if each.kernel > 1 else 1,
        )
        for each in windows_of(ctx)
    ]


def _padding(extents: Sequence[Extent]) -> int | None:
    """TFLite's name for this padding, if it has one."""
    unpadded = [each._replace(before=0, after=0) for each in extents]
    for name, twins in (VALID, unpadded), (SAME, map(same_padded, extents)):
        if all((a.before, a.count()) == (b.before, b.count()) for a, b in zip(extents, twins, strict=True)):
            return int(name)
    return None


def _padded(
    tfl: Builder, x: Tensor, extents: Sequence[Extent], value: float = 0
) -> tuple[Tensor, list[Extent]]:
    x = tfl.pad(x, {axis: (each.before, each.after) for axis, each in enumerate(extents, 1)}, value)
    return x, [
        each._replace(size=size, before=0, after=0) for each, size in zip(extents, x.shape[1:3], strict=True)
    ]


def _window(extents: Sequence[Extent], channel: int) -> dict[str, Any]:
    rows, cols = extents
    return {
        "shape": (1, rows.count(), cols.count(), channel),
        "Padding": _padding(extents),
        "StrideH": rows.stride,
        "StrideW": cols.stride,
    }


@writes("conv")
def _write_conv(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, extents, channel = ctx.image(), _sliding(ctx), ctx.layer.channel
    if _padding(extents) is None:
        x, extents = _padded(tfl, x, extents)
    rows, cols = extents
    options = _window(extents, channel) | {"DilationHFactor": rows.dilation, "DilationWFactor": cols.dilation}
    inner = x.shape[3] // ctx.settings.groups
    if inner == 1 < x.shape[3]:
        options["DepthMultiplier"] = channel // x.shape[3]
        return write_product(
            ctx, "DEPTHWISE_CONV_2D", x, (1, rows.kernel, cols.kernel, channel), _taps_first, options
        )

    def inputs_last(pieces: Iterator[Array]) -> Iterator[Array]:
        return (np.moveaxis(piece, 1, -1) for piece in pieces)

    return write_product(ctx, "CONV_2D", x, (channel, rows.kernel, cols.kernel, inner), inputs_last, options)


def _taps_first(pieces: Iterator[Array]) -> Iterator[Array]:
    yield np.moveaxis(np.concatenate(list(pieces)), 0, -1)


def _pooled(tfl: Builder, kind: str, x: Tensor, extents: Sequence[Extent]) -> Tensor:
    kernel: dict[str, Any] = {"FilterHeight": extents[0].kernel, "FilterWidth": extents[1].kernel}
    return tfl.op(kind, x, **_window(extents, x.shape[3]), **kernel)


def _stretches(extent: Extent) -> Iterator[tuple[range, Extent]]:
    """Parts of an axis whose windows need no padding: one for all that are whole, and one for each other."""
    starts = range(-extent.before, extent.count() * extent.stride - extent.before, extent.stride)
    for is_whole, group in itertools.groupby(starts, lambda start: 0 <= start <= extent.size - extent.kernel):
        firsts = list(group)
        for first, last in [(firsts[0], firsts[-1])] if is_whole else zip(firsts, firsts, strict=True):
            span = range(max(first, 0), min(last + extent.kernel, extent.size))
            yield span, Extent(len(span), min(extent.kernel, len(span)), extent.stride, 1, 0, 0)


def write_mean(
    tfl: Builder, x: Tensor, extents: Sequence[Extent], *, count_padding: bool, ceil: bool = False
) -> Tensor:
    """TFLite's means leave their padding out, and have only two kinds of it."""
    counts = [each.count(ceil) for each in extents]
    if count_padding:
        x, extents = _padded(tfl, x, extents)
    extents = list(map(_reaching, extents, counts))
    if _padding(extents) is not None:
        return _pooled(tfl, "AVERAGE_POOL_2D", x, extents)
    bands = [
        [
            _pooled(tfl, "AVERAGE_POOL_2D", tfl.select(x, {1: rows, 2: cols}), [down, across])
            for cols, across in _stretches(extents[1])
        ]
        for rows, down in _stretches(extents[0])
    ]
    return tfl.concat([tfl.concat(band, 2) for band in bands], 1)


def _reaching(extent: Extent, count: int) -> Extent:
    """With just the padding at its end that so many windows need."""
    return extent._replace(
        after=max((count - 1) * extent.stride + extent.kernel - extent.size - extent.before, 0)
    )


@writes("pooling")
def _write_pooling(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, settings = ctx.image(), ctx.settings
    if (settings.method, settings.kernel) == ("mean", "global"):
        axes = tfl.integers("axes", [1, 2])
        return tfl.op("MEAN", x, axes, shape=(1, 1, 1, x.shape[3]), numbers=ctx.numbers, KeepDims=True)
    extents = _sliding(ctx)
    if settings.method == "mean":
        return write_mean(tfl, x, extents, count_padding=settings.count_padding, ceil=settings.ceil)
    extents = [_reaching(each, each.count(settings.ceil)) for each in extents]
    if _padding(extents) is None:
        x, extents = _padded(tfl, x, extents, -math.inf)
    return _pooled(tfl, "MAX_POOL_2D", x, extents)
