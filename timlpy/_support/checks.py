"""Turns whatever a caller passed into plain, checked values, or into an error that names its owner."""

from __future__ import annotations

import numbers
import operator
import reprlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.limits import MAX_DIMENSION, MAX_LAYERS, MAX_NAME_LENGTH

FLOAT32_MAX = float(np.finfo(np.float32).max)


def describe(value: object) -> str:
    """A short repr that cannot fail."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with too many digits to print
        return f"a huge {type(value).__name__}"


def format_shape(shape: Sequence[int]) -> str:
    """(3, 8, 8) as 3x8x8."""
    return "x".join(map(str, shape))


def listed_names(keys: Sequence[object]) -> str:
    """The first few, quoted."""
    shown = ", ".join(repr(key[:200]) if isinstance(key, str) else describe(key) for key in keys[:6])
    return shown + (f" and {len(keys) - 6} more" if len(keys) > 6 else "")


def is_finite(array: NDArray[Any]) -> bool:
    """Whether every value would be finite as a float32. It takes no memory."""
    if array.dtype.kind != "f" or not array.size:
        return True
    with np.errstate(all="ignore"):
        return float(array.min()) >= -FLOAT32_MAX and float(array.max()) <= FLOAT32_MAX


def _is_sequence(value: object) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim == 1)


class Checker:
    """Checks the arguments of one layer, weight or optimiser, which its messages call `owner`."""

    def __init__(self, owner: str) -> None:
        self.owner = owner

    def message(self, what: str, expected: str, found: object) -> str:
        """The sentence that every failed check raises."""
        return f"{self.owner}: {what} must be {expected}, not {describe(found)}"

    def integer(self, what: str, value: Any, low: int = 1, high: int = MAX_DIMENSION) -> int:
        """An integer from `low` to `high`. Bools and floats are refused."""
        try:
            number = None if isinstance(value, (bool, np.bool_)) else int(operator.index(value))
        except TypeError:
            number = None
        if number is None:
            raise TypeError(self.message(what, "an integer", value))
        if not low <= number <= high:
            expected = f"at least {low}" if number < low else f"at most {high}"
            raise ValueError(self.message(what, expected, number))
        return number

    def real(self, what: str, value: Any, low: float = -FLOAT32_MAX, high: float = FLOAT32_MAX) -> float:
        """A number from `low` to `high` that is finite as a float32."""
        if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0 and value.dtype.kind in "iuf":
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(self.message(what, "a number", value))
        number: Any = value
        if not -FLOAT32_MAX <= number <= FLOAT32_MAX:
            raise ValueError(self.message(what, "finite in float32", value))
        if not low <= number <= high:
            expected = f"at least {low:g}" if number < low else f"at most {high:g}"
            raise ValueError(self.message(what, expected, value))
        return float(number)

    def flag(self, what: str, value: object) -> bool:
        """True or False; 1 and 0 will do."""
        if not isinstance(value, (int, np.integer, np.bool_)) or value not in (0, 1):
            raise TypeError(self.message(what, "True or False", value))
        return bool(value)

    def choice(self, what: str, value: object, choices: Collection[str]) -> str:
        """One of the given words."""
        if isinstance(value, str) and value in choices:
            return str.__str__(value)
        error = ValueError if isinstance(value, str) else TypeError
        expected = ("one of " if len(choices) > 1 else "") + ", ".join(map(repr, choices))
        raise error(self.message(what, expected, value))

    def integers(self, what: str, value: Any, lengths: Collection[int], low: int = 1) -> tuple[int, ...]:
        """A tuple of integers with one of the given lengths. A lone integer is a tuple of one."""
        items = value if _is_sequence(value) else (value,)
        if len(items[: max(lengths) + 1]) not in lengths:
            raise ValueError(self.message(what, " or ".join(map(str, lengths)) + " integers", value))
        return tuple(self.integer(what, item, low) for item in items)

    def extent(
        self, what: str, value: object, lengths: Collection[int] = (1, 2), low: int = 1
    ) -> int | tuple[int, ...]:
        """An integer for all directions, or a tuple with one for each."""
        items = self.integers(what, value, lengths, low)
        return items[0] if len(items) == 1 else items

    def name(self, what: str, value: object) -> str:
        """A layer's name."""
        if not isinstance(value, str):
            raise TypeError(self.message(what, "a layer name, as a string", value))
        if not 0 < len(value) <= MAX_NAME_LENGTH:
            raise ValueError(self.message(what, f"1 to {MAX_NAME_LENGTH} characters long", value))
        return str.__str__(value)

    def names(self, what: str, value: Any) -> tuple[str, ...]:
        """Layer names. A lone name is a tuple of one."""
        items = value if _is_sequence(value) else (value,)
        if len(items[: MAX_LAYERS + 1]) > MAX_LAYERS:
            raise ValueError(self.message(what, f"at most {MAX_LAYERS} names", value))
        return tuple(self.name(what, item) for item in items)

    def array(self, what: str, value: Any) -> NDArray[Any]:
        """An array of real numbers, copied only if it is not an array yet."""
        if hasattr(value, "detach"):  # a PyTorch parameter gives no array while it tracks gradients
            value = value.detach()
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise type(error)(self.message(what, "an array of real numbers", value)) from error
        if array.dtype.kind not in "biuf":
            raise TypeError(self.message(what, "an array of real numbers", value))
        return array

    def finite_array(self, what: str, value: object) -> NDArray[np.float32]:
        """A read-only float32 copy with no NaN or infinity."""
        with np.errstate(all="ignore"):
            array = self.array(what, value).astype(np.float32, order="C")
        if not np.isfinite(array).all():
            raise ValueError(self.message(what, "finite in float32", value))
        array.flags.writeable = False
        return array
