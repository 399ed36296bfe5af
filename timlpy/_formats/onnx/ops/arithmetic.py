"""Arithmetic value by value, with a constant or between tensors."""

from __future__ import annotations

import functools
import math

import numpy as np

from timlpy._formats.graph import Step
from timlpy._formats.onnx.export import Builder, Site, writes
from timlpy._formats.onnx.nodes import Node, converts
from timlpy._formats.onnx.ops.activations import clip
from timlpy._formats.onnx.ops.norms import Divisor, divisor_of
from timlpy._formats.onnx.ops.repeating import Expanded
from timlpy._formats.onnx.ops.scaling import affine
from timlpy._formats.onnx.storage import Array, Storage, Unsupported
from timlpy._formats.onnx.views import MixesSamples, View

_GATED = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}  # x times the first is the second
_POWERS = {0.5: "sqrt", -1.0: "reciprocal"}


def combine(storage: Storage, kind: str, left: View, right: View) -> View:
    """An Add, a Multiply or a Maximum, with NumPy's broadcasting."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    left, right = (x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (left, right))
    if left.batch != right.batch:
        raise MixesSamples
    if left.shape != shape:
        left, right = right, left
    if right.shape == shape:
        is_flatter = len(left.step.shape) < len(right.step.shape) and len(shape) > 2
        if is_flatter or left.is_interleaved > right.is_interleaved:  # the right one is the one that moves
            left, right = right, left
        return left.of(_joined(kind, left.step, right.lay_like(left)))
    sizes, order = list(map(max, left.sizes, right.sizes)), left.stored_order()
    wide = [axis for axis in order if sizes[axis] > 1]
    places = left.places(wide) if left.shape == shape else None
    rank = len(left.step.shape) if places else len(wide)
    if left.shape != shape and rank <= 3:
        places = {axis: place for place, axis in enumerate(wide)}
    if places:  # each axis is one of the layer's
        by_place = {place: axis for axis, place in places.items()}
        one, other, whole = (
            tuple(each[by_place[place]] if place in by_place else 1 for place in range(rank))
            for each in (left.sizes, right.sizes, sizes)
        )
    else:  # the axes that both tensors have become the channels
        left = Expanded(left, shape).force(storage)
        order, whole = left.samples().arrangement([axis for axis in wide if right.sizes[axis] > 1])
        one, other = whole, (whole[0], 1, 1) if len(whole) == 3 else (1, whole[1])
    step = Step(kind, (left.lay(order, one), right.lay(order, other)), whole)
    return View.over(step, sizes, order, left.batch)


def _joined(kind: str, left: Step, right: Step) -> Step:
    for x, gate in ((left, right), (right, left)) if kind == "Multiply" else ():
        if gate.is_function(*_GATED) and gate.inputs[0] is x:
            return x.then("Nonlinear", function=_GATED[gate.settings["function"]])
        if (
            gate.is_function("tanh")
            and gate.inputs[0].is_function("softplus")
            and gate.inputs[0].inputs[0] is x
        ):
            return x.then("Nonlinear", function="mish")
    return Step(kind, (left, right), left.shape)


def _operands(node: Node) -> list[View]:
    """Both inputs. One that Expand brought to the other's shape is taken as it was."""
    shape = np.broadcast_shapes(node.value(0).shape, node.value(1).shape)
    for index in range(2):
        value = node.value(index)
        if isinstance(value, Expanded) and node.value(1 - index).shape == shape:
            return [value.source if each == index else node.view(each) for each in range(2)]
    return [node.view(0), node.view(1)]


def _broadcast(storage: Storage, x: View, constant: Array) -> View:
    return Expanded(x, np.broadcast_shapes(x.shape, constant.shape)).force(storage)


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
    x = _broadcast(node.storage, x, constant)
    if op == "Mul":
        if not (name := node.module_name(side)):
            return _times(node.storage, x, constant)
        y = affine(node.storage, x, constant)
        y.step.name, y.step.frozen = name, False  # a parameter, which goes on learning
        return y
    if op == "Div":
        if side == 0:
            y = x.apply("reciprocal")
            return y if (constant == 1).all() else affine(node.storage, y, constant)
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
    left, right = _operands(node)
    if op == "Div":
        divisor: Divisor | None = right.step.derived.get("divisor")
        if divisor and divisor.source.axes == right.axes and (normalised := divisor.divide(left)):
            return normalised
        right = right.apply("reciprocal")
    if op == "Sub":
        right = affine(node.storage, right, -1.0)
    return combine(node.storage, "Multiply" if op in ("Mul", "Div") else "Add", left, right)


@converts("Sum", "Mean")
def _sum(node: Node) -> View:
    indices = range(len(node.inputs))
    views = [node.view(index) for index in indices if not node.is_constant(index)] or [node.view()]
    total = functools.reduce(functools.partial(combine, node.storage, "Add"), views)
    for index in filter(node.is_constant, indices):
        shift = node.floats(index)
        total = affine(node.storage, _broadcast(node.storage, total, shift), shift=shift)
    return affine(node.storage, total, 1 / len(indices)) if node.proto.op_type == "Mean" else total


@converts("Neg")
def _negate(node: Node) -> View:
    return affine(node.storage, node.view(), -1.0)


@converts("Softsign")
def _softsign(node: Node) -> View:
    x = node.view()
    divisor = affine(node.storage, x.apply("abs"), shift=1.0)
    return combine(node.storage, "Multiply", x, divisor.apply("reciprocal"))


def _extreme(storage: Storage, terms: list[View], *, is_max: bool) -> View:
    if len(terms) == 1:
        return terms[0]
    terms = terms if is_max else [affine(storage, term, -1.0) for term in terms]
    largest = functools.reduce(functools.partial(combine, storage, "Maximum"), terms)
    return largest if is_max else affine(storage, largest, -1.0)


def _bounded(node: Node, x: View, index: int, *, is_max: bool) -> View:
    """The larger, or the smaller, of x and one of the node's inputs."""
    storage = node.storage
    if not node.is_constant(index):
        return _extreme(storage, [x, node.view(index)], is_max=is_max)
    bounds = node.floats(index)
    x, bound = _broadcast(storage, x, bounds), float(bounds.flat[0])
    if (bounds != bound).any():
        return _extreme(storage, [x, affine(storage, clip(x, 0, 0), shift=bounds)], is_max=is_max)
    if is_max:
        return clip(x, bound, math.inf)
    if x.step.is_function("relu") and bound > 0:
        return clip(x.of(x.step.inputs[0]), 0, bound)
    return clip(x, -math.inf, bound)


@converts("Max", "Min")
def _max_or_min(node: Node) -> View:
    indices, is_max = range(len(node.inputs)), node.proto.op_type == "Max"
    views = [node.view(index) for index in indices if not node.is_constant(index)] or [node.view()]
    x = _extreme(node.storage, views, is_max=is_max)
    for index in filter(node.is_constant, indices):
        x = _bounded(node, x, index, is_max=is_max)
    return x


@converts("Clip", min=float, max=float)
def _clip(node: Node) -> View:
    x, bounds = node.view(), list(filter(node.has, (1, 2)))
    if all(map(node.is_constant, bounds)):
        return clip(x, node.number("min", 1, -math.inf), node.number("max", 2, math.inf))
    for index in bounds:
        x = _bounded(node, x, index, is_max=index == 1)
    return x


@converts("Pow")
def _power(node: Node) -> View:
    if node.is_constant(0):
        bases = node.floats(0)
        if node.constant(0).dtype.kind != "f" or not (bases > 0).all():
            raise Unsupported("a computed exponent; expected its base to be a positive float")
        return affine(node.storage, _broadcast(node.storage, node.view(1), bases), np.log(bases)).apply("exp")
    exponents = node.floats(1)
    x, exponent = _broadcast(node.storage, node.view(), exponents), float(exponents.flat[0])
    if (exponents != exponent).any() or not math.isfinite(exponent):
        raise Unsupported(f"exponents of shape {exponents.shape}; expected one finite number")
    divisor = divisor_of(x, exponent)
    if divisor or exponent not in (1, 2):
        y = x.apply(_POWERS[exponent]) if exponent in _POWERS else x.apply("power", alpha=exponent)
        y.step.derived["divisor"] = divisor
        return y
    return x if exponent == 1 else combine(node.storage, "Multiply", x, x)


@writes("add", "multiply", "maximum")
def _write_elementwise(onx: Builder, site: Site) -> str:
    op, result = {"add": "Add", "multiply": "Mul", "maximum": "Max"}[site.layer._kind], site.layer._shape
    terms = list(site.inputs)
    for index, shape in enumerate(site.shapes):
        if len(shape) < len(result):  # a vector, which stands for each pixel or step
            terms[index] = onx.reshape(terms[index], (*shape, 1, 1) if len(result) == 3 else (1, *shape))
    return functools.reduce(lambda left, right: onx.node(op, left, right), terms)
