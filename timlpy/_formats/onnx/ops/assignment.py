"""ScatterND, as PyTorch writes `x[..., start:stop] = y`."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.tensors.joining import concatenate
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.onnx.nodes import OnnxNode, converts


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
