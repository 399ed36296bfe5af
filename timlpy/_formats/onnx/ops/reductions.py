"""Ops that reduce whole axes, by way of a global Pooling."""

from __future__ import annotations

import math

from timlpy._formats.graph import Step
from timlpy._formats.onnx.nodes import FLAG, Node, axis_of, converts, integer_list
from timlpy._formats.onnx.ops.arithmetic import combine
from timlpy._formats.onnx.ops.scaling import affine
from timlpy._formats.onnx.storage import Storage
from timlpy._formats.onnx.views import View

_TINY = 1e-37  # a least norm, with a finite reciprocal, so that zeros stay zeros
_SUMS = {  # the functions before and after the sum
    "ReduceSum": (None, None),
    "ReduceL1": ("abs", None),
    "ReduceL2": ("square", "sqrt"),
    "ReduceSumSquare": ("square", None),
    "ReduceLogSum": (None, "log"),
}


def _pooled(x: View, axes: set[int], method: str) -> View:
    x.keep_samples_apart(axes)
    if all(x.sizes[axis] == 1 for axis in axes):
        return x
    places = x.places(axes) if len(axes) == 1 and len(x.step.shape) == 3 else None
    if places and (place := places[min(axes)]) and x.step.shape[3 - place] > 1:  # an image's rows or cols
        channel, rows, cols = x.step.shape
        kernel, strip = ((rows, 1), (channel, 1, cols)) if place == 1 else ((1, cols), (channel, rows, 1))
        source = x.lay(x.stored_order(), x.step.shape)
        step = Step("Pooling", (source,), strip, {"kernel": kernel, "method": method})
        return x.resized(step, dict.fromkeys(axes, 1))
    order, shape = x.samples().arrangement([axis for axis in range(x.ndim) if axis not in axes])
    point = (shape[0], 1, 1) if len(shape) == 3 else (1, shape[1])
    step = Step("Pooling", (x.lay(order, shape),), point, {"kernel": "global", "method": method})
    return View.over(step, [1 if axis in axes else size for axis, size in enumerate(x.sizes)], order, x.batch)


def _reduced(storage: Storage, op: str, x: View, axes: set[int]) -> View:
    if op in ("ReduceMean", "ReduceMax"):
        return _pooled(x, axes, "max" if op == "ReduceMax" else "mean")
    if op == "ReduceMin":
        return affine(storage, _pooled(affine(storage, x, -1.0), axes, "max"), -1.0)
    if op == "ReduceLogSumExp":
        largest = _pooled(x, axes, "max")
        terms = combine(storage, "Add", x, affine(storage, largest, -1.0)).apply("exp")
        return combine(storage, "Add", _reduced(storage, "ReduceLogSum", terms, axes), largest)
    before, after = _SUMS[op]
    if before:
        x = combine(storage, "Multiply", x, x) if before == "square" else x.apply(before)
    y = _pooled(x, axes, "mean")
    if y is not x:
        y = affine(storage, y, math.prod(x.shape[axis] for axis in axes))
    return y.apply(after) if after else y


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> View:
    x = node.view()
    return _pooled(x, set(range(2, x.ndim)), "max" if node.proto.op_type == "GlobalMaxPool" else "mean")


@converts(
    *("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp", *_SUMS),
    axes=integer_list,
    keepdims=FLAG,
    noop_with_empty_axes=FLAG,
)
def _reduce(node: Node) -> View:
    x = node.view()
    axes = {axis_of(axis, x.ndim) for axis in node.integers("axes", 1, ())}
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = set(range(x.ndim))
    y = _reduced(node.storage, node.proto.op_type, x, axes)
    if node.attributes.get("keepdims", 1):
        return y
    return y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


@converts("LpNormalization", axis=int, p=(1, 2))
def _lp_normalization(node: Node) -> View:
    x, get = node.view(), node.attributes.get
    norm = _reduced(node.storage, f"ReduceL{get('p', 2)}", x, {axis_of(get("axis", -1), x.ndim)})
    norm = norm.of(norm.step.then("Clip", low=_TINY))
    return combine(node.storage, "Multiply", x, norm.apply("reciprocal"))
