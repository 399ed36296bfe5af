"""Arithmetic value by value, with a constant or between tensors."""

from __future__ import annotations

import functools
import math

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.arithmetic import broadcast, combine, extreme, times
from timlpy._formats.importing.tensors.scaling import affine, clip, per_channel
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.export.rescaling import write_add
from timlpy._formats.tflite.integers import integer_scale, mirrored, negated
from timlpy._formats.tflite.nodes import TfliteNode, converts
from timlpy._layers.integers import Quantized
from timlpy._numbers.formats import Quantization


def _with_integers(
    node: TfliteNode, x: TensorView, side: int, values: Array, numbers: Quantization
) -> TensorView:
    if node.kind == "SUB" and side:
        values, numbers = -1 - values, mirrored(numbers)
    elif node.kind == "SUB":
        x = negated(x)
    x, (values,) = per_channel(node.model, x, values)
    output, inputs = node.output.quantization, (x.step.quantization,)
    assert output is not None
    if node.kind == "MUL":
        return x.of(
            integer_scale(x.step, values - numbers.zero_point, numbers.scale, 0, Quantized(output, inputs))
        )
    return x.of(integer_scale(x.step, 1, 1, values, Quantized(output, inputs, {"addend": numbers})))


def _with_constant(node: TfliteNode, kind: str, side: int) -> TensorView:
    model = node.model
    x = broadcast(model, node.operand(1 - side), node.constant(side))
    if node.kind in ("ADD", "SUB", "MUL") and (stored := node.int8(side)):
        return _with_integers(node, x, side, *stored)
    constant = node.floats(side).astype(np.float32)
    if kind == "DIV" and side == 0:
        return affine(model, x.apply("reciprocal"), constant)
    if kind in ("MUL", "DIV"):
        return times(model, x, constant if kind == "MUL" else 1 / constant)
    if kind == "SUB":
        return affine(model, x, *((1.0, -constant) if side else (-1.0, constant)))
    return affine(model, x, shift=constant)


@converts("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE")
def _binary(node: TfliteNode) -> TensorView:
    kind = "SUB" if node.kind == "SQUARED_DIFFERENCE" else node.kind
    is_integer = node.is_integer and node.kind in ("ADD", "SUB", "MUL")
    if sides := [side for side in range(2) if node.is_constant(side)]:
        y = _with_constant(node, kind, sides[0])
    else:
        left, right = node.operand(0), node.operand(1)
        if kind == "DIV":
            right = right.apply("reciprocal")
        elif kind == "SUB":
            right = negated(right) if is_integer else affine(node.model, right, -1.0)
        y = combine(node.model, "Multiply" if kind in ("MUL", "DIV") else "Add", left, right)
        y = node.computed(y) if is_integer else y
    return y if kind == node.kind else combine(node.model, "Multiply", y, y)


@converts("ADD_N")
def _add_n(node: TfliteNode) -> TensorView:
    return functools.reduce(
        functools.partial(combine, node.model, "Add"), map(node.operand, range(len(node.inputs)))
    )


@converts("NEG")
def _negate(node: TfliteNode) -> TensorView:
    return negated(node.operand()) if node.is_integer else affine(node.model, node.operand(), -1.0)


@converts("MAXIMUM", "MINIMUM")
def _extreme(node: TfliteNode) -> TensorView:
    model, is_max, side = node.model, node.kind == "MAXIMUM", int(not node.is_constant(0))
    x = node.operand(1 - side)
    if node.is_constant(side):
        bounds = node.floats(side).astype(np.float32)
        x, bound = broadcast(model, x, bounds), float(bounds.flat[0])
        if (bounds == bound).all():
            return node.kept(clip(x, bound, math.inf) if is_max else clip(x, -math.inf, bound))
        return extreme(model, [x, affine(model, clip(x, 0, 0), shift=bounds)], is_max=is_max)
    other = node.operand(side)
    if is_max or not (node.is_integer and x.step.quantization == other.step.quantization):
        return node.kept(extreme(model, [x, other], is_max=is_max))
    return negated(node.kept(extreme(model, [negated(x), negated(other)], is_max=True)))


@converts("POW")
def _power(node: TfliteNode) -> TensorView:
    exponents = node.floats(1)
    exponent = float(exponents.flat[0])
    if (exponents != exponent).any() or not math.isfinite(exponent):
        raise Unsupported(f"exponents of shape {exponents.shape}; expected one finite number")
    return node.computed(broadcast(node.model, node.operand(), exponents).apply("power", alpha=exponent))


@writes("add", "multiply", "maximum")
def _write_elementwise(tfl: Builder, ctx: LayerContext) -> Tensor:
    op, rank = (
        {"add": "ADD", "multiply": "MUL", "maximum": "MAXIMUM"}[ctx.layer._kind],
        len(ctx.layer._shape) + 1,
    )
    terms = [
        tfl.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in map(ctx.input, range(len(ctx.maps)))
    ]
    y, inner = terms[0], ctx.layer._quantized.inner if ctx.numbers else {}
    for count, term in enumerate(terms[1:], 2):
        numbers = inner.get(f"first {count}", ctx.numbers) if count < len(terms) else ctx.numbers
        y = write_add(tfl, y, term, numbers) if op == "ADD" else tfl.op(op, y, term, numbers=numbers)
    return y
