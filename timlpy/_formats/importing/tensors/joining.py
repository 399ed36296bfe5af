"""Joining views along an axis, which several ops do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import MixesSamples, TensorView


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
    sizes = list(first.sizes)
    sizes[axis] = sum(part.sizes[axis] for part in parts)
    step = Step(
        "Concat", steps, (*before, sizes[axis] * unit, *after), {"axis": len(before) + 1}
    ).as_its_inputs()
    return TensorView.over(step, sizes, order, first.batch)


def _around(
    shape: Sequence[int], outer: int, size: int, inner: int
) -> tuple[Sequence[int], Sequence[int], int]:
    """The sizes before and after the axis to join, and its values per index; as in `shape` where it fits."""
    places = [place for place in range(len(shape)) if math.prod(shape[:place]) == outer]
    for place in sorted(places, key=lambda place: shape[place] != size):
        if shape[place] % size == 0:
            return shape[:place], shape[place + 1 :], shape[place] // size
    return [outer] * (outer > 1), [inner] * (inner > 1), 1
