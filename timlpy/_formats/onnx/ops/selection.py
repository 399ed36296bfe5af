"""Ops that pick values along an axis, or replace them."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.selection import picked, select, sliced, split
from timlpy._formats.importing.tensors.views import TensorView, Value, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts, integer_list

EMBEDDING = "an embedding, whose indices come from the model's input; expected constant ones"


def slices(node: OnnxNode) -> dict[int, slice]:
    """What a Slice node keeps, by axis."""
    shape = node.value(0).shape
    starts, ends = node.integers("starts", 1), node.integers("ends", 2)
    axes, steps = node.integers("axes", 3, range(len(starts))), node.integers("steps", 4, [1] * len(starts))
    return {
        axis_of(axis, len(shape)): slice(max(start, -shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }


@converts("Slice", starts=integer_list, ends=integer_list, axes=integer_list)
def _slice(node: OnnxNode) -> Value:
    x = node.tensor()
    for axis, bounds in slices(node).items():
        x = sliced(node.file, x, axis, bounds)
    return x


@converts("Split", axis=int, split=integer_list, num_outputs=int)
def _split(node: OnnxNode) -> list[Value]:
    x, count = node.tensor(), len(node.proto.output)
    axis = axis_of(node.attributes.get("axis", 0), x.ndim)
    each = -(-x.shape[axis] // count)
    sizes = node.integers("split", 1, [each] * (count - 1) + [x.shape[axis] - each * (count - 1)])
    if len(sizes) != count or sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise Unsupported(f"parts of {sizes[:20]}; expected {count} that add up to {x.shape[axis]}")
    return [*split(node.file, x, axis, sizes)]


@converts("Gather", axis=int)
def _gather(node: OnnxNode) -> TensorView:
    if node.is_constant(0):
        raise Unsupported(EMBEDDING)
    return _picked(node, node.attributes.get("axis", 0), node.constant(1).shape)


@converts("GatherND", batch_dims=(0,))
def _gather_nd(node: OnnxNode) -> TensorView:
    """PyTorch's newer exporter writes `x[:, [2, 1, 0]]` with this, between transposes."""
    *shape, axes = node.constant(1).shape
    if axes != 1:
        raise Unsupported(f"indices into {axes} axes at once; expected one")
    return _picked(node, 0, tuple(shape))


def _picked(node: OnnxNode, axis: int, shape: tuple[int, ...]) -> TensorView:
    """The input, with an axis replaced by what the indices pick, in this `shape`."""
    x, picks = node.view(), node.integers("indices", 1)
    axis = axis_of(axis, x.ndim)
    y = picked(node.file, x, axis, picks)
    return y.reshape(x.shape[:axis] + shape + x.shape[axis + 1 :])


@converts("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(node: OnnxNode) -> TensorView:
    x, axis = node.view(), node.attributes.get("time_axis", 0)
    require_whole_sequences(node, 1, x.shape[axis])
    return select(node.file, x, axis, range(x.shape[axis])[::-1])


def require_whole_sequences(node: OnnxNode, index: int, steps: int) -> None:
    if not node.is_constant(index) or (node.floats(index) != steps).any():
        raise Unsupported(f"sequence_lens; expected every sequence to have all {steps} steps")


@writes("slice")
def _write_slice(onx: Builder, ctx: LayerContext) -> str:
    settings = ctx.settings
    axis = axis_of(settings.axis, len(ctx.shape) + 1)
    size = ctx.shape[axis - 1]
    kept = range(size)[settings.start : settings.stop : settings.step]
    end = kept.stop if kept.stop >= 0 else -size - 1
    bounds = {"starts": kept.start, "ends": end, "axes": axis, "steps": max(-size, min(kept.step, size))}
    return onx.node("Slice", ctx.x, *(onx.integers(key, [value]) for key, value in bounds.items()))


def block_of(allowance: Allowance, indices: Array) -> list[range] | None:
    """A range for each leading axis, if the indices list just that block, in order."""
    if indices.dtype.kind != "i" or not indices.size or not indices.ndim:
        return None
    allowance.spend(indices.shape, 9)
    rows = indices.reshape(-1, indices.shape[-1])
    block = [range(int(first), int(last) + 1) for first, last in zip(rows[0], rows[-1], strict=True)]
    if math.prod(map(len, block)) != len(rows):
        return None
    grid = rows.reshape(*map(len, block), -1)
    is_block = all((grid[..., axis] == wanted).all() for axis, wanted in enumerate(np.ix_(*block)))
    return block if is_block else None


@converts("ScatterND", reduction=("none",))
def _scatter(node: OnnxNode) -> TensorView:
    """As PyTorch writes `x[..., start:stop] = y`."""
    x, block = node.view(), block_of(node.file, node.constant(1)) or []
    pairs = list(zip(block, x.shape, strict=False))
    partial = [axis for axis, (part, size) in enumerate(pairs) if part != range(size)]
    fits = 0 < len(block) <= x.ndim and all(part.start >= 0 and part.stop <= size for part, size in pairs)
    if not fits or len(partial) > 1:
        raise Unsupported(f"scattered indices into a tensor of shape {x}; expected one slice of one axis")
    new = node.view(2).reshape((*map(len, block), *x.shape[len(block) :]))
    if not partial:
        return new
    (axis,) = partial
    before, after = (
        [select(node.file, x, axis, kept)] if kept else []
        for kept in (range(block[axis].start), range(block[axis].stop, x.shape[axis]))
    )
    return concatenate([*before, new, *after], axis)
