"""A map that is rounded in training, as an integer network's is."""

from __future__ import annotations

from timlpy._compiler.emit.elementwise import flattened
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._ir import Source, View
from timlpy.layers import Layer


class Rounded(Node):
    """The gradient goes straight through, wherever the nearest step is within the limits."""

    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node, scale: float, limits: tuple[float, float]) -> None:
        super().__init__(layer, [source])
        self._scale = scale
        self._low, self._high = (round(limit / scale) for limit in limits)

    @property
    def sparse(self) -> bool:
        return self._low == 0

    def saved_maps(self) -> list[Node]:
        return self.inputs

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.output_map(self)
        grid = {"scale": self._scale, "low": self._low, "high": self._high}
        e.emit_shared("round_map", 2 * self.size, (y, x), **flattened(input=x, output=y), **grid)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        if not self.needs_gradient:
            return
        saved, output = e.values(self.inputs[0]), e.new_gradient(self.inputs[0])
        maps = flattened(gradient=gradient, saved=saved, output=output)
        low, high = (self._low - 0.5) * self._scale, (self._high + 0.5) * self._scale
        source = Source(maps.pop("saved"), low=low, high=high)
        e.emit_shared("affine_backward", self.size, (output, gradient, saved), input=source, **maps)
        e.add_gradient(self.inputs[0], output)
