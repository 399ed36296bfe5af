"""Comparisons, and choices by them. No layer chooses by a value, so they must spell a function."""

from __future__ import annotations

import dataclasses

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.multiples import factor_between, unrounded
from timlpy._formats.importing.tensors.arithmetic import Quotient, combine, extreme
from timlpy._formats.importing.tensors.moves import Expanded
from timlpy._formats.importing.tensors.scaling import affine, clip
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value

# Each is that a tensor lies above a number (1), below it (-1) or on either side (0); or the opposite of that.
RELATIONS = {
    ">": (1, False),
    "<=": (1, True),
    "<": (-1, False),
    ">=": (-1, True),
    "!=": (0, False),
    "==": (0, True),
}
_ONLY = "is only supported where it spells ReLU, leaky ReLU, softplus or a safe division"
_TINY = 2.0**-100  # any distance of at least this counts as one

_Branch = Array | TensorView


@dataclasses.dataclass
class Compared(Pending):
    source: TensorView
    shape: tuple[int, ...]
    number: float
    side: int
    is_negated: bool

    def force(self, allowance: Allowance) -> TensorView:
        raise Unsupported(f"its input comes from a comparison, which {_ONLY}")

    @property
    def holds_above(self) -> bool:
        """Whether it is true far above the number."""
        return (self.side >= 0) != self.is_negated


def compared(relation: str, left: _Branch, right: _Branch) -> Compared:
    (side, is_negated), x, other = RELATIONS[relation], left, right
    if isinstance(left, np.ndarray):
        side, x, other = -side, right, left
    number = _number(other)
    if (
        not isinstance(x, TensorView)
        or number is None
        or np.broadcast_shapes(x.shape, other.shape) != x.shape
    ):
        raise Unsupported(f"a comparison of tensors; one with a number {_ONLY}")
    return Compared(x, x.shape, number, side, is_negated)


def opposite(condition: Value) -> Compared:
    if not isinstance(condition, Compared):
        raise Unsupported(f"a computed condition, which {_ONLY}")
    return dataclasses.replace(condition, is_negated=not condition.is_negated)


def chosen(
    allowance: Allowance, condition: Array | Compared, if_true: _Branch, if_false: _Branch
) -> TensorView:
    """TensorFlow guards a division by a constant with a condition that always chooses the same side."""
    shape = np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape)
    allowance.spend(shape, 1)
    y: _Branch | None
    if isinstance(condition, np.ndarray):
        if condition.any() and not condition.all():
            raise Unsupported("a mask; expected a constant condition to be the same everywhere")
        y = if_true if condition.any() else if_false
    else:
        y = _rectified(allowance, condition, if_true, if_false) or _guarded(
            allowance, condition, if_true, if_false
        )
    if not isinstance(y, TensorView):
        raise Unsupported(f"a computed condition, which {_ONLY}")
    return Expanded(y, shape).force(allowance)


def _number(values: _Branch) -> float | None:
    """The one value that all of a constant has."""
    if isinstance(values, np.ndarray) and values.size and (values == values.flat[0]).all():
        return float(values.flat[0])
    return None


def _factor(y: _Branch, x: TensorView) -> float | None:
    """The number that x is multiplied by to give y, if there is one."""
    if isinstance(y, np.ndarray):
        return 0 if _number(y) == 0 else None
    return factor_between(y.step, x.step) if y.axes == x.axes else None


def _rectified(
    allowance: Allowance, test: Compared, if_true: _Branch, if_false: _Branch
) -> TensorView | None:
    above, below = (if_true, if_false) if test.holds_above else (if_false, if_true)
    slope = _factor(below, test.source)
    if not test.side or test.number or _factor(above, test.source) != 1 or slope is None:
        return None
    assert isinstance(above, TensorView)
    if slope and isinstance(below, TensorView) and above.step.quantized:
        # Its integers cover the result's range, and so may lack the values below zero that the other has.
        return extreme(allowance, [above, below], is_max=slope <= 1)
    return above.apply("leaky_relu", alpha=slope) if slope else above.apply("relu")


def _guarded(allowance: Allowance, test: Compared, if_true: _Branch, if_false: _Branch) -> TensorView | None:
    """A quotient that is replaced by 0, or a divisor that is replaced by a number wherever it is 0."""
    if isinstance(if_true, np.ndarray):
        test, if_true, if_false = opposite(test), if_false, if_true
    if not isinstance(if_true, TensorView) or (fill := _number(if_false)) is None:
        return None
    if (test.number, test.side, test.is_negated) == (0, 0, False) and _factor(if_true, test.source) == 1:
        return combine(allowance, "Add", if_true, affine(allowance, _mask(allowance, test), -fill, fill))
    quotient = unrounded(if_true.step).derived.get(Quotient)
    if fill or not quotient or quotient.axes != if_true.axes:
        return None
    mask = _mask(allowance, test)
    kept = combine(allowance, "Multiply", quotient.divisor, mask)
    divisor = combine(allowance, "Add", kept, affine(allowance, mask, -1.0, 1.0))
    inverse = combine(allowance, "Multiply", divisor.apply("reciprocal"), mask)
    if isinstance(quotient.dividend, np.ndarray):
        return affine(allowance, inverse, quotient.dividend)
    return combine(allowance, "Multiply", quotient.dividend, inverse)


def _mask(allowance: Allowance, test: Compared) -> TensorView:
    """1 where the comparison holds, and 0 elsewhere."""
    distance, sign = test.source, test.side or 1
    if test.number or sign < 0:
        distance = affine(allowance, distance, sign, -sign * test.number)
    distance = clip(distance if test.side else distance.apply("abs"), 0, _TINY)
    return (
        affine(allowance, distance, -1 / _TINY, 1.0)
        if test.is_negated
        else affine(allowance, distance, 1 / _TINY)
    )
