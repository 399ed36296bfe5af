"""Add, Sub, Mul and Div, with a constant or between two tensors."""

from __future__ import annotations

import functools

import numpy as np

from timlpy._formats.graph import Step
from timlpy._formats.onnx.export import Builder, Site, writes
from timlpy._formats.onnx.nodes import Node, converts
from timlpy._formats.onnx.ops.norms import Divisor, divisor_of
from timlpy._formats.onnx.ops.repeating import Expanded
from timlpy._formats.onnx.ops.scaling import affine
from timlpy._formats.onnx.storage import Array, Storage, Unsupported
from timlpy._formats.onnx.views import MixesSamples, View

_GATED = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}  # x times the first is the second


def combine(storage: Storage, kind: str, left: View, right: View) -> View:
    """An Add or a Multiply, with NumPy's broadcasting."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    left, right = (x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (left, right))
    if left.batch != right.batch:
        raise MixesSamples
    if left.shape != shape:
        left, right = Expanded(right, shape).force(storage), left
    if right.shape == shape:
        if len(left.step.shape) < len(right.step.shape) and len(shape) > 2:  # rather move a vector than a map
            left, right = right, left
        return left.of(_joined(kind, left.step, right.lay_like(left)))
    # The layers broadcast a 1x1 map, so the axes that both tensors have become the channels.
    shared = [axis for axis, size in enumerate(right.sizes) if size > 1]
    order, whole = left.samples().arrangement(shared)
    point = (whole[0], 1, 1) if len(whole) == 3 else (1, whole[1])
    step = Step(kind, (left.lay(order, whole), right.lay(order, point)), whole)
    return View.over(step, left.sizes, order, left.batch)


def _joined(kind: str, left: Step, right: Step) -> Step:
    for x, gate in ((left, right), (right, left)):
        if kind == "Multiply" and gate.is_function(*_GATED) and gate.inputs[0] is x:
            return x.then("Nonlinear", function=_GATED[gate.settings["function"]])
    return Step(kind, (left, right), left.shape)


def _operands(node: Node) -> list[View]:
    """Both inputs. One that Expand brought to the other's shape is taken as it was."""
    shape = np.broadcast_shapes(node.value(0).shape, node.value(1).shape)
    for index in range(2):
        value = node.value(index)
        if isinstance(value, Expanded) and node.value(1 - index).shape == shape:
            return [value.source if each == index else node.view(each) for each in range(2)]
    return [node.view(0), node.view(1)]


def _before_shifted_relu6(step: Step) -> Step | None:
    """The x of relu6(x + 3)."""
    if not step.is_function("relu6") or not (shift := step.inputs[0]).frozen or shift.kind != "Scale":
        return None
    is_plus_three = np.all(shift.weights["weight"] == 1) and np.all(shift.weights.get("bias", 0) == 3)
    return shift.inputs[0] if is_plus_three else None


def _times(storage: Storage, x: View, factor: Array) -> View:
    """x * factor. Keras spells hard_sigmoid out as relu6(x + 3) / 6, and hard_swish as x times that."""
    step = x.step
    if np.allclose(factor, 1 / 6, rtol=1e-6, atol=0):
        if source := _before_shifted_relu6(step):
            return x.of(source.then("Nonlinear", function="hard_sigmoid"))
        for source, gate in (step.inputs, step.inputs[::-1]) if step.kind == "Multiply" else ():
            if _before_shifted_relu6(gate) is source:
                return x.of(source.then("Nonlinear", function="hard_swish"))
    return affine(storage, x, factor)


def _with_constant(node: Node, side: int) -> View:
    op, constant, x = node.proto.op_type, node.floats(side), node.view(1 - side)
    x = Expanded(x, np.broadcast_shapes(x.shape, constant.shape)).force(node.storage)
    if op == "Mul":
        if not (name := node.module_name(side)):
            return _times(node.storage, x, constant)
        y = affine(node.storage, x, constant)
        y.step.name, y.step.frozen = name, False  # a parameter, which goes on learning
        return y
    if op == "Div":
        if side == 0:
            raise Unsupported("a constant divided by a tensor; expected a constant divisor")
        return _times(node.storage, x, 1 / constant)
    if op == "Sub":
        return affine(node.storage, x, *((1.0, -constant) if side else (-1.0, constant)))
    return affine(node.storage, x, shift=constant)


@converts("Add", "Sub", "Mul", "Div")
def _binary(node: Node) -> View:
    op = node.proto.op_type
    for side in range(2):
        if node.is_constant(side):
            return _with_constant(node, side)
    if op == "Div":
        divisor = node.value(1)
        if not isinstance(divisor, Divisor):
            raise Unsupported("a divisor that comes from the model's input; expected a constant")
        return divisor.divide(node.view(0))
    left, right = _operands(node)
    if op == "Sub":
        right = affine(node.storage, right, -1.0)
    return combine(node.storage, "Multiply" if op == "Mul" else "Add", left, right)


@converts("Sum", "Mean")
def _sum(node: Node) -> View:
    indices = range(len(node.inputs))
    views = [node.view(index) for index in indices if not node.is_constant(index)] or [node.view()]
    total = functools.reduce(functools.partial(combine, node.storage, "Add"), views)
    for index in filter(node.is_constant, indices):
        total = affine(node.storage, total, shift=node.floats(index))
    return affine(node.storage, total, 1 / len(indices)) if node.proto.op_type == "Mean" else total


@converts("Neg")
def _negate(node: Node) -> View:
    return affine(node.storage, node.view(), -1.0)


@converts("Pow")
def _power(node: Node) -> View | Divisor:
    if node.constant(1).size != 1:
        raise Unsupported(f"exponents of shape {node.constant(1).shape}; expected one number")
    x, exponent = node.view(), float(node.constant(1).item())
    if divisor := divisor_of(x, exponent):
        return divisor
    if exponent not in (1, 2):
        raise Unsupported(
            f"the exponent {exponent:g}; expected 2, or the beta of a local response normalisation"
        )
    return x if exponent == 1 else combine(node.storage, "Multiply", x, x)


@writes("add", "multiply")
def _write_elementwise(onx: Builder, site: Site) -> str:
    op = "Add" if site.layer._kind == "add" else "Mul"
    return functools.reduce(lambda left, right: onx.node(op, left, right), site.inputs)
