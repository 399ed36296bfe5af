"""Expand and Tile."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Unsupported, check_rank
from timlpy._formats.importing.tensors.joining import concatenate
from timlpy._formats.importing.tensors.repeating import Expanded
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.onnx.nodes import OnnxNode, converts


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
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    for axis, count in enumerate(repeats):
        if count > 1 and x.shape[axis] > 1:
            node.file.spend([count], 16)
            node.file.count_operands(count)
            x = concatenate([x] * count, axis)
    return x if shape == x.shape else Expanded(x, shape)
