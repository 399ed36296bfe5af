"""A file's node as its converter sees it, and the tables in which a format lists its converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from timlpy._formats.importing.allowance import MAX_LISTED_INTEGERS, Allowance, Array, Unsupported
from timlpy._formats.importing.tensors.views import TensorView, Value

_File = TypeVar("_File", bound=Allowance)
_Convert = TypeVar("_Convert", bound=Callable[..., Value | Sequence[Value]])


@dataclass
class FileNode(Generic[_File]):
    """Its `inputs` are constants, or tensors that come from the model's input. One left out is None."""

    file: _File
    inputs: list[Value | None]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def is_constant(self, index: int) -> bool:
        return isinstance(self.value(index), np.ndarray)

    def value(self, index: int) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise Unsupported(f"input {index} is missing")
        return value

    def tensor(self, index: int = 0) -> Array | TensorView:
        value = self.value(index)
        return value if isinstance(value, (TensorView, np.ndarray)) else value.force(self.file)

    def view(self, index: int = 0, rank: int | None = None) -> TensorView:
        value = self.tensor(index)
        if not isinstance(value, TensorView):
            raise Unsupported(f"input {index} is a constant; expected it to come from the model's input")
        if rank not in (None, value.ndim):
            raise Unsupported(f"input {index} has shape {value}; expected {rank} axes")
        return value

    def constant(self, index: int = 0, shape: Sequence[int] | None = None) -> Array:
        """The values as they are stored."""
        value = self.value(index)
        if not isinstance(value, np.ndarray):
            raise Unsupported(f"input {index} comes from the model's input; expected a constant")
        if shape is not None and value.shape != tuple(shape):
            raise Unsupported(f"input {index} has shape {value.shape}; expected {tuple(shape)}")
        return value

    def range_of_inputs(self) -> Array:
        """The numbers from input 0 up to input 1, in steps of input 2."""
        start, limit, delta = (self.constant(index).item() for index in range(3))
        count = max(math.ceil((limit - start) / delta), 0)
        self.file.spend([count], 24)
        return np.asarray(start + delta * np.arange(count))


def few_integers(values: Array, what: str) -> list[int]:
    if values.dtype.kind not in "iu" or values.size > MAX_LISTED_INTEGERS:
        raise Unsupported(f"{what} holds {values.size} of {values.dtype}; expected a few integers")
    return [int(value) for value in values.flat]


@dataclass
class Converter:
    """`convert` takes a format's node, and gives its result or a list of them. The format reads `rules`."""

    convert: Callable[[Any], Value | list[Value]]
    rules: dict[str, Any]
    gives_indices: bool = False  # which are integers in the file, and floats here

    def results(self, node: FileNode[Any]) -> list[Value]:
        converted = self.convert(node)
        return converted if isinstance(converted, list) else [converted]


class Converters(dict[str, Converter]):
    """By the kinds of op."""

    def register(self, *kinds: str, **rules: Any) -> Callable[[_Convert], _Convert]:
        gives_indices = rules.pop("gives_indices", False)

        def add(convert: Any) -> Any:
            self.update(dict.fromkeys(kinds, Converter(convert, rules, gives_indices)))
            return convert

        return add
