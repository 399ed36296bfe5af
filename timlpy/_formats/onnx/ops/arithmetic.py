"""Arithmetic value by value, with a constant or between tensors."""

from __future__ import annotations

import functools
import math

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.arithmetic import (
    between,
    broadcast,
    combine,
    extreme,
    only_exponent,
    with_constant,
)
from timlpy._formats.importing.tensors.moves import Expanded
from timlpy._formats.importing.tensors.scaling import affine, clip
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.ops.norms import Divisor, divisor_of

_POWERS = {0.5: "sqrt", -1.0: "reciprocal"}


def _operands(node: OnnxNode) -> list[TensorView]:
    """Both inputs. One that Expand brought to the other's shape is taken as it was."""
    shape = np.broadcast_shapes(node.value(0).shape, node.value(1).shape)
    for index in range(2):
        value = node.value(index)
        if isinstance(value, Expanded) and node.value(1 - index).shape == shape:
            return [value.source if each == index else node.view(each) for each in range(2)]
    return [node.view(0), node.view(1)]


def _with_constant(node: OnnxNode, side: int) -> TensorView:
    op, constant, x = node.proto.op_type, node.floats(side), node.view(1 - side)
    x = broadcast(node.file, x, constant)
    if op == "Mul" and (name := node.module_name(side)):
        y = affine(node.file, x, constant)
        y.step.name, y.step.frozen = name, False  # a parameter, which goes on learning
        return y
    if op == "Div" and side == 0 and (constant == 1).all():
        return x.apply("reciprocal")
    return with_constant(node.file, op, x, constant, side)


@converts("Add", "Sub", "Mul", "Div")
def _binary(node: OnnxNode) -> TensorView:
    op = node.proto.op_type
    for side in range(2):
        if node.is_constant(side):
            return _with_constant(node, side)
    left, right = _operands(node)
    if op == "Div":
        divisor: Divisor | None = right.step.derived.get("divisor")
        if divisor and divisor.source.axes == right.axes and (normalised := divisor.divide(left)):
            return normalised
    return between(node.file, op, left, right)


@converts("Sum", "Mean")
def _sum(node: OnnxNode) -> TensorView:
    indices = range(len(node.inputs))
    views = [node.view(index) for index in indices if not node.is_constant(index)] or [node.view()]
    total = functools.reduce(functools.partial(combine, node.file, "Add"), views)
    for index in filter(node.is_constant, indices):
        shift = node.floats(index)
        total = affine(node.file, broadcast(node.file, total, shift), shift=shift)
    return affine(node.file, total, 1 / len(indices)) if node.proto.op_type == "Mean" else total


@converts("Neg")
def _negate(node: OnnxNode) -> TensorView:
    return affine(node.file, node.view(), -1.0)


@converts("Softsign")
def _softsign(node: OnnxNode) -> TensorView:
    x = node.view()
    divisor = affine(node.file, x.apply("abs"), shift=1.0)
    return combine(node.file, "Multiply", x, divisor.apply("reciprocal"))


def _bounded(node: OnnxNode, x: TensorView, index: int, *, is_max: bool) -> TensorView:
    """The larger, or the smaller, of x and one of the node's inputs."""
    storage = node.file
    if not node.is_constant(index):
        return extreme(storage, [x, node.view(index)], is_max=is_max)
    bounds = node.floats(index)
    x, bound = broadcast(storage, x, bounds), float(bounds.flat[0])
    if (bounds != bound).any():
        return extreme(storage, [x, affine(storage, clip(x, 0, 0), shift=bounds)], is_max=is_max)
    if is_max:
        return clip(x, bound, math.inf)
    if x.step.is_function("relu") and bound > 0:
        return clip(x.of(x.step.inputs[0]), 0, bound)
    return clip(x, -math.inf, bound)


@converts("Max", "Min")
def _max_or_min(node: OnnxNode) -> TensorView:
    indices, is_max = range(len(node.inputs)), node.proto.op_type == "Max"
    views = [node.view(index) for index in indices if not node.is_constant(index)] or [node.view()]
    x = extreme(node.file, views, is_max=is_max)
    for index in filter(node.is_constant, indices):
        x = _bounded(node, x, index, is_max=is_max)
    return x


@converts("Clip", min=float, max=float)
def _clip(node: OnnxNode) -> TensorView:
    x, bounds = node.view(), list(filter(node.has, (1, 2)))
    if all(map(node.is_constant, bounds)):
        return clip(x, node.number("min", 1, -math.inf), node.number("max", 2, math.inf))
    for index in bounds:
        x = _bounded(node, x, index, is_max=index == 1)
    return x


@converts("Pow")
def _power(node: OnnxNode) -> TensorView:
    if node.is_constant(0):
        bases = node.floats(0)
        if node.constant(0).dtype.kind != "f" or not (bases > 0).all():
            raise Unsupported("a computed exponent; expected its base to be a positive float")
        return affine(node.file, broadcast(node.file, node.view(1), bases), np.log(bases)).apply("exp")
    exponents = node.floats(1)
    x, exponent = broadcast(node.file, node.view(), exponents), only_exponent(exponents)
    divisor = divisor_of(x, exponent)
    if divisor or exponent not in (1, 2):
        y = x.apply(_POWERS[exponent]) if exponent in _POWERS else x.apply("power", alpha=exponent)
        y.step.derived["divisor"] = divisor
        return y
    return x if exponent == 1 else combine(node.file, "Multiply", x, x)


@writes("add", "multiply", "maximum")
def _write_elementwise(onx: Builder, ctx: LayerContext) -> str:
    op, result = {"add": "Add", "multiply": "Mul", "maximum": "Max"}[ctx.layer._kind], ctx.layer._shape
    terms = list(ctx.inputs)
    for index, shape in enumerate(ctx.shapes):
        if len(shape) < len(result):  # a vector, which stands for each pixel or step
            terms[index] = onx.reshape(terms[index], (*shape, 1, 1) if len(result) == 3 else (1, *shape))
    return functools.reduce(lambda left, right: onx.node(op, left, right), terms)
