"""Arithmetic value by value, with a constant or between tensors."""

from __future__ import annotations

import functools
import math

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
)
from timlpy._formats.importing.tensors.arithmetic import (
    between,
    broadcast,
    combine,
    extreme,
    only_exponent,
    with_constant,
)
from timlpy._formats.importing.tensors.scaling import affine, clip, per_channel
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.export.rescaling import write_add
from timlpy._formats.tflite.integers import integer_scale, multiplied, negated, requantized
from timlpy._formats.tflite.nodes import TfliteNode, converts
from timlpy._numbers.formats import INT16

_ON_INTEGERS = ("ADD", "SUB", "MUL")


def _with_integers(
    node: TfliteNode, x: TensorView, side: int, values: Array, numbers: QuantizedType
) -> TensorView:
    if node.kind == "SUB" and side:
        values = np.minimum(numbers.mirrored.zero_point - (values - numbers.zero_point), numbers.element.high)
        numbers = numbers.mirrored
    elif node.kind == "SUB":
        x = negated(x)
    x, (values,) = per_channel(node.file, x, values)
    output, inputs = node.output.quantization, (x.step.quantization,)
    assert output is not None
    if node.kind == "MUL":
        return multiplied(x, values - numbers.zero_point, numbers.scale, output)
    return x.of(integer_scale(x.step, 1, 1, values, layer_numbers(output, inputs, {"addend": numbers})))


def _with_constant(node: TfliteNode, op: str, side: int) -> TensorView:
    x = broadcast(node.file, node.operand(1 - side), node.constant(side))
    if node.kind in _ON_INTEGERS and (stored := node.stored(side, node.element)):
        return _with_integers(node, x, side, *stored)
    return with_constant(node.file, op, x, node.floats(side).astype(np.float32), side)


@converts("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE")
def _binary(node: TfliteNode) -> TensorView:
    squares = node.kind == "SQUARED_DIFFERENCE"
    op = "Sub" if squares else node.kind.title()
    is_integer = node.is_integer and node.kind in _ON_INTEGERS
    if sides := [side for side in range(2) if node.is_constant(side)]:
        y = _with_constant(node, op, sides[0])
    else:
        left, right = node.operand(0), node.operand(1)
        if is_integer and op == "Sub":
            op, right = "Add", negated(right)
        y = between(node.file, op, left, right)
        y = node.computed(y) if is_integer else y
    return combine(node.file, "Multiply", y, y) if squares else y


@converts("ADD_N")
def _add_n(node: TfliteNode) -> TensorView:
    return functools.reduce(
        functools.partial(combine, node.file, "Add"), map(node.operand, range(len(node.inputs)))
    )


@converts("NEG")
def _negate(node: TfliteNode) -> TensorView:
    return negated(node.operand()) if node.is_integer else affine(node.file, node.operand(), -1.0)


@converts("MAXIMUM", "MINIMUM")
def _extreme(node: TfliteNode) -> TensorView:
    model, is_max, side = node.file, node.kind == "MAXIMUM", int(not node.is_constant(0))
    x = node.operand(1 - side)
    if node.is_constant(side):
        bounds = node.floats(side).astype(np.float32)
        x, bound = broadcast(model, x, bounds), float(bounds.flat[0])
        if (bounds == bound).all():
            return node.kept(clip(x, bound, math.inf) if is_max else clip(x, -math.inf, bound))
        return extreme(model, [x, affine(model, clip(x, 0, 0), shift=bounds)], is_max=is_max)
    other = node.operand(side)
    if is_max:
        return node.kept(extreme(model, [x, other], is_max=True))
    numbers = x.step.quantization
    if not (numbers and node.is_integer and numbers == other.step.quantization):
        return extreme(model, [x, other], is_max=False)
    if numbers.element == INT16:  # -32768 has no negative, and floats hold every value exactly
        return requantized(extreme(model, [x, other], is_max=False), numbers)
    return negated(node.kept(extreme(model, [negated(x), negated(other)], is_max=True)))


@converts("POW")
def _power(node: TfliteNode) -> TensorView:
    exponents = node.floats(1)
    exponent = only_exponent(exponents)
    return node.computed(broadcast(node.file, node.operand(), exponents).apply("power", alpha=exponent))


@writes("add", "multiply", "maximum")
def _write_elementwise(tfl: Builder, ctx: LayerContext) -> Tensor:
    op = {"add": "ADD", "multiply": "MUL", "maximum": "MAXIMUM"}[ctx.layer._kind]
    rank = len(ctx.layer._shape) + 1
    terms = [
        tfl.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in map(ctx.input, range(len(ctx.maps)))
    ]
    y = terms[0]
    for count, term in enumerate(terms[1:], 2):
        numbers = (count < len(terms) and ctx.inner(f"first {count}")) or ctx.numbers
        y = write_add(tfl, y, term, numbers) if op == "ADD" else tfl.op(op, y, term, numbers=numbers)
    return y
