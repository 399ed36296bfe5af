"""Comparisons and Where. No layer chooses by a value, so they are read only where they spell a function."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Unsupported
from timlpy._formats.importing.tensors.moves import Expanded
from timlpy._formats.importing.tensors.views import Pending, TensorView
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes

_IS_ABOVE = {"Greater": True, "GreaterOrEqual": True, "Less": False, "LessOrEqual": False}
_SOFTPLUS_IS_STRAIGHT = 15  # from here on, it is x to within float32's rounding
_ONLY = "is only supported where it spells ReLU, leaky ReLU or softplus"


@dataclass
class Compared(Pending):
    source: TensorView
    shape: tuple[int, ...]
    op: str

    def force(self, allowance: Allowance) -> TensorView:
        raise Unsupported(f"its input comes from a {self.op}, which {_ONLY}")


@converts(*_IS_ABOVE)
def _compare(node: OnnxNode) -> Compared:
    if _number(node, 1) is None:
        raise Unsupported(f"a comparison of tensors; one with a number {_ONLY}")
    return Compared(node.view(), node.value(0).shape, node.proto.op_type)


@converts("Where")
def _where(node: OnnxNode) -> TensorView:
    """TensorFlow guards a division by a constant with one that always chooses the same side."""
    if not node.is_constant(0):
        raise Unsupported(f"a computed condition, which {_ONLY}")
    condition = node.floats(0)
    if condition.any() and not condition.all():
        raise Unsupported("a mask; expected a constant condition to be the same everywhere")
    shape = np.broadcast_shapes(*(node.value(index).shape for index in range(3)))
    return Expanded(node.view(1 if condition.any() else 2), shape).force(node.file)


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


def spelled_choice(earlier: ConvertedNodes, where: OnnxNode) -> TensorView | None:
    """`Where(x > 0, x, slope * x)`, or the softplus that PyTorch swaps for x above a threshold."""
    names, test = where.proto.input, earlier.producers.get(where.proto.input[0])
    if not test or test.proto.op_type not in _IS_ABOVE or where.is_constant(0):
        return None
    x, threshold = test.proto.input[0], test.constant(1).item()
    above, below = (1, 2) if _IS_ABOVE[test.proto.op_type] else (2, 1)
    inner, factor = _scaled(earlier, names[below])
    if threshold == 0 and names[above] == x:
        if where.is_constant(below) and where.constant(below).shape in ((), (1,)):
            return None if where.constant(below).any() else test.view().apply("relu")
        return test.view().apply("leaky_relu", alpha=factor) if inner == x else None
    curve = earlier.producers.get(inner)
    if threshold < _SOFTPLUS_IS_STRAIGHT or not curve or curve.proto.op_type != "Softplus":
        return None
    source, beta = (x, 1.0) if names[above] == x else _scaled(earlier, x)
    is_same = curve.proto.input[0] == x and names[above] == source and abs(beta * factor - 1) < 1e-6
    return where.view(below) if is_same else None
