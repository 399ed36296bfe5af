"""Ops that rearrange or repeat values, of constants and of views alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported, check_rank
from timlpy._formats.importing.tensors.moves import Expanded, completed, reshaped, squeezed, tiled
from timlpy._formats.importing.tensors.padding import Padded, with_constants
from timlpy._formats.importing.tensors.reductions import are_indices_within
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.file.storage import dtype_of
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, integer_list
from timlpy._support.mapped import PIECE_VALUES, is_uniform


def _reshaped(node: OnnxNode, shape: Sequence[int]) -> Value:
    check_rank(shape)
    x = node.value(0)
    if isinstance(x, Padded) and (padded := x.with_unit_axes(shape)):
        return padded
    return reshaped(node.file, node.tensor(), shape)


@converts("Identity")
def _identity(node: OnnxNode) -> Value:
    return node.value(0)


def cast_type(node: OnnxNode) -> np.dtype[Any]:
    if node.proto.op_type == "Cast":
        return dtype_of(node.attributes.get("to", 0))
    return node.constant(1).dtype if node.is_constant(1) else np.dtype(np.float32)


@converts("Cast", "CastLike", to=int, saturate=FLAG, round_mode=str)
def _cast(node: OnnxNode) -> Value:
    x, dtype = node.value(0), cast_type(node)
    if isinstance(x, np.ndarray):
        if not is_uniform(x):
            node.file.spend(x.shape, dtype.itemsize)
        return node.file.spool.converted(x, dtype)
    if dtype.kind != "f" and not are_indices_within(x, dtype):
        raise Unsupported(f"a cast to {dtype}; expected a floating-point type")
    return x


@converts("Reshape", allowzero=FLAG)
def _reshape(node: OnnxNode) -> Value:
    x, shape = node.value(0), node.integers("shape", 1)
    check_rank(shape)
    if not node.attributes.get("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    whole = completed(shape, x.shape)
    source = x.source if isinstance(x, Pending) else x
    if isinstance(source, TensorView) and source.batch:
        _look_for_batch_of_one(node, shape, math.prod(x.shape) // source.batch.size)
    return _reshaped(node, whole)


def _look_for_batch_of_one(node: OnnxNode, shape: list[int], sample: int) -> None:
    """A model that was traced with one sample has the 1 in its shapes, whatever its input declares."""
    flattens_batch = shape == [1, -1]
    if flattens_batch or math.prod(shape) == sample:
        node.file.names_batch_of_one = True
        raise Unsupported(f"the shape {shape} has no room for a batch")
    if shape[:1] == [1] and -1 in shape and -math.prod(shape) != sample:  # the -1 is not just the batch
        node.file.names_batch_of_one = True


@converts("Flatten", axis=int)
def _flatten(node: OnnxNode) -> Value:
    shape, axis = node.value(0).shape, node.attributes.get("axis", 1)
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return _reshaped(node, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@converts("Squeeze", axes=integer_list)
def _squeeze(node: OnnxNode) -> Value:
    x = node.value(0)
    axes = {axis_of(axis, len(x.shape)) for axis in node.integers("axes", 1, ())}
    if isinstance(x, TensorView) and x.batch and x.batch.axis in axes:
        node.file.names_batch_of_one = True
    return _reshaped(node, squeezed(x.shape, axes))


@converts("Unsqueeze", axes=integer_list)
def _unsqueeze(node: OnnxNode) -> Value:
    shape, axes = list(node.value(0).shape), node.integers("axes", 1)
    for axis in sorted([axis_of(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return _reshaped(node, shape)


@converts("Transpose", perm=integer_list)
def _transpose(node: OnnxNode) -> Value:
    x = node.value(0)
    order = node.attributes.get("perm") or list(reversed(range(len(x.shape))))
    return x.transpose(order) if isinstance(x, Padded) else node.tensor().transpose(order)


@converts("Concat", axis=int)
def _concat(node: OnnxNode) -> Array | TensorView:
    indices = range(len(node.inputs))
    axis = axis_of(node.attributes["axis"], len(node.value(0).shape))
    if not all(map(node.is_constant, indices)):
        mixed = [node.floats(index) if node.is_constant(index) else node.view(index) for index in indices]
        return with_constants(node.file, mixed, axis)
    parts = [node.constant(index) for index in indices]
    count = sum(part.size for part in parts)
    node.file.spend([count], max(part.itemsize for part in parts))
    if count <= PIECE_VALUES or len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        return np.concatenate(parts, axis)  # which also refuses shapes that differ
    return np.moveaxis(node.file.joined([np.moveaxis(part, axis, 0) for part in parts]), 0, axis)


@writes("concat")
def _write_concat(onx: Builder, ctx: LayerContext) -> str:
    axis = ctx.settings.axis
    return onx.node("Concat", *ctx.inputs, axis=ctx.channel_axis if axis is None else axis)


@writes("reshape")
def _write_reshape(onx: Builder, ctx: LayerContext) -> str:
    return onx.reshape(ctx.x, ctx.layer._shape)


@writes("transpose")
def _write_transpose(onx: Builder, ctx: LayerContext) -> str:
    return onx.transpose(ctx.x, ctx.settings.axes)


@converts("Expand")
def _expand(node: OnnxNode) -> Value:
    x, wanted = node.tensor(), node.integers("shape", 1)
    check_rank(wanted)
    shape = np.broadcast_shapes(x.shape, tuple(wanted))
    if isinstance(x, TensorView):
        if 0 in shape:
            raise Unsupported(f"the shape {wanted}; expected positive sizes")
        return x if shape == x.shape else Expanded(x, shape)
    node.file.spend(shape, x.itemsize)
    return np.broadcast_to(x, shape)


@converts("Tile")
def _tile(node: OnnxNode) -> Value:
    x, repeats = node.view(), node.integers("repeats", 1)
    if len(repeats) != x.ndim or min(repeats, default=1) < 1:
        raise Unsupported(f"repeats {repeats[:20]} for a tensor of shape {x}; expected one count an axis")
    for size, count in zip(x.shape, repeats, strict=True):
        if min(size, count) > 1:
            node.file.spend([count], 16)
    y = tiled(node.file, x, repeats)
    return y.source if y.shape == y.source.shape else y
