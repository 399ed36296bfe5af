"""Tells what a few nodes compute together, however they are spelled, by running them on some numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes

_MOST_NODES = 24

ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sum": lambda *terms: functools.reduce(np.add, terms),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Identity": lambda x: x,
    "Cast": lambda x: x,
    "CastLike": lambda x, like: x,
}
CURVES: dict[str, Callable[..., Array]] = {"Erf": np.vectorize(math.erf), "Tanh": np.tanh}


class Cone(NamedTuple):
    """Nodes, in their order, whose last result depends on no computed tensor but `source`."""

    source: str
    nodes: list[OnnxNode]

    @property
    def ops(self) -> set[str]:
        return {node.proto.op_type for node in self.nodes}

    def _reader(self) -> tuple[OnnxNode, int]:
        node = next(node for node in self.nodes if self.source in node.proto.input)
        return node, list(node.proto.input).index(self.source)

    @property
    def shape(self) -> tuple[int, ...]:
        node, index = self._reader()
        return node.value(index).shape

    def view(self) -> TensorView:
        node, index = self._reader()
        return node.view(index)

    def constants(self) -> Iterator[tuple[OnnxNode, int]]:
        """Those that arithmetic reads."""
        for node in self.nodes:
            if node.proto.op_type in ARITHMETIC:
                yield from ((node, index) for index in range(len(node.inputs)) if node.is_constant(index))

    def run(self, known: dict[str, Array], other: Callable[[OnnxNode, list[Array]], Array]) -> Array:
        """The last result. A constant not in `known` counts as its first value; `other` does the rest."""
        values = dict(known)
        for node in self.nodes:
            operands = [
                values[name] if name in values else np.array(node.constant(index).flat[:1], np.float64)
                for index, name in enumerate(node.proto.input)
                if name
            ]
            kind = node.proto.op_type
            function = ARITHMETIC.get(kind)
            # NumPy would take a surplus operand for its `out`, and overwrite it.
            if len(operands) > (most := getattr(function or CURVES.get(kind), "nin", len(operands))):
                raise Unsupported(f"a {kind} has {len(operands)} inputs, but takes at most {most}")
            values[node.proto.output[0]] = result = function(*operands) if function else other(node, operands)
        return result


def computed(node: OnnxNode) -> list[int]:
    return [index for index in range(len(node.inputs)) if node.has(index) and not node.is_constant(index)]


def cones(earlier: ConvertedNodes, last: OnnxNode, ops: Container[str]) -> Iterator[Cone]:
    """The cones of these ops that end in a node, from the smallest up."""
    nodes, open_ends = list[OnnxNode](), set[str]()
    node: OnnxNode | None = last
    while node and node.proto.op_type in ops and len(nodes) < _MOST_NODES:
        nodes.append(node)
        open_ends.update(node.proto.input[index] for index in computed(node))
        if not open_ends:
            return
        latest = max(open_ends, key=lambda name: earlier.places.get(name, -1))
        open_ends.remove(latest)
        if not open_ends:
            yield Cone(latest, nodes[::-1])
        node = earlier.producers.get(latest)
