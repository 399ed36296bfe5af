"""Arithmetic value by value between tensors."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import Expanded
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import MixesSamples, Run, TensorView

_GATED = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}  # x times the first is the second


class Quotient(NamedTuple):
    """What a division's step notes among what is `derived`, as a later choice may guard it."""

    dividend: Array | TensorView
    divisor: TensorView
    axes: tuple[tuple[Run, ...], ...]  # of the result


def _noted(y: TensorView, dividend: Array | TensorView, divisor: TensorView) -> TensorView:
    y.step.derived[Quotient] = Quotient(dividend, divisor, y.axes)
    return y


def combine(allowance: Allowance, kind: str, left: TensorView, right: TensorView) -> TensorView:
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
        left = Expanded(left, shape).force(allowance)
        order, whole = left.samples().arrangement([axis for axis in wide if right.sizes[axis] > 1])
        one, other = whole, (whole[0], 1, 1) if len(whole) == 3 else (1, whole[1])
    step = Step(kind, (left.lay(order, one), right.lay(order, other)), whole)
    return TensorView.over(step, sizes, order, left.batch)


def _joined(kind: str, left: Step, right: Step) -> Step:
    is_real = kind == "Multiply" and not (left.quantized or right.quantized)  # an int8 gate is rounded
    for x, gate in ((left, right), (right, left)) if is_real else ():
        if gate.is_function(*_GATED) and gate.inputs[0] is x:
            return x.then("Nonlinear", function=_GATED[gate.settings["function"]])
        if (
            gate.is_function("tanh")
            and gate.inputs[0].is_function("softplus")
            and gate.inputs[0].inputs[0] is x
        ):
            return x.then("Nonlinear", function="mish")
    return Step(kind, (left, right), left.shape)


def broadcast(allowance: Allowance, x: TensorView, constant: Array) -> TensorView:
    return Expanded(x, np.broadcast_shapes(x.shape, constant.shape)).force(allowance)


def _before_shifted_relu6(step: Step) -> Step | None:
    """The x of relu6(x + 3)."""
    if not step.is_function("relu6") or not (shift := step.inputs[0]).frozen or shift.kind != "Scale":
        return None
    is_plus_three = np.all(shift.weights["weight"] == 1) and np.all(shift.weights.get("bias", 0) == 3)
    return shift.inputs[0] if is_plus_three else None


def _times(allowance: Allowance, x: TensorView, factor: Array) -> TensorView:
    """x * factor. Keras spells hard_sigmoid out as relu6(x + 3) / 6, and hard_swish as x times that."""
    step = x.step
    if np.allclose(factor, 1 / 6, rtol=1e-6, atol=0):
        if source := _before_shifted_relu6(step):
            return x.of(source.then("Nonlinear", function="hard_sigmoid"))
        for source, gate in (step.inputs, step.inputs[::-1]) if step.kind == "Multiply" else ():
            if _before_shifted_relu6(gate) is source:
                return x.of(source.then("Nonlinear", function="hard_swish"))
    return affine(allowance, x, factor)


def with_constant(allowance: Allowance, op: str, x: TensorView, constant: Array, side: int) -> TensorView:
    """An "Add", "Sub", "Mul" or "Div" whose operand on `side`, 0 or 1, is the constant."""
    if op == "Add":
        return affine(allowance, x, shift=constant)
    if op == "Sub":
        return affine(allowance, x, 1.0, -constant) if side else affine(allowance, x, -1.0, constant)
    if op == "Div" and side == 0:
        return _noted(affine(allowance, x.apply("reciprocal"), constant), constant, x)
    return _times(allowance, x, constant if op == "Mul" else 1 / constant)


def between(allowance: Allowance, op: str, left: TensorView, right: TensorView) -> TensorView:
    """The same ops on two computed tensors."""
    if op == "Div":
        return _noted(combine(allowance, "Multiply", left, right.apply("reciprocal")), left, right)
    if op == "Sub":
        right = affine(allowance, right, -1.0)
    return combine(allowance, "Multiply" if op == "Mul" else "Add", left, right)


def only_exponent(exponents: Array) -> float:
    exponent = float(exponents.flat[0])
    if (exponents != exponent).any() or not math.isfinite(exponent):
        raise Unsupported(f"exponents of shape {exponents.shape}; expected one finite number")
    return exponent


def extreme(allowance: Allowance, terms: list[TensorView], *, is_max: bool) -> TensorView:
    if len(terms) == 1:
        return terms[0]
    terms = terms if is_max else [affine(allowance, term, -1.0) for term in terms]
    largest = functools.reduce(functools.partial(combine, allowance, "Maximum"), terms)
    return largest if is_max else affine(allowance, largest, -1.0)
