"""Ops that reduce whole axes: ArgMax, and the others by way of a global Pooling."""

from __future__ import annotations

import onnx

from timlpy._formats.importing.tensors.moves import without
from timlpy._formats.importing.tensors.reductions import SUMS, index_along, normalised, pooled, reduced
from timlpy._formats.importing.tensors.spectra import Spectra
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, integer_list
from timlpy._formats.onnx.ops.sound import magnitudes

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
    if isinstance(spectra := node.value(0), Spectra):
        return magnitudes(node, spectra)
    x = node.view()
    axes = {axis_of(axis, x.ndim) for axis in node.integers("axes", 1, ())}
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = set(range(x.ndim))
    y = reduced(node.file, node.proto.op_type, x, axes)
    return y if node.attributes.get("keepdims", 1) else y.reshape(without(y.shape, axes))


@converts("LpNormalization", axis=int, p=(1, 2))
def _lp_normalization(node: OnnxNode) -> TensorView:
    x, get = node.view(), node.attributes.get
    return normalised(node.file, f"ReduceL{get('p', 2)}", x, axis_of(get("axis", -1), x.ndim), _TINY)


@converts("ArgMax", gives_indices=True, axis=int, keepdims=FLAG, select_last_index=(0,))
def _arg_max(node: OnnxNode) -> TensorView:
    x = node.view()
    axis = axis_of(node.attributes.get("axis", 0), x.ndim)
    y = index_along(x, axis, "ArgMax")
    return y if node.attributes.get("keepdims", 1) else y.reshape(without(y.shape, [axis]))


@writes("arg_max")
def _write_arg_max(onx: Builder, ctx: LayerContext) -> str:
    indices = onx.node("ArgMax", ctx.x, axis=ctx.settings.axis, keepdims=1)
    return onx.node("Cast", indices, to=onnx.TensorProto.FLOAT)
