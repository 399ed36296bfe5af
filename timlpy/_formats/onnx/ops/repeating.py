"""Expand and Tile."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from timlpy._formats.graph import Step
from timlpy._formats.onnx.nodes import Node, Pending, Value, converts
from timlpy._formats.onnx.ops.joining import concatenate
from timlpy._formats.onnx.storage import Storage, Unsupported, check_rank
from timlpy._formats.onnx.views import View


@dataclasses.dataclass
class Expanded(Pending):
    """A tensor that is broadcast to `shape`, which Add, Multiply and Maximum do by themselves."""

    source: View
    shape: tuple[int, ...]

    def force(self, storage: Storage) -> View:
        x = self.source.reshape((1,) * (len(self.shape) - self.source.ndim) + self.source.shape)
        for axis, size in enumerate(self.shape):
            if size != x.shape[axis]:
                storage.spend([size], 16)  # its table
                storage.count_operands(1)
                x = _repeated(x, axis, size)
        return x


def _repeated(x: View, axis: int, count: int) -> View:
    """An axis of size 1, so many times. Next to rows, cols or steps, that is an upsampling of those."""
    order, shape = x.stored_order(), x.step.shape
    inner = math.prod(x.sizes[other] for other in order[order.index(axis) + 1 :])
    area = {3: [1, 2], 2: [0], 1: []}[len(shape)]
    places = [place for place in area if math.prod(shape[place + 1 :]) == inner]
    if not places:
        step, place = x.along(axis)
        return x.resized(step.padded({place: (0, count - 1)}, "edge", 0.0), {axis: count})
    source, larger = x.lay(order, shape), list(shape)
    larger[axis - 1 if axis - 1 in places else places[0]] *= count
    if "repeats" in source.derived:  # rows and cols take one layer
        source = source.inputs[0]
    size = tuple(larger[1:]) if len(shape) == 3 else larger[0]
    step = Step("Resize", (source,), tuple(larger), {"size": size, "coordinates": "asymmetric"})
    step.derived["repeats"] = True
    return x.resized(step, {axis: count})


@converts("Expand")
def _expand(node: Node) -> Value:
    x, wanted = node.tensor(), node.integers("shape", 1)
    check_rank(wanted)
    shape = np.broadcast_shapes(x.shape, tuple(wanted))
    if isinstance(x, View):
        if 0 in shape:
            raise Unsupported(f"the shape {wanted}; expected positive sizes")
        return x if shape == x.shape else Expanded(x, shape)
    node.storage.spend(shape, x.itemsize)
    return np.broadcast_to(x, shape)


@converts("Tile")
def _tile(node: Node) -> Value:
    x, repeats = node.view(), node.integers("repeats", 1)
    if len(repeats) != x.ndim or min(repeats, default=1) < 1:
        raise Unsupported(f"repeats {repeats[:20]} for a tensor of shape {x}; expected one count an axis")
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    for axis, count in enumerate(repeats):
        if count > 1 and x.shape[axis] > 1:
            node.storage.spend([count], 16)
            node.storage.count_operands(count)
            x = concatenate([x] * count, axis)
    return x if shape == x.shape else Expanded(x, shape)
