"""The contract that every node meets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from timlpy._ir import Shape, Source, View
from timlpy.layers import Layer

if TYPE_CHECKING:
    from timlpy._compiler.emitter import Emitter

UNCLAMPED = (-math.inf, math.inf)


class Node:
    """Makes one map from the maps of its `inputs`."""

    takes_clamp = False  # whether a ReLU after it can become its `clamp`
    couples_samples = False

    def __init__(
        self, layer: Layer, inputs: Sequence[Node], learns: bool = False, shape: Shape | None = None
    ):
        self.layer = layer
        self.name = layer.name
        self.inputs = list(inputs)
        self.shape = shape or (layer.row, layer.col, layer.channel)
        self.size = math.prod(self.shape)
        self.learns = learns
        self.needs_gradient: bool = learns or any(node.needs_gradient for node in inputs)
        self.clamp = UNCLAMPED
        self._holder: Node | None = None  # never itself: a cycle would keep a dropped network's weights
        self.flops = 4 * self.size  # forward, for each sample; moving a value costs as much as several
        self.weight_count = 0
        self.notes_bytes = 0  # what it keeps for backward beside maps, for each sample

    @property
    def holder(self) -> Node:
        """The node whose buffer holds this one's values."""
        return self._holder or self

    @holder.setter
    def holder(self, node: Node) -> None:
        self._holder = node

    @property
    def clamped(self) -> bool:
        return self.clamp != UNCLAMPED

    @property
    def sparse(self) -> bool:
        """Whether many of its values are likely to be zero."""
        return self.clamp[0] == 0

    def saves(self) -> list[Node]:
        """The nodes whose maps its backward reads."""
        return []

    def forward(self, e: Emitter) -> Source:
        raise NotImplementedError

    def backward(self, e: Emitter, gradient: View) -> None:
        raise NotImplementedError

    def unclamp(self, e: Emitter, gradient: View) -> View:
        """Passes a gradient back through a clamp that was applied to the stored map."""
        if not self.clamped:
            return gradient
        low, high = self.clamp
        saved, output = e.dense(self), e.new_gradient(self)
        e.emit_shared(
            "affine_backward",
            output.size,
            (output, gradient, saved),
            gradient=gradient.flat(),
            input=Source(saved.flat(), low=low, high=high),
            output=output.flat(),
        )
        return output
