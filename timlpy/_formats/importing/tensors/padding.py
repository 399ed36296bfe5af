"""A padded tensor, which goes into the next window where it can."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import concatenate, squeezed
from timlpy._formats.importing.tensors.scaling import affine, without_repeats
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import Pending, TensorView


@dataclasses.dataclass
class Padded(Pending):
    source: TensorView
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
        if squeezed(self.shape) != squeezed(shape):
            return None
        remaining = (pair for size, pair in zip(self.shape, self.pads, strict=True) if size != 1)
        pads = [(0, 0) if size == 1 else next(remaining) for size in shape]
        source = self.source.reshape([size - sum(pair) for size, pair in zip(shape, pads, strict=True)])
        return dataclasses.replace(self, source=source, pads=pads)

    def force(self, allowance: Allowance) -> TensorView:
        if not math.isfinite(self.value):
            raise Unsupported(f"its input is padded with {self.value}; only MaxPool can read such padding")
        x, sides = self.source, {axis: pair for axis, pair in enumerate(self.pads) if any(pair)}
        allowance.count_operands(len(sides))
        if x.ndim == 4 and x.sizes[0] == 1 and not x.places(sides):
            x = TensorView.over(x.lay(range(4), x.sizes[1:]), x.sizes, range(4), x.batch)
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


def with_constants(allowance: Allowance, parts: Sequence[Array | TensorView], axis: int) -> TensorView:
    """Computed tensors, joined. A constant among them is padding, to which its values are then added."""
    views: list[TensorView] = []
    gaps = [0]  # the padding before the first view, and after each
    shifts, start = [], 0
    for part in parts:
        size = part.shape[axis]
        if isinstance(part, TensorView):
            views.append(part)
            gaps.append(0)
        elif size:
            gaps[-1] += size
            shifts.append((start, part))
        start += size
    for index, view in enumerate(views):
        before, after = 0 if index else gaps[0], gaps[index + 1]
        if before or after:
            view.keep_samples_apart([axis])
            sides = [(before, after) if each == axis else (0, 0) for each in range(view.ndim)]
            views[index] = Padded(view, sides, "constant", 0.0).force(allowance)
    y = concatenate(views, axis)
    for start, values in shifts:
        others = [each for each in range(y.ndim) if each != axis]
        if values.ndim != y.ndim or any(values.shape[each] != y.shape[each] for each in others):
            if y.batch and values.shape[y.batch.axis :][:1] == (1,):
                allowance.names_batch_of_one = True
            raise Unsupported(f"a constant of shape {values.shape} for a result of shape {y}")
        if values.any():
            values = without_repeats(values, others)
            around = start, y.shape[axis] - start - values.shape[axis]
            allowance.spend([values.size // values.shape[axis], y.shape[axis]])
            shift = np.pad(values, [(0, 0) if each in others else around for each in range(y.ndim)])
            y = affine(allowance, y, shift=shift)
    return y


def constant_vector(sequence: Step, values: Array, *tensors: str) -> Step:
    """Every layer reads another, so this is padding of ones, cut off again from what it pads, and scaled."""
    one = sequence.sliced(0, range(1)).sliced(1, range(1)).reshaped((1,))
    ones = one.padded({0: (len(values), 0)}, "constant", 1.0).sliced(0, range(len(values)))
    step = ones.then("Scale", bias=False)
    step.weights, step.reads, step.frozen = {"weight": values}, {"weight": tensors}, True
    return step
