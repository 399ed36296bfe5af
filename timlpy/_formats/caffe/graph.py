"""Our layers, as the translation of a Caffe network gathers them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy import layers
from timlpy._formats.caffe.selection import Findings, Step
from timlpy._model.connect import _Constant

Shape = tuple[int, ...]
Arrays = dict[str, NDArray[np.float32]]


class UnknownShapeError(Exception):
    """A layer can't be checked further, because one before it was refused."""


@dataclass(eq=False)
class Node:
    """One of our layers, before it has its final name. The default stands for a refused layer's output."""

    layer_class: Any = None
    arguments: dict[str, Any] = field(default_factory=dict)
    inputs: Sequence[Node] = ()
    known_shape: Shape | None = None
    name: str = ""
    constants: dict[str, float] = field(default_factory=dict)  # a value for all channels of a parameter
    trainable: bool = True

    @property
    def shape(self) -> Shape:
        """A sample's shape, which is Caffe's without the batch."""
        if self.known_shape is None:
            raise UnknownShapeError
        return self.known_shape


class Weights(NamedTuple):
    """The blobs that a Caffe layer stores, and how they become a node's parameters."""

    step: Step
    node: Node
    shapes: list[Shape]
    convert: Callable[..., Arrays]


class Graph:
    """The nodes so far. `step` is the Caffe layer being translated."""

    step: Step

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.nodes: list[Node] = []
        self.weights: list[Weights] = []
        self.batch: int | None = None

    def add(self, layer_class: Any, inputs: Sequence[Node], shape: Shape, /, **arguments: Any) -> Node:
        """Append a layer. Its constructor's complaints belong to the current step."""
        layer_class(**arguments, inputs=["unnamed"] * len(inputs))
        self.nodes.append(Node(layer_class, arguments, inputs, shape, self.step.name))
        return self.nodes[-1]

    def reshape(self, node: Node, shape: Shape) -> Node:
        """`node` in another shape of the same size."""
        return node if node.shape == shape else self.add(layers.Reshape, [node], shape, shape=shape)

    def transpose(self, node: Node, axes: Sequence[int]) -> Node:
        """`node` with its axes, the batch's included, in another order."""
        shape = tuple(node.shape[axis - 1] for axis in axes[1:])
        return self.add(layers.Transpose, [node], shape, axes=tuple(axes))

    def affine(self, node: Node, factor: float, shift: float = 0.0) -> Node:
        """`factor * node + shift`, which training leaves alone."""
        if (factor, shift) == (1, 0):
            return node
        scaled = self.add(layers.Scale, [node], node.shape, bias=shift != 0)
        scaled.constants = {"weight": factor} | ({"bias": shift} if shift else {})
        scaled.trainable = False
        return scaled

    def expect(self, node: Node, shapes: list[Shape], convert: Callable[..., Arrays]) -> None:
        """Note that the current step stores blobs of these shapes, which `convert` takes in order."""
        self.weights.append(Weights(self.step, node, shapes, convert))

    def warn(self, message: str) -> None:
        """Tell the user something about the current step."""
        self.findings.warnings.append(f"{self.step}: {message}")

    def finish(self, outputs: Sequence[tuple[str, Node]]) -> list[layers.Layer]:
        """The layers. Outputs take their blobs' names; the rest take Caffe's layer names where free."""
        uses = collections.Counter(source for node in self.nodes for source in node.inputs)
        uses.update(node for _, node in outputs)
        named: dict[Node, str] = {}
        for name, node in outputs:
            if uses[node] > 1:  # a Split's top, say: an output must be a layer that nothing reads
                node = self.add(layers.Reshape, [node], node.shape, shape=node.shape)
            named[node] = name
        taken = set(named.values())
        ordinals = itertools.count(2)
        weighted = [weights.node for weights in self.weights]
        for node in [*weighted, self.nodes[0], *reversed(self.nodes)]:  # who has first choice of a name
            if node not in named:
                kind = node.layer_class.__name__.lower()
                wanted = node.name or kind
                numbered = (f"{wanted}/{kind}{ordinal}" for ordinal in ordinals)
                named[node] = next(
                    n for n in itertools.chain([wanted, f"{wanted}/{kind}"], numbered) if n not in taken
                )
                taken.add(named[node])
        for node in self.nodes:
            node.name = named[node]
        return [_layer(node) for node in self.nodes]

    def give_constants(self, network: Any) -> None:
        """As recipes, so that a file's sizes alone allocate nothing."""
        for node in self.nodes:
            for key, value in node.constants.items():
                network[node.name]._parameters[key].recipe = _Constant(value)


def _layer(node: Node) -> layers.Layer:
    inputs = [source.name for source in node.inputs] or None
    layer: layers.Layer = node.layer_class(**node.arguments, name=node.name, inputs=inputs)
    for key, value in node.constants.items():
        if not abs(value) <= float(np.finfo(np.float32).max):
            raise ValueError(f"{node.name}: its {key} is {value}; expected a finite float32")
    if not node.trainable:
        layer.trainable = False
    return layer
