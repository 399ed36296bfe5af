"""Comparisons and Where. No layer chooses by a value, so they are read only where they spell a function."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.tensors.choices import Compared, chosen, compared, opposite
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes

_RELATIONS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<=", "Equal": "=="}
_SOFTPLUS_IS_STRAIGHT = 15  # from here on, it is x to within float32's rounding


def _real(node: OnnxNode, index: int) -> Array | TensorView:
    return node.floats(index) if node.is_constant(index) else node.view(index)


@converts(*_RELATIONS)
def _compare(node: OnnxNode) -> Compared:
    return compared(_RELATIONS[node.proto.op_type], _real(node, 0), _real(node, 1))


@converts("Not")
def _not(node: OnnxNode) -> Compared:
    return opposite(node.value(0))


@converts("Where")
def _where(node: OnnxNode) -> TensorView:
    condition = node.floats(0) if node.is_constant(0) else node.value(0)
    if not isinstance(condition, (Compared, np.ndarray)):
        raise Unsupported("a computed condition; expected a comparison with a number")
    return chosen(node.file, condition, _real(node, 1), _real(node, 2))


@dataclass
class Masked(Pending):
    """A tensor times a comparison that is cast to float. tf2onnx writes a choice as the sum of two."""

    source: TensorView
    shape: tuple[int, ...]
    condition: Compared
    values: Array | TensorView

    def force(self, allowance: Allowance) -> TensorView:
        return chosen(allowance, self.condition, self.values, np.zeros(()))


def spelled_choice(node: OnnxNode) -> Value | None:
    """The result of a Mul or an Add that is part of such a sum."""
    if len(node.inputs) != 2:
        return None
    left, right = node.inputs
    if node.proto.op_type == "Add" and isinstance(left, Masked) and isinstance(right, Masked):
        is_one_choice = opposite(left.condition) == right.condition
        return chosen(node.file, left.condition, left.values, right.values) if is_one_choice else None
    for side, condition in enumerate(node.inputs):
        if node.proto.op_type == "Mul" and isinstance(condition, Compared):
            values = _real(node, 1 - side)
            return Masked(
                condition.source, np.broadcast_shapes(condition.shape, values.shape), condition, values
            )
    return None


def _number(node: OnnxNode, index: int) -> float | None:
    """An operand of two, if it is one number that adds no axis to the other."""
    values = node.value(index)
    if not isinstance(values, np.ndarray) or values.size != 1:
        return None
    return float(values.item()) if values.ndim <= len(node.value(1 - index).shape) else None


def _scaled(earlier: ConvertedNodes, tensor: str) -> tuple[str, float]:
    """The tensor as a multiple of another, or else of itself."""
    node = earlier.producers.get(tensor)
    if node and node.proto.op_type == "Div" and (divisor := _number(node, 1)):
        return node.proto.input[0], 1 / divisor
    for side in range(2) if node and node.proto.op_type == "Mul" else ():
        if node and (factor := _number(node, side)) is not None:
            return node.proto.input[1 - side], factor
    return tensor, 1.0


def spelled_softplus(earlier: ConvertedNodes, where: OnnxNode) -> TensorView | None:
    """The softplus that PyTorch swaps for x above a threshold."""
    names, test, node = where.proto.input, where.value(0), earlier.producers.get(where.proto.input[0])
    if not (isinstance(test, Compared) and test.side and node):
        return None
    x, (above, below) = node.proto.input[0], (1, 2) if test.holds_above else (2, 1)
    inner, factor = _scaled(earlier, names[below])
    curve = earlier.producers.get(inner)
    if test.number < _SOFTPLUS_IS_STRAIGHT or not curve or curve.proto.op_type != "Softplus":
        return None
    source, beta = (x, 1.0) if names[above] == x else _scaled(earlier, x)
    is_same = curve.proto.input[0] == x and names[above] == source and abs(beta * factor - 1) < 1e-6
    return where.view(below) if is_same else None
