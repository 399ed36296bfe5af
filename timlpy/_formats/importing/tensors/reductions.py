"""Reducing whole axes: to an index, or to a value by a global Pooling. Those have their names in ONNX."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Allowance
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.arithmetic import combine
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import TensorView

_LARGEST = "largest index"
SUMS = {  # the functions before and after the sum
    "ReduceSum": (None, None),
    "ReduceL1": ("abs", None),
    "ReduceL2": ("square", "sqrt"),
    "ReduceSumSquare": ("square", None),
    "ReduceLogSum": (None, "log"),
}


def pooled(x: TensorView, axes: set[int], method: str) -> TensorView:
    x.keep_samples_apart(axes)
    if all(x.sizes[axis] == 1 for axis in axes):
        return x
    is_rounded = method == "mean" and x.step.quantized  # only a global mean has a scale of its own
    places = x.places(axes) if len(axes) == 1 and len(x.step.shape) == 3 and not is_rounded else None
    if places and (place := places[min(axes)]) and x.step.shape[3 - place] > 1:  # an image's rows or cols
        channel, rows, cols = x.step.shape
        kernel, strip = ((rows, 1), (channel, 1, cols)) if place == 1 else ((1, cols), (channel, rows, 1))
        source = x.lay(x.stored_order(), x.step.shape)
        step = Step("Pooling", (source,), strip, {"kernel": kernel, "method": method})
        return x.resized(step, dict.fromkeys(axes, 1))
    order, shape = x.samples().arrangement([axis for axis in range(x.ndim) if axis not in axes])
    point = (shape[0], 1, 1) if len(shape) == 3 else (1, shape[1])
    step = Step("Pooling", (x.lay(order, shape),), point, {"kernel": "global", "method": method})
    return x.resized(step, dict.fromkeys(axes, 1), order)


def reduced(allowance: Allowance, op: str, x: TensorView, axes: set[int]) -> TensorView:
    if op in ("ReduceMean", "ReduceMax"):
        return pooled(x, axes, "max" if op == "ReduceMax" else "mean")
    if op == "ReduceMin":
        return affine(allowance, pooled(affine(allowance, x, -1.0), axes, "max"), -1.0)
    if op == "ReduceLogSumExp":
        largest = pooled(x, axes, "max")
        terms = combine(allowance, "Add", x, affine(allowance, largest, -1.0)).apply("exp")
        return combine(allowance, "Add", reduced(allowance, "ReduceLogSum", terms, axes), largest)
    before, after = SUMS[op]
    if before:
        x = combine(allowance, "Multiply", x, x) if before == "square" else x.apply(before)
    y = pooled(x, axes, "mean")
    if y is not x:
        y = affine(allowance, y, math.prod(x.shape[axis] for axis in axes))
    return y.apply(after) if after else y


def normalised(allowance: Allowance, op: str, x: TensorView, axis: int, least: float) -> TensorView:
    """`x` over its norm along an axis, which `op` gives, or over `least` if that is more."""
    norm = reduced(allowance, op, x, {axis})
    norm = norm.of(norm.step.then("Clip", low=least))
    return combine(allowance, "Multiply", x, norm.apply("reciprocal"))


def index_along(x: TensorView, axis: int, kind: str) -> TensorView:
    """By a layer of this kind, which gives one index of its `axis` and leaves that a length of 1.

    A file has indices as integers, and a network as floats.
    """
    source, place = x.along(axis)
    step = Step(kind, (source,), (*source.shape[:place], 1, *source.shape[place + 1 :]), {"axis": place + 1})
    step.derived[_LARGEST] = x.shape[axis] - 1
    return x.resized(step, {axis: 1})


def are_indices_within(x: object, dtype: np.dtype[Any]) -> bool:
    """Whether `x` holds indices that all fit this type, so that a cast to it changes no value."""
    if not isinstance(x, TensorView) or dtype.kind not in "iu":
        return False
    step = x.step
    while step.kind in ("Reshape", "Transpose", "Slice") and not step.quantized:
        step = step.inputs[0]
    return _LARGEST in step.derived and step.derived[_LARGEST] <= np.iinfo(dtype).max
