"""Conv and Linear, with whatever their epilogue takes over: BatchNorm and Scale, then Add, then ReLU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlpy._compiler.nodes.base import Node
from timlpy._compiler.nodes.per_channel import fold
from timlpy._ir import Sink, Source, View, Window
from timlpy.layers import Conv, Layer, Pooling

if TYPE_CHECKING:
    from timlpy._compiler.emitter import Emitter


def window_of(layer: Conv | Pooling) -> Window:
    kernel, stride, dilation, padding = layer._window
    return Window(*kernel, *stride, *dilation, *padding)


class Product(Node):
    takes_clamp = True

    def __init__(self, layer: Layer, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        self.window = window_of(layer) if isinstance(layer, Conv) else Window()
        self.groups: int = layer._arguments().get("groups", 1)
        self.affines: list[Layer] = []
        self.weight_count = layer._parameters["weight"].count
        self.flops = 2 * self.weight_count * self.shape[0] * self.shape[1]

    @property
    def is_open(self) -> bool:
        """Whether the epilogue can still take a scale or an addend."""
        return len(self.inputs) == 1 and not self.clamped

    def add(self, addend: Node) -> None:
        self.inputs.append(addend)
        self.needs_gradient |= addend.needs_gradient

    def saves(self) -> list[Node]:
        return [self.inputs[0]] * self.learns + [self] * self.clamped

    def forward(self, e: Emitter) -> Source:
        scale, shift = e.once(self, lambda: self._scale_and_shift(e))
        source = self.inputs[0]
        addend = e.dense(self.inputs[1]) if len(self.inputs) > 1 else None
        sink = Sink(e.new_map(self), scale, shift, addend, *self.clamp)
        weights = e.parameter(self.layer, "weight")
        e.convolve(e.source(source), sink, weights, self.window, self.groups, sparse=source.sparse)
        return Source(sink.map)

    def backward(self, e: Emitter, gradient: View) -> None:
        gradient = self.unclamp(e, gradient)
        source = self.inputs[0]
        if len(self.inputs) > 1:
            e.add_gradient(self.inputs[1], gradient)
        if self.learns and "bias" in self.layer._parameters:
            e.sum_into(self.layer, gradient, sums="bias")
        # An update in the same pass must wait for the weights' last reader. Otherwise the input dies sooner.
        updates = self.learns and e.can_update_at_once(self.layer, gradient, self.window, self.groups)
        if self.learns and not updates:
            e.learn_weights(self.layer, "weight", e.source(source), gradient, self.window, self.groups)
        weights = e.parameter(self.layer, "weight")
        if source.needs_gradient and not (updates and e.pass_back_by_owners(source, gradient, weights)):
            sink = Sink(e.new_gradient(source), addend=e.gradients.get(source))
            e.convolve(Source(gradient), sink, weights, self.window, self.groups, backward=True)
            e.gradients[source] = sink.map
        if updates:
            e.update_at_once(self.layer, e.source(source), gradient)

    def _scale_and_shift(self, e: Emitter) -> tuple[View | None, View | None]:
        scale, shift = None, e.optional_parameter(self.layer, "bias")
        for layer in self.affines:
            _, scale, shift = fold(e, layer, earlier_scale=scale, earlier_shift=shift)
        return scale, shift
