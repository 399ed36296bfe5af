"""Broadcasting a tensor to a larger shape."""

from __future__ import annotations

import dataclasses
import math

from timlpy._formats.importing.allowance import Allowance
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import Pending, TensorView


@dataclasses.dataclass
class Expanded(Pending):
    """A tensor that is broadcast to `shape`, which Add, Multiply and Maximum do by themselves."""

    source: TensorView
    shape: tuple[int, ...]

    def force(self, allowance: Allowance) -> TensorView:
        x = self.source.reshape((1,) * (len(self.shape) - self.source.ndim) + self.source.shape)
        for axis, size in enumerate(self.shape):
            if size != x.shape[axis]:
                allowance.spend([size], 16)  # its table
                allowance.count_operands(1)
                x = _repeated(x, axis, size)
        return x


def _repeated(x: TensorView, axis: int, count: int) -> TensorView:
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
    step = Step(
        "Resize", (source,), tuple(larger), {"size": size, "coordinates": "asymmetric"}
    ).as_its_inputs()
    step.derived["repeats"] = True
    return x.resized(step, {axis: count})
