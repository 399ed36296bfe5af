"""A node as its converter sees it, and the tables of ops that can be imported."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.onnx.file.storage import Storage
from timlpy._support.mapped import is_uniform

_MAX_LISTED_INTEGERS = 4096


@dataclass
class OnnxNode:
    proto: onnx.NodeProto
    attributes: dict[str, Any]
    inputs: list[Value | None]
    opset: int
    storage: Storage
    needed: Container[str]  # the tensors that lead to an output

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
        return value.force(self.storage) if isinstance(value, Pending) else value

    def view(self, index: int = 0) -> TensorView:
        value = self.tensor(index)
        if not isinstance(value, TensorView):
            raise Unsupported(f"input {index} is a constant; expected it to come from the model's input")
        return value

    def constant(self, index: int = 0) -> Array:
        value = self.value(index)
        if not isinstance(value, np.ndarray):
            raise Unsupported(f"input {index} comes from the model's input; expected a constant")
        return value

    def floats(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant to compute with. Each use may make a copy, so each is paid for."""
        if is_uniform(self.constant(index)):
            self.storage.spend(self.constant(index).shape)
        return self.weights(index, shape)

    def weights(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant for a layer to take, which may be huge: make views of it, and copy only by the spool."""
        values = self.constant(index)
        if shape is not None and values.shape != tuple(shape):
            raise Unsupported(f"input {index} has shape {values.shape}; expected {tuple(shape)}")
        if not is_uniform(values):
            self.storage.spend(values.shape)
        return self.storage.spool.converted(values, np.float32)

    def number(self, attribute: str, index: int, default: float) -> float:
        """A setting that older opsets give as an attribute, and newer ones as an input."""
        if self.has(index):
            return float(self.constant(index).item())
        return float(self.attributes.get(attribute, default))

    def integers(self, attribute: str, index: int, default: Sequence[int] | None = None) -> list[int]:
        """The same for a list, which is required unless it has a default."""
        if attribute in self.attributes:
            values = np.array(self.attributes[attribute], np.int64)
        elif default is not None and not self.has(index):
            return list(default)
        else:
            values = self.constant(index)
        if values.dtype.kind not in "iu" or values.size > _MAX_LISTED_INTEGERS:
            raise Unsupported(f"{attribute} holds {values.size} of {values.dtype}; expected a few integers")
        return [int(value) for value in values.flat]

    def refuse_outputs(self, first: int, what: str) -> None:
        if any(name and name in self.needed for name in self.proto.output[first:]):
            raise Unsupported(f"{what} as an output")

    def module_name(self, index: int) -> str:
        """The "conv1" of a weight called "conv1.weight", or else nothing."""
        match = re.fullmatch(r"(.+)\.weight(_ih)?", self.proto.input[index])
        return match[1] if match else ""


def integer_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


FLAG = (0, 1)

Convert = Callable[[OnnxNode], Value | list[Value]]
_C = TypeVar("_C", bound=Convert)


class Converter(NamedTuple):
    """`attributes` holds a type, a tuple of choices or a predicate for each attribute that is understood."""

    convert: Convert
    attributes: dict[str, Any]

    def objections(self, attributes: dict[str, Any]) -> list[str]:
        return [
            f"attribute {name}={value!r:.60}"
            for name, value in attributes.items()
            if not _allows(self.attributes.get(name, ()), value)
        ]


def _allows(rule: Any, value: object) -> bool:
    if isinstance(rule, type):
        return isinstance(value, rule)
    return value in rule if isinstance(rule, tuple) else bool(rule(value))


CONVERTERS: dict[
    str, Converter
] = {}  # for nodes that depend on the model's input, and for moves of constants
FOLDERS: dict[str, Converter] = {}  # for nodes whose inputs are all constants


def _registrar(
    table: dict[str, Converter], ops: Sequence[str], attributes: dict[str, Any]
) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        table.update(dict.fromkeys(ops, Converter(converter, attributes)))
        return converter

    return register


def converts(*ops: str, **attributes: Any) -> Callable[[_C], _C]:
    return _registrar(CONVERTERS, ops, attributes)


def folds(*ops: str, **attributes: Any) -> Callable[[_C], _C]:
    return _registrar(FOLDERS, ops, attributes)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _attribute(attribute) for attribute in node.attribute}


def _attribute(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == attribute.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    if attribute.type in (attribute.INTS, attribute.FLOATS):
        values = attribute.ints if attribute.type == attribute.INTS else attribute.floats
        return list(values) if len(values) <= _MAX_LISTED_INTEGERS else None
    fields = {attribute.INT: "i", attribute.FLOAT: "f", attribute.TENSOR: "t", attribute.GRAPH: "g"}
    return getattr(attribute, fields[attribute.type]) if attribute.type in fields else None
