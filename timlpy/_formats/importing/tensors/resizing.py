"""Resampling some of a tensor's axes."""

from __future__ import annotations

import math
from typing import Any

from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView


def resized(
    x: TensorView, sizes: dict[int, int], scales: dict[int, float] | None, **settings: Any
) -> TensorView:
    """One layer for one or two axes: of the step as it lies, if they are its rows, cols or steps."""
    places, area = x.places(sizes), {3: [1, 2], 2: [0], 1: []}[len(x.step.shape)]
    order, shape = x.stored_order(), x.step.shape
    if not places or not set(places.values()) <= set(area):
        axes = [2, 3] if x.ndim == 4 and x.sizes[0] == 1 and min(sizes) >= 2 else sorted(sizes)
        others = [axis for axis in range(x.ndim) if axis not in axes]
        channel, lengths = math.prod(x.sizes[axis] for axis in others), [x.sizes[axis] for axis in axes]
        if len(axes) == 2:
            order, shape, area = others + axes, (channel, *lengths), [1, 2]
        else:
            order, shape, area = axes + others, (*lengths, channel), [0]
        places = dict(zip(axes, area, strict=True))
    result, factors = list(shape), [1.0] * len(shape)
    for axis, size in sizes.items():
        result[places[axis]], factors[places[axis]] = size, scales[axis] if scales else 1.0
    values = tuple((factors if scales else result)[place] for place in area)
    settings["scale" if scales else "size"] = values if len(values) == 2 else values[0]
    step = Step("Resize", (x.lay(order, shape),), tuple(result), settings)
    return x.resized(step, sizes, order)
