"""Ops that pick values along an axis."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.moves import reshaped
from timlpy._formats.importing.tensors.selection import picked, sliced, split
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.nodes import Operand, TfliteNode, converts

_MASKS = ("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask")


@converts("STRIDED_SLICE", keeps_integers=True)
def _strided_slice(node: TfliteNode) -> Operand:
    """NumPy's indexing, in which a bit of each mask says what kind of index one is."""
    x, masks = node.tensor(), [node.option(name) for name in _MASKS]
    bounds = list(zip(node.integers(1), node.integers(2), node.integers(3), strict=True))[:16]
    axis, shape = 0, list[int]()
    for place, (begin, end, stride) in enumerate(bounds):
        from_start, to_end, is_ellipsis, is_new, shrinks = (mask >> place & 1 for mask in masks)
        if is_ellipsis:
            later = sum(not masks[3] >> each & 1 for each in range(place + 1, len(bounds)))
            shape += x.shape[axis : x.ndim - later]
            axis = max(x.ndim - later, axis)
        elif is_new:
            shape.append(1)
        else:
            if shrinks:
                index = range(x.shape[axis])[0 if from_start else begin]
                kept = slice(index, index + 1)
            else:
                start = None if from_start else begin
                if node.option("Offset"):  # the end counts from where the slice truly starts
                    end += slice(start, None, stride).indices(x.shape[axis])[0]
                kept = slice(start, None if to_end else end, stride)
            x = sliced(node.file, x, axis, kept)
            shape += [] if shrinks else [x.shape[axis]]
            axis += 1
    return reshaped(node.file, x, (*shape, *x.shape[axis:]))


@converts("SLICE", keeps_integers=True)
def _slice(node: TfliteNode) -> Operand:
    x = node.tensor()
    for axis, begin, size in zip(range(x.ndim), node.integers(1), node.integers(2), strict=True):
        x = sliced(node.file, x, axis, slice(begin, None if size == -1 else begin + size))
    return x


def _parts(node: TfliteNode, x: Operand, axis: int, sizes: list[int]) -> list[Operand]:
    least = 1 if isinstance(x, TensorView) else 0  # a part of a shape may be empty
    if sum(sizes) != x.shape[axis] or min(sizes) < least:
        raise Unsupported(f"parts of {sizes[:20]}; expected them to add up to {x.shape[axis]}")
    return [*split(node.file, x, axis, sizes)]


@converts("SPLIT", keeps_integers=True)
def _split(node: TfliteNode) -> list[Operand]:
    x, count = node.tensor(1), len(node.operator.outputs)
    axis = axis_of(node.integers(0)[0], x.ndim)
    return _parts(node, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V", keeps_integers=True)
def _split_unevenly(node: TfliteNode) -> list[Operand]:
    x, sizes = node.tensor(), node.integers(1)
    axis = axis_of(node.integers(2)[0], x.ndim)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return _parts(node, x, axis, sizes)


@converts("UNPACK", keeps_integers=True)
def _unpack(node: TfliteNode) -> list[Operand]:
    x = node.tensor()
    axis = axis_of(node.option("Axis"), x.ndim)
    parts = _parts(node, x, axis, [1] * len(node.operator.outputs))
    return [reshaped(node.file, part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


@converts("REVERSE_V2", keeps_integers=True)
def _reverse(node: TfliteNode) -> Operand:
    x = node.tensor()
    for axis in {axis_of(axis, x.ndim) for axis in node.integers(1)}:
        x = sliced(node.file, x, axis, slice(None, None, -1))
    return x


@converts("GATHER", keeps_integers=True)
def _gather(node: TfliteNode) -> Operand:
    if not node.is_constant(1) or node.option("BatchDims"):
        raise Unsupported(
            "indices that differ from sample to sample, as in an embedding; expected constant ones"
        )
    x, picks = node.tensor(), node.integers(1)
    axis = axis_of(node.option("Axis"), x.ndim)
    shape = x.shape[:axis] + node.constant(1).shape + x.shape[axis + 1 :]
    if isinstance(x, TensorView):
        return picked(node.file, x, axis, picks).reshape(shape)
    node.file.spend(shape, 8)
    return np.moveaxis(np.moveaxis(x, axis, 0)[picks], 0, axis).reshape(shape)


@writes("slice")
def _write_slice(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, settings = ctx.input(), ctx.settings
    axis = ctx.axis(settings.axis)
    return tfl.select(x, {axis: range(x.shape[axis])[settings.start : settings.stop : settings.step]})
