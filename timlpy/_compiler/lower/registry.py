"""How a layer becomes nodes. Each kind registers one function, beside its node, with `@lowers`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from timlpy._compiler.lower.node import ConcatSlot, Node
from timlpy._compiler.lower.ports import Ports
from timlpy._compiler.request import Request
from timlpy.layers import Layer

_Kind = TypeVar("_Kind", bound=Layer, covariant=True)


@dataclass(frozen=True)
class Context(Generic[_Kind]):
    """A layer, as the graph meets it. `inputs`, `shapes` and `unshared` follow what it reads."""

    layer: _Kind
    index: int  # among the network's layers
    training: bool
    inputs: list[Node]
    shapes: list[tuple[int, ...]]  # as users write them
    unshared: list[bool]  # whether nothing else reads it, so that this layer may be fused into it
    order: dict[Node, None]  # the graph's nodes so far
    concat_slots: dict[Node, ConcatSlot]
    request: Request
    ports: Ports
    readers: Mapping[str, int]  # of each layer

    @property
    def source(self) -> Node:
        return self.inputs[0]

    @property
    def learns(self) -> bool:
        return self.training and self.layer.trainable and bool(self.layer._parameters)

    def append(self, *nodes: Node) -> Node:
        """Makes these nodes run next, even those that have a place already, and returns the last."""
        for node in nodes:
            self.order.pop(node, None)
            self.order[node] = None
        return nodes[-1]

    def absorb(self, node: Node) -> Node:
        """Takes a node that only this layer reads out of the graph, and returns the one that it read."""
        del self.order[node]
        return node.inputs[0]


# It returns the node that gives the layer's output: a new one, or an input that has taken the layer over.
Lowering = Callable[[Context[_Kind]], Node]
LOWERINGS: dict[str, Lowering[Any]] = {}
INTEGER_LOWERINGS: dict[str, Lowering[Any]] = {}  # a layer that only moves values needs none


def lowers(*kinds: type[_Kind], integer: bool = False) -> Callable[[Lowering[_Kind]], Lowering[_Kind]]:
    def register(lowering: Lowering[_Kind]) -> Lowering[_Kind]:
        for kind in kinds:
            (INTEGER_LOWERINGS if integer else LOWERINGS)[kind._kind] = lowering
        return lowering

    return register
