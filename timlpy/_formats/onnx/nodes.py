"""A node as its converter sees it, and the tables of ops that can be imported."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.nodes import Converters, FileNode, few_integers
from timlpy._formats.onnx.file.storage import Storage
from timlpy._support.mapped import is_uniform

# A converter's rules are a type, a tuple of choices or a predicate for each attribute that it understands.
CONVERTERS, FOLDERS = Converters(), Converters()
converts, folds = CONVERTERS.register, FOLDERS.register

FLAG = (0, 1)


def integer_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


def allows(rule: Any, value: object) -> bool:
    if isinstance(rule, type):
        return isinstance(value, rule)
    return value in rule if isinstance(rule, tuple) else bool(rule(value))


@dataclass
class OnnxNode(FileNode[Storage]):
    proto: onnx.NodeProto
    attributes: dict[str, Any]
    opset: int
    needed: Container[str]  # the tensors that lead to an output

    def floats(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant to compute with. Each use may make a copy, so each is paid for."""
        if is_uniform(self.constant(index)):
            self.file.spend(self.constant(index).shape)
        return self.weights(index, shape)

    def weights(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant for a layer to take, which may be huge: make views of it, and copy only by the spool."""
        values = self.constant(index, shape)
        if not is_uniform(values):
            self.file.spend(values.shape)
        return self.file.spool.converted(values, np.float32)

    def number(self, attribute: str, index: int, default: float) -> float:
        """A setting that older opsets give as an attribute, and newer ones as an input."""
        if self.has(index):
            return float(self.constant(index).item())
        return float(self.attributes.get(attribute, default))

    def integers(self, attribute: str, index: int, default: Sequence[int] | None = None) -> list[int]:
        """The same for a list, which is required unless it has a default."""
        if attribute in self.attributes:
            return few_integers(np.array(self.attributes[attribute], np.int64), attribute)
        if default is not None and not self.has(index):
            return list(default)
        return few_integers(self.constant(index), attribute)

    def refuse_outputs(self, first: int, what: str) -> None:
        if any(name and name in self.needed for name in self.proto.output[first:]):
            raise Unsupported(f"{what} as an output")

    def module_name(self, index: int) -> str:
        """The "conv1" of a weight called "conv1.weight", or else nothing."""
        match = re.fullmatch(r"(.+)\.weight(_ih)?", self.proto.input[index])
        return match[1] if match else ""
