"""Products with a constant matrix."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts
from timlpy._layers.known import read_transposed


def linear(x: TensorView, axis: int, weight: Array) -> TensorView:
    """Multiply along one axis by a matrix of shape (outputs, inputs)."""
    x.keep_samples_apart([axis])
    count = len(weight)
    if weight.shape[1:] != (x.sizes[axis],):
        raise Unsupported(f"weights of shape {weight.shape} for axis {axis} of a tensor of shape {x}")
    settings = {"channel": count, "bias": False}
    if math.prod(x.sizes) == x.sizes[axis]:  # all of a sample: reorder the columns and leave the values
        runs = x.sample_runs
        stored = sorted(range(len(runs)), key=lambda index: -runs[index].stride)
        columns = weight.reshape(count, *(run.size for run in runs)).transpose(0, *(i + 1 for i in stored))
        source = x.step.reshaped((x.sizes[axis],)) if len(x.step.shape) == 2 else x.step
        step = Step("Linear", (source,), (count,), settings, {"weight": columns})
        return x.resized(step, {axis: count}, range(x.ndim))
    order, shape = x.arrangement([axis])
    inputs = (x.lay(order, shape),)
    if len(shape) == 3:
        weights = {"weight": weight[:, :, np.newaxis, np.newaxis]}
        step = Step("Conv", inputs, (count, *shape[1:]), settings | {"kernel": 1}, weights)
    else:
        step = Step("Linear", inputs, (shape[0], count), settings, {"weight": weight})
    return x.resized(step, {axis: count}, order)


@converts("MatMul")
def _product(node: OnnxNode) -> TensorView:
    """The product of inputs 0 and 1, of which one is a constant. A Gemm may turn each over, and scale it."""
    get = node.attributes.get
    turned, factor = (bool(get("transA")), bool(get("transB"))), get("alpha", 1.0)
    side = 0 if node.is_constant(0) else 1
    if not node.is_constant(side):
        raise Unsupported("a product of two computed tensors, as in attention; expected one to be a constant")
    weight, x = node.weights(side), node.view(1 - side)
    if math.prod(weight.shape[:-2]) != 1 or not weight.ndim or not x.ndim or weight.ndim > max(x.ndim, 2):
        raise Unsupported(f"weights of shape {weight.shape} for a tensor of shape {x}; expected one matrix")
    matrix = weight.reshape(1, -1) if weight.ndim == 1 else weight.reshape(weight.shape[-2:])
    if weight.ndim > 1 and turned[side] != (side == 1):
        matrix = matrix.T
    if turned[1 - side]:
        x = x.transpose((1, 0))
    axis = x.ndim - 1 if side == 1 else max(x.ndim - 2, 0)
    if factor != 1:
        matrix = node.file.spool.copy(matrix, np.float32, lambda piece: piece * factor)
    y = linear(x, axis, matrix)
    y.step.name = node.module_name(side)
    return y.reshape(y.shape[:axis] + y.shape[axis + 1 :]) if weight.ndim == 1 else y


GEMM = {"alpha": float, "beta": float, "transA": FLAG, "transB": FLAG}


@converts("Gemm", **GEMM)
def gemm(node: OnnxNode) -> TensorView:
    y, beta = _product(node), node.attributes.get("beta", 1.0)
    return affine(node.file, y, shift=node.floats(2) * beta) if node.has(2) else y


@writes("linear")
def _write_linear(onx: Builder, ctx: LayerContext) -> str:
    if len(ctx.shape) == 2:
        weight = ctx.layer._parameters["weight"]
        turned = onx.weights("weight", weight, weight.shape[::-1], read_transposed(weight))
        product = onx.node("MatMul", ctx.x, turned)
        bias = ctx.stored(onx, "bias")
        return onx.node("Add", product, *bias) if bias else product
    x = onx.node("Flatten", ctx.x, axis=1) if len(ctx.shape) == 3 else ctx.x
    return onx.node("Gemm", x, *ctx.stored(onx, "weight", "bias"), alpha=1.0, beta=1.0, transB=1)
