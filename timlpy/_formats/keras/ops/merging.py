"""The layers that join several tensors, and the arithmetic that a model writes with operators."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from timlpy._formats.importing.allowance import MAX_OPERANDS, Allowance, Unsupported
from timlpy._formats.importing.tensors.arithmetic import between, extreme, with_constant
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.reductions import normalised, reduced
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.keras.nodes import KerasNode, converts

LEAST_NORM = 1e-6
_LAYERS = {"Add": "Add", "Average": "Add", "Subtract": "Sub", "Multiply": "Mul"}
_OPERATORS = {"ops.Add": "Add", "ops.Subtract": "Sub", "ops.Multiply": "Mul"}
_OPERATORS |= {"Divide": "Div", "TrueDivide": "Div"}
_OPERATORS |= {"tf.__operators__.add": "Add", "tf.math.add": "Add", "tf.math.subtract": "Sub"}
_OPERATORS |= {"tf.math.multiply": "Mul", "tf.math.truediv": "Div", "tf.math.divide": "Div"}


def _views(node: KerasNode) -> list[TensorView]:
    return [node.view(index) for index in range(len(node.inputs))]


def merged(allowance: Allowance, kind: str, terms: Sequence[TensorView]) -> TensorView:
    """Keras gives a tensor of fewer axes new ones just after the batch."""
    rank = max(x.ndim for x in terms)
    terms = [x.reshape((x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:])) for x in terms]
    if kind in ("Maximum", "Minimum"):
        return extreme(allowance, terms, is_max=kind == "Maximum")
    y = functools.reduce(functools.partial(between, allowance, _LAYERS[kind]), terms)
    return affine(allowance, y, 1 / len(terms)) if kind == "Average" else y


@converts("Subtract", inputs=2)
@converts("Add", "Average", "Multiply", "Maximum", "Minimum", inputs=MAX_OPERANDS)
def _merge(node: KerasNode) -> TensorView:
    return merged(node.file, node.layer.kind, _views(node))


@converts("Concatenate", "ops.Concatenate", inputs=MAX_OPERANDS)
def _concatenate(node: KerasNode) -> TensorView:
    return concatenate(_views(node), node.axis(node.view()))


@converts("Dot", inputs=2)
def _dot(node: KerasNode) -> TensorView:
    """The result has the other axes of the first input, and then those of the second."""
    factors = []
    for index, axis in enumerate(node.integers("axes", 2, least=-8)):
        x = node.view(index)
        axis = axis_of(axis, x.ndim)
        if axis == 0:
            raise node.refusal("axes", "axes of a sample")
        if node.flag("normalize"):
            x = normalised(node.file, "ReduceL2", x, axis, LEAST_NORM)
        factors.append(x.transpose([*(other for other in range(x.ndim) if other != axis), axis]))
    left, right = factors
    if left.shape[-1] != right.shape[-1]:
        raise Unsupported(f"inputs of shapes {node.view(0)} and {node.view(1)}, which differ along its axes")
    shape = (*left.shape[:-1], *right.shape[1:-1])
    left = left.reshape((*left.shape[:-1], *[1] * (right.ndim - 2), left.shape[-1]))
    products = merged(node.file, "Multiply", [left, right])
    y = reduced(node.file, "ReduceSum", products, {products.ndim - 1})
    return y.reshape(shape) if len(shape) > 1 else y


@converts(*_OPERATORS, inputs=2, ignores=["function"])
def _operator(node: KerasNode) -> TensorView:
    op = _OPERATORS[node.layer.kind]
    for side in range(2):
        if node.is_constant(side):
            return with_constant(node.file, op, node.view(1 - side), node.constant(side), side)
    return between(node.file, op, node.view(0), node.view(1))
