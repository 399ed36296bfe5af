"""Nodes that keep their input's pixels apart: activations, Dropout, Softmax, Add and Multiply."""

from __future__ import annotations

import math
from typing import Any

from timlpy._compiler.elementwise import combine
from timlpy._compiler.nodes.base import Emitter, Node
from timlpy._compiler.nodes.moves import Alias
from timlpy._compiler.nodes.product import Product
from timlpy._compiler.nodes.registry import Site, lowers
from timlpy._ir import Source, View
from timlpy.layers import Layer

_CLAMPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
_SLOPE_FROM_OUTPUT = ("relu", "relu6", "sigmoid", "tanh")


class Activation(Node):
    def __init__(self, layer: Layer, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        self.function: str = layer._arguments()["function"]

    def saves(self) -> list[Node]:
        return [self] if self.function in _SLOPE_FROM_OUTPUT else self.inputs

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        e.emit_shared("activation", 2 * self.size, (y, x), **self._arguments(e, input=x, output=y))
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        saved = e.dense(self.saves()[0])
        if self.learns:
            e.learning.sum_channels(
                e, self.layer, gradient, products="weight", source=Source(saved, high=0.0)
            )
        if self.inputs[0].needs_gradient:
            output = e.new_gradient(self.inputs[0])
            arguments = self._arguments(e, input=saved, gradient=gradient, output=output)
            e.emit_shared("activation_backward", 2 * self.size, (output, gradient, saved), **arguments)
            e.add_gradient(self.inputs[0], output)

    def _arguments(self, e: Emitter, **maps: View) -> dict[str, Any]:
        slopes = e.optional_parameter(self.layer, "weight")
        settings = {"function": self.function, "alpha": self.layer._arguments()["alpha"] or 0.0}
        return (
            {name: view if slopes else view.flat() for name, view in maps.items()}
            | settings
            | {"slopes": slopes}
        )


@lowers("nonlinear")
def _activation(site: Site) -> Node:
    source, clamp = site.source, _CLAMPS.get(site.layer._arguments()["function"])
    if clamp and source.takes_clamp and not source.clamped and site.unshared[0]:
        source.clamp = clamp
        return source
    return Activation(site.layer, source, site.learns)


class Dropout(Node):
    def __init__(self, layer: Layer, source: Node, stream: int) -> None:
        super().__init__(layer, [source])
        self.stream = stream

    def forward(self, e: Emitter) -> Source:
        return Source(self._mask(e, e.dense(self.inputs[0]), e.new_map(self)))

    def backward(self, e: Emitter, gradient: View) -> None:
        e.add_gradient(self.inputs[0], self._mask(e, gradient, e.new_gradient(self.inputs[0])))

    def _mask(self, e: Emitter, x: View, y: View) -> View:
        settings = {"probability": self.layer._arguments()["probability"], "stream": self.stream}
        e.emit_shared("dropout", 2 * self.size, (y, x), input=x.flat(), output=y.flat(), **settings)
        return y


@lowers("dropout")
def _dropout(site: Site) -> Node:
    if site.training and site.layer._arguments()["probability"]:
        return Dropout(site.layer, site.source, site.index)
    return Alias(site.layer, site.source, site.source.shape)


class Softmax(Node):
    def saves(self) -> list[Node]:
        return [self]

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        e.emit_shared("softmax", 4 * self.size, (y, x), input=x, output=y)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        y, output = e.dense(self), e.new_gradient(self.inputs[0])
        e.emit_shared(
            "softmax_backward", self.size, (output, gradient, y), input=y, gradient=gradient, output=output
        )
        e.add_gradient(self.inputs[0], output)


@lowers("softmax")
def _softmax(site: Site) -> Node:
    return Softmax(site.layer, site.inputs)


class Combine(Node):
    """The sum or product of two maps."""

    takes_clamp = True

    def __init__(self, layer: Layer, first: Node, second: Node) -> None:
        super().__init__(layer, [first, second], shape=max(first.shape, second.shape))
        self.multiply = layer._kind == "multiply"

    def saves(self) -> list[Node]:
        return self.inputs * self.multiply + [self] * self.clamped

    def forward(self, e: Emitter) -> Source:
        first, second = map(e.source, self.inputs)
        return Source(combine(e, first, second, e.new_map(self), multiply=self.multiply, clamp=self.clamp))

    def backward(self, e: Emitter, gradient: View) -> None:
        gradient = self.unclamp(e, gradient)
        for node, other in (self.inputs, self.inputs[::-1]):
            if not node.needs_gradient:
                continue
            share = gradient
            if node.shape != self.shape:
                factor, share = e.dense(other).as_row() if self.multiply else None, e.new_gradient(node)
                e.emit_shared("pixel_sums", self.size, gradient=gradient.as_row(), other=factor, output=share)
            elif self.multiply:
                share = combine(e, Source(gradient), e.source(other), e.new_gradient(node), multiply=True)
            e.add_gradient(node, share)


@lowers("add", "multiply")
def _join(site: Site) -> Node:
    layer, inputs = site.layer, site.inputs
    if layer._kind == "add" and len(inputs) == 2 and inputs[0].shape == inputs[1].shape:
        for position in (1, 0):
            host = inputs[position]
            if isinstance(host, Product) and host.is_open and site.unshared[position]:
                host.add(inputs[1 - position])
                return site.append(host)  # it now runs after its addend
    joined = inputs[0]
    for node in inputs[1:]:
        joined = site.append(Combine(layer, joined, node))
    return joined
