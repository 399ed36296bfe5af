"""A padded tensor, which goes into the next window where it can."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from timlpy._formats.tensors.allowance import Allowance, Unsupported
from timlpy._formats.tensors.joining import concatenate
from timlpy._formats.tensors.selection import select
from timlpy._formats.tensors.views import Pending, View


@dataclasses.dataclass
class Padded(Pending):
    source: View
    pads: list[tuple[int, int]]  # before and after, for each axis
    mode: str
    value: float

    def __post_init__(self) -> None:
        self.shape = tuple(size + sum(pair) for size, pair in zip(self.source.shape, self.pads, strict=True))

    def transpose(self, order: Sequence[int]) -> Padded:
        source = self.source.transpose(order)
        return dataclasses.replace(self, source=source, pads=[self.pads[axis] for axis in order])

    def with_unit_axes(self, shape: Sequence[int]) -> Padded | None:
        """The padding of this tensor reshaped, if that only adds or drops axes of size 1."""
        wide = [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in wide] != [size for size in shape if size != 1]:
            return None
        remaining = iter(wide)
        pads = [(0, 0) if size == 1 else self.pads[next(remaining)] for size in shape]
        source = self.source.reshape([size - sum(pair) for size, pair in zip(shape, pads, strict=True)])
        return dataclasses.replace(self, source=source, pads=pads)

    def force(self, allowance: Allowance) -> View:
        if not math.isfinite(self.value):
            raise Unsupported(f"its input is padded with {self.value}; only MaxPool can read such padding")
        x, sides = self.source, {axis: pair for axis, pair in enumerate(self.pads) if any(pair)}
        allowance.count_operands(len(sides))
        if x.ndim == 4 and x.sizes[0] == 1 and not x.places(sides):
            x = View.over(x.lay(range(4), x.sizes[1:]), x.sizes, range(4), x.batch)
        if self.mode != "wrap" and (places := x.places(sides)):
            step = x.lay(x.stored_order(), x.step.shape)
            step = step.padded({places[axis]: pair for axis, pair in sides.items()}, self.mode, self.value)
            return x.resized(step, {axis: self.shape[axis] for axis in sides})
        for axis, (before, after) in sides.items():
            if self.mode == "wrap":
                size = x.shape[axis]
                parts = filter(None, (range(size - before, size), range(size), range(after)))
                x = concatenate([select(allowance, x, axis, part) for part in parts], axis)
            else:
                step, place = x.along(axis)
                step = step.padded({place: (before, after)}, self.mode, self.value)
                x = x.resized(step, {axis: self.shape[axis]})
        return x
