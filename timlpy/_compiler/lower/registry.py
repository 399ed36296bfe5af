"""How a layer becomes nodes. Each kind registers one function, beside its node, with `@lowers`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from timlpy._compiler.lower.node import Home, Node
from timlpy._compiler.lower.ports import Ports
from timlpy._compiler.request import Request
from timlpy.layers import Layer


@dataclass(frozen=True)
class Site:
    """A layer, as the graph meets it. `inputs`, `shapes` and `unshared` follow what it reads."""

    layer: Layer
    index: int  # among the network's layers
    training: bool
    inputs: list[Node]
    shapes: list[tuple[int, ...]]  # as users write them
    unshared: list[bool]  # whether nothing else reads it, so that this layer may be fused into it
    order: dict[Node, None]  # the graph's nodes so far
    homes: dict[Node, Home]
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
Lowering = Callable[[Site], Node]
LOWERINGS: dict[str, Lowering] = {}
INTEGER_LOWERINGS: dict[str, Lowering] = {}  # a layer that only moves values needs none


def lowers(*kinds: str, integer: bool = False) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        (INTEGER_LOWERINGS if integer else LOWERINGS).update(dict.fromkeys(kinds, lowering))
        return lowering

    return register
