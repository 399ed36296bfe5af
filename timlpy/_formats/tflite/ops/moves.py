"""Ops that rearrange values, of constants and of views alike."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Unsupported, check_rank
from timlpy._formats.importing.tensors.moves import Expanded, completed, reshaped, shuffled, squeezed, tiled
from timlpy._formats.importing.tensors.padding import with_constants
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, Map, writes
from timlpy._formats.tflite.file.tables import vector
from timlpy._formats.tflite.integers import requantized
from timlpy._formats.tflite.nodes import Operand, TfliteNode, converts


@converts("RESHAPE", keeps_integers=True)
def _reshape(node: TfliteNode) -> Operand:
    x = node.tensor()
    if node.has(1) and node.tensor(1).ndim == 1:
        shape = node.integers(1)
    else:
        shape = vector(node.operator.options.NewShapeAsNumpy())[:20].tolist() or list(node.output.shape)
    return reshaped(node.file, x, completed(shape, x.shape))


@converts("SQUEEZE", keeps_integers=True)
def _squeeze(node: TfliteNode) -> Operand:
    x = node.tensor()
    axes = {
        axis_of(axis, x.ndim) for axis in vector(node.operator.options.SqueezeDimsAsNumpy())[:20].tolist()
    }
    return reshaped(node.file, x, squeezed(x.shape, axes))


def _expanded(node: TfliteNode, x: Operand, axis: int) -> Operand:
    axis = axis_of(axis, x.ndim + 1)
    return reshaped(node.file, x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converts("EXPAND_DIMS", keeps_integers=True)
def _expand_dims(node: TfliteNode) -> Operand:
    (axis,) = node.integers(1)
    return _expanded(node, node.tensor(), axis)


@converts("TRANSPOSE", keeps_integers=True)
def _transpose(node: TfliteNode) -> Operand:
    x = node.tensor()
    return x.transpose([axis_of(axis, x.ndim) for axis in node.integers(1)])


@converts("CONCATENATION", "PACK")
def _concatenation(node: TfliteNode) -> Operand:
    indices, axis = range(len(node.inputs)), node.option("Axis")
    are_constants = all(map(node.is_constant, indices))
    parts = [
        node.floats(index) if node.is_constant(index) and not are_constants else node.tensor(index)
        for index in indices
    ]
    if node.kind == "PACK":
        parts = [_expanded(node, part, axis) for part in parts]
    axis = axis_of(axis, parts[0].ndim)
    if are_constants:
        arrays = [np.asarray(part) for part in parts]
        node.file.spend([sum(array.size for array in arrays)], 8)
        return np.concatenate(arrays, axis)
    if numbers := node.output.quantization:
        parts = [requantized(part, numbers) if isinstance(part, TensorView) else part for part in parts]
    return with_constants(node.file, parts, axis)


@converts("TILE", keeps_integers=True)
def _tile(node: TfliteNode) -> Operand:
    x, repeats = node.tensor(), node.integers(1)
    if len(repeats) != x.ndim or min(repeats, default=1) < 1:
        raise Unsupported(
            f"repeats {repeats[:20]} for a tensor of shape {x.shape}; expected one count an axis"
        )
    if isinstance(x, TensorView):
        return tiled(node.file, x, repeats).force(node.file)
    node.file.spend(tuple(size * count for size, count in zip(x.shape, repeats, strict=True)), 16)
    return np.tile(x, repeats)


@converts("BROADCAST_TO", keeps_integers=True)
def _broadcast_to(node: TfliteNode) -> Operand:
    x, shape = node.tensor(), tuple(node.integers(1))
    check_rank(shape)
    if np.broadcast_shapes(x.shape, shape) != shape or 0 in shape:
        raise Unsupported(f"the shape {shape} for a tensor of shape {x.shape}")
    if isinstance(x, TensorView):
        return Expanded(x, shape).force(node.file)
    node.file.spend(shape, x.itemsize)
    return np.broadcast_to(x, shape)


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", keeps_integers=True)
def _shuffle(node: TfliteNode) -> TensorView:
    x, block = node.view(rank=4), node.option("BlockSize")
    _, rows, cols, depth = x.shape
    if node.kind == "DEPTH_TO_SPACE":
        split = (rows, cols, block, block, depth // block**2)
        shape = (rows * block, cols * block, depth // block**2)
    else:
        split = (rows // block, block, cols // block, block, depth)
        shape = (rows // block, cols // block, depth * block**2)
    return shuffled(x, split, (1, 3, 2, 4, 5), shape)


@writes("concat")
def _write_concat(tfl: Builder, ctx: LayerContext) -> Tensor:
    axis = len(ctx.shape) if ctx.settings.axis is None else ctx.axis(ctx.settings.axis)
    return tfl.concat([ctx.input(index) for index in range(len(ctx.maps))], axis)


@writes("reshape")
def _write_reshape(tfl: Builder, ctx: LayerContext) -> Map:
    shape = ctx.layer._shape
    return Map(ctx.maps[0].stored(tfl, tuple(range(len(ctx.shape)))), shape, tuple(range(len(shape))))


@writes("transpose")
def _write_transpose(tfl: Builder, ctx: LayerContext) -> Map:
    x, axes = ctx.maps[0], list(ctx.settings.axes[1:])
    return Map(x.tensor, ctx.layer._shape, tuple(axes.index(axis + 1) for axis in x.order))
