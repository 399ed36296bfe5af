"""Convolutions and pooling, in one or two dimensions. They work with the channels first."""

from __future__ import annotations

import math

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import without
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.reductions import pooled
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.importing.tensors.windows import Extent, Plane, auto_padded
from timlpy._formats.keras.nodes import KerasNode, converts, rank_of
from timlpy._formats.keras.ops.activations import activated
from timlpy._formats.keras.ops.dense import bias_of

_Extents = dict[int, Extent]


def _inward(node: KerasNode) -> list[int]:
    """The order of the input's axes that has the channels first."""
    rank = rank_of(node)
    if len(node.value(0).shape) != rank + 2:
        raise Unsupported(f"an input of {len(node.value(0).shape)} axes; expected {rank + 2}")
    if node.file.backend == "theano":
        raise Unsupported("it was made with Theano, which turns and pads its windows in another way")
    return [0, 1 if node.is_channels_first else rank + 1, *node.area(rank)]


def _outward(node: KerasNode, y: TensorView) -> TensorView:
    return y if node.is_channels_first else y.transpose([0, *range(2, y.ndim), 1])


def _extents(node: KerasNode, kernel: list[int], strides: list[int], dilations: list[int]) -> _Extents:
    padding = node.choice("padding", ("valid", "same", "causal"))
    sizes = [node.value(0).shape[axis] for axis in _inward(node)[2:]]
    extents = {}
    for axis, window in enumerate(zip(sizes, kernel, strides, dilations, strict=True), 2):
        extent = Extent(*window, 0, 0)
        if padding == "same":
            extent = auto_padded(extent, "SAME_UPPER")
        elif padding == "causal":
            extent = extent._replace(before=extent.span - 1)
        if extent.count() < 1:
            raise Unsupported(f"a kernel of {kernel} that is larger than its input of {sizes}")
        extents[axis] = extent
    return extents


def _window(node: KerasNode) -> tuple[list[int], list[int], list[int]]:
    rank = rank_of(node)
    kernel = node.integers("kernel_size", rank)
    return kernel, node.integers("strides", rank, 1), node.integers("dilation_rate", rank, 1)


def _conv_input(node: KerasNode) -> tuple[TensorView, _Extents]:
    """The convolution takes in any zero padding just before it."""
    x, order, extents = node.value(0), _inward(node), _extents(node, *_window(node))
    if isinstance(x, Padded) and not any(x.pads[order[1]]):
        x = x.transpose(order)
        return x.source, {axis: extent.widened(*x.pads[axis]) for axis, extent in extents.items()}
    return node.view().transpose(order), extents


def _convolved(
    node: KerasNode, x: TensorView, extents: _Extents, kernel: Array, bias: Array | None, suffix: str = ""
) -> TensorView:
    """By a kernel of shape (*window, inputs of a group, outputs)."""
    if x.sizes[0] > 1:
        return _frame_by_frame(node, x, extents, kernel, bias, suffix)
    plane, (inputs, outputs) = Plane(x, extents), kernel.shape[-2:]
    dilation, groups = plane.setting("dilation"), x.shape[1] // inputs
    y = plane.slide("Conv", outputs, dilation=dilation, groups=groups, bias=bias is not None)
    node.give(y.step, _weights(kernel, bias), suffix)
    return y


def _weights(kernel: Array, bias: Array | None) -> dict[str, Array]:
    weight = kernel.transpose(-1, -2, *range(kernel.ndim - 2))
    return {"weight": weight} if bias is None else {"weight": weight, "bias": bias}


def _frame_by_frame(
    node: KerasNode, x: TensorView, extents: _Extents, kernel: Array, bias: Array | None, suffix: str
) -> TensorView:
    """In a TimeDistributed, the padded frames make one tall image, so that one layer serves them all.

    The rows of its result whose windows lie across two frames are dropped.
    """
    frames, rows = x.sizes[0], extents[2]
    pitch = math.ceil((rows.before + rows.size + rows.after) / rows.stride)  # result rows for each frame
    height = pitch * rows.stride
    pads = [
        (rows.before, height - rows.before - rows.size) if axis == 2 else (0, 0) for axis in range(x.ndim)
    ]
    x = Padded(x, pads, "constant", 0.0).force(node.file)
    batch, channels, cols, swap = (
        x.shape[0] // frames,
        x.shape[1],
        x.shape[3:],
        (0, 2, 1, *range(3, x.ndim + 1)),
    )
    x = x.reshape((batch, frames, channels, height, *cols)).transpose(swap)
    x = x.reshape((batch, channels, frames * height, *cols))
    tall = rows._replace(size=frames * height, before=0, after=max(rows.span - rows.stride, 0))
    y = _convolved(node, x, extents | {2: tall}, kernel, bias, suffix)
    channels, cols = y.shape[1], y.shape[3:]
    y = y.reshape((batch, channels, frames, pitch, *cols)).transpose(swap)
    return select(node.file, y.reshape((batch * frames, channels, pitch, *cols)), 2, range(rows.count()))


@converts("Conv1D", "Conv2D", ignores=["rank"])
def _conv(node: KerasNode) -> TensorView:
    (x, extents), filters, groups = _conv_input(node), node.integer("filters"), node.integer("groups", 1)
    if x.shape[1] % groups:
        raise node.refusal("groups", f"a divisor of its {x.shape[1]} channels")
    kernel = node.weight("kernel", (*_window(node)[0], x.shape[1] // groups, filters))
    return activated(node, _outward(node, _convolved(node, x, extents, kernel, bias_of(node, filters))))


def _depthwise_kernel(node: KerasNode, channels: int) -> Array:
    node.choice("groups", (1,))
    window = _window(node)[0]
    kernel = node.weight("depthwise_kernel", (*window, channels, node.integer("depth_multiplier", 1)))
    return kernel.reshape(*window, 1, -1)


@converts("DepthwiseConv1D", "DepthwiseConv2D", ignores=["rank"])
def _depthwise(node: KerasNode) -> TensorView:
    x, extents = _conv_input(node)
    kernel = _depthwise_kernel(node, x.shape[1])
    y = _convolved(node, x, extents, kernel, bias_of(node, kernel.shape[-1]))
    return activated(node, _outward(node, y))


@converts("SeparableConv1D", "SeparableConv2D", ignores=["rank"])
def _separable(node: KerasNode) -> TensorView:
    (x, extents), filters = _conv_input(node), node.integer("filters")
    x = _convolved(node, x, extents, _depthwise_kernel(node, x.shape[1]), None, "/depthwise")
    kernel = node.weight("pointwise_kernel", (*[1] * len(extents), x.shape[1], filters))
    pixel = {axis: Extent(x.shape[axis], 1, 1, 1, 0, 0) for axis in extents}
    return activated(node, _outward(node, _convolved(node, x, pixel, kernel, bias_of(node, filters))))


def _transposed_length(extent: Extent, is_same: bool, extra: int | None) -> int:
    reached = (extent.size - 1) * extent.stride + extent.span
    if extra is None:
        return extent.size * extent.stride if is_same else reached + max(extent.stride - extent.span, 0)
    return reached + extra - (extent.span // 2 * 2 if is_same else 0)


@converts("Conv1DTranspose", "Conv2DTranspose", ignores=["rank"])
def _conv_transpose(node: KerasNode) -> TensorView:
    x, filters, rank = node.view().transpose(_inward(node)), node.integer("filters"), rank_of(node)
    if x.sizes[0] > 1:
        raise Unsupported("it is unsupported inside a TimeDistributed")
    node.choice("groups", (1,))
    window, is_same = _window(node), node.choice("padding", ("valid", "same")) == "same"
    has_extras = node.get("output_padding") is not None
    extras = node.integers("output_padding", rank, least=0) if has_extras else [None] * rank
    sizes, before, after, added = [1, filters], [0, 0], [0, 0], [0, 0]
    for axis, each in enumerate(zip(x.shape[2:], *window, strict=True)):
        extent = Extent(each[0], each[1], each[2], each[3], 0, 0)
        sizes.append(_transposed_length(extent, is_same, extras[axis]))
        cut = (extent.size - 1) * extent.stride + extent.span - sizes[-1]
        before[axis] = max(cut, 0) // 2
        after[axis], added[axis] = max(cut - before[axis], 0), max(-cut, 0)
    if min(sizes) < 1:
        raise Unsupported(f"its padding cuts away all that it makes of an input of shape {x}")
    kernel, bias = node.weight("kernel", (*window[0], filters, x.shape[1])), bias_of(node, filters)
    settings = {
        key: (*pair, 1)[:2] for key, pair in zip(("kernel", "stride", "dilation"), window, strict=True)
    }
    settings |= {"padding": (*before, *after), "output_padding": tuple(added)}
    order = (0, 1, 2, 3) if rank == 2 else (0, 2, 1)
    source = x.lay(order, tuple(x.sizes[axis] for axis in order[1:]))
    shape = tuple(sizes[axis] for axis in order[1:])
    step = Step("ConvTranspose", (source,), shape, {"channel": filters, "bias": bias is not None, **settings})
    node.give(step, _weights(kernel, bias))
    return activated(node, _outward(node, TensorView.over(step, sizes, order, x.batch)))


@converts("MaxPooling1D", "MaxPooling2D", "AveragePooling1D", "AveragePooling2D")
def _pooling(node: KerasNode) -> TensorView:
    rank = rank_of(node)
    kernel = node.integers("pool_size", rank)
    extents = _extents(node, kernel, node.integers("strides", rank, kernel), [1] * rank)
    plane = Plane(node.view().transpose(_inward(node)), extents)
    if node.layer.kind.startswith("Max"):
        return _outward(node, plane.slide("Pooling"))
    return _outward(node, plane.slide("Pooling", method="mean", count_padding=False))


@converts("GlobalMaxPooling1D", "GlobalMaxPooling2D", "GlobalAveragePooling1D", "GlobalAveragePooling2D")
def _global_pooling(node: KerasNode) -> TensorView:
    rank = rank_of(node)
    axes = node.area(rank)
    y = pooled(node.view(rank=rank + 2), set(axes), "max" if "Max" in node.layer.kind else "mean")
    return y if node.flag("keepdims") else y.reshape(without(y.shape, axes))
