"""Moving values without arithmetic: reshaping, joining, tiling and broadcasting."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported, check_rank
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import MixesSamples, Pending, TensorView
from timlpy._support.mapped import in_pieces, is_uniform


def reshaped(allowance: Allowance, x: Array | TensorView, shape: Sequence[int]) -> Array | TensorView:
    check_rank(shape)
    if isinstance(x, np.ndarray) and not (is_uniform(x) or (x.flags.c_contiguous and x.size)):
        allowance.spend(shape, x.itemsize)
        x = allowance.spool.keep(functools.partial(in_pieces, x), x.size, x.dtype)
    return x.reshape(shape)


def completed(shape: list[int], before: Sequence[int]) -> list[int]:
    """A shape with its -1 worked out, for a tensor that has the shape `before`."""
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise Unsupported(f"the shape {shape[:20]}; expected positive sizes and at most one -1")
    return [math.prod(before) // -math.prod(shape) if size == -1 else size for size in shape]


def without(shape: Sequence[int], axes: Collection[int]) -> list[int]:
    return [size for axis, size in enumerate(shape) if axis not in axes]


def squeezed(shape: Sequence[int], axes: Collection[int] = ()) -> list[int]:
    """Naming no axes names all those of size 1."""
    return without(shape, axes) if axes else [size for size in shape if size != 1]


def tiled(allowance: Allowance, x: TensorView, repeats: list[int]) -> Expanded:
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    for axis, count in enumerate(repeats):
        if count > 1 and x.shape[axis] > 1:
            allowance.count_operands(count)
            x = concatenate([x] * count, axis)
    return Expanded(x, shape)


def shuffled(x: TensorView, split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> TensorView:
    """Splits the axes after the first, puts them in another `order`, and joins them again."""
    return x.reshape((x.shape[0], *split)).transpose((0, *order)).reshape((x.shape[0], *shape))


def concatenate(parts: list[TensorView], axis: int) -> TensorView:
    first = parts[0]
    for part in parts:
        part.keep_samples_apart([axis])
        if part.ndim != first.ndim or any(
            part.shape[i] != first.shape[i] for i in range(part.ndim) if i != axis
        ):
            raise Unsupported(
                f"inputs of shapes {first} and {part}; expected them to differ on axis {axis} only"
            )
        if part.batch != first.batch:
            raise MixesSamples
    if len(parts) == 1:
        return first
    if first.sizes[axis] == 1:  # which does not show where the axis lies
        first = max(parts, key=lambda part: part.sizes[axis])
    order = first.stored_order()
    place = order.index(axis)
    outer, inner = (math.prod(first.sizes[i] for i in side) for side in (order[:place], order[place + 1 :]))
    before, after, unit = _around(first.step.shape, outer, first.sizes[axis], inner)
    steps = tuple(part.lay(order, (*before, part.sizes[axis] * unit, *after)) for part in parts)
    size = sum(part.sizes[axis] for part in parts)
    step = Step("Concat", steps, (*before, size * unit, *after), {"axis": len(before) + 1})
    return first.resized(step.as_its_inputs(), {axis: size}, order)


def _around(
    shape: Sequence[int], outer: int, size: int, inner: int
) -> tuple[Sequence[int], Sequence[int], int]:
    """The sizes before and after the axis to join, and its values per index; as in `shape` where it fits."""
    places = [place for place in range(len(shape)) if math.prod(shape[:place]) == outer]
    for place in sorted(places, key=lambda place: shape[place] != size):
        if shape[place] % size == 0:
            return shape[:place], shape[place + 1 :], shape[place] // size
    return [outer] * (outer > 1), [inner] * (inner > 1), 1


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
    step = Step("Resize", (source,), tuple(larger), {"size": size, "coordinates": "asymmetric"})
    step.derived["repeats"] = True
    return x.resized(step.as_its_inputs(), {axis: count})
