"""Ops that reduce whole axes, by way of a global Pooling."""

from __future__ import annotations

from timlpy._formats.importing.tensors.arithmetic import combine
from timlpy._formats.importing.tensors.reductions import SUMS, pooled, reduced
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, integer_list

_TINY = 1e-37  # a least norm, with a finite reciprocal, so that zeros stay zeros


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> TensorView:
    x = node.view()
    return pooled(x, set(range(2, x.ndim)), "max" if node.proto.op_type == "GlobalMaxPool" else "mean")


@converts(
    *("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp", *SUMS),
    axes=integer_list,
    keepdims=FLAG,
    noop_with_empty_axes=FLAG,
)
def _reduce(node: OnnxNode) -> TensorView:
    x = node.view()
    axes = {axis_of(axis, x.ndim) for axis in node.integers("axes", 1, ())}
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = set(range(x.ndim))
    y = reduced(node.storage, node.proto.op_type, x, axes)
    if node.attributes.get("keepdims", 1):
        return y
    return y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


@converts("LpNormalization", axis=int, p=(1, 2))
def _lp_normalization(node: OnnxNode) -> TensorView:
    x, get = node.view(), node.attributes.get
    norm = reduced(node.storage, f"ReduceL{get('p', 2)}", x, {axis_of(get("axis", -1), x.ndim)})
    norm = norm.of(norm.step.then("Clip", low=_TINY))
    return combine(node.storage, "Multiply", x, norm.apply("reciprocal"))
