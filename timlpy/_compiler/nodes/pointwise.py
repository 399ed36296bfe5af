"""Nodes that keep their input's pixels apart: activations, Dropout, Softmax, Add and Multiply."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from timlpy._compiler.nodes.base import Node
from timlpy._ir import Shape, Source, View
from timlpy.layers import Layer

if TYPE_CHECKING:
    from timlpy._compiler.emitter import Emitter

# As csrc/ops.h numbers them. PReLU is a leaky ReLU with stored slopes.
_ORDER = ("relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "silu", "hard_sigmoid", "hard_swish")
FUNCTIONS = {name: _ORDER.index(name) for name in _ORDER} | {"prelu": _ORDER.index("leaky_relu")}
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
            e.sum_into(self.layer, gradient, products="weight", source=Source(saved, high=0.0))
        if self.inputs[0].needs_gradient:
            output = e.new_gradient(self.inputs[0])
            arguments = self._arguments(e, input=saved, gradient=gradient, output=output)
            e.emit_shared("activation_backward", 2 * self.size, (output, gradient, saved), **arguments)
            e.add_gradient(self.inputs[0], output)

    def _arguments(self, e: Emitter, **maps: View) -> dict[str, Any]:
        slopes = e.optional_parameter(self.layer, "weight")
        settings = {"function": FUNCTIONS[self.function], "alpha": self.layer._arguments()["alpha"] or 0.0}
        return (
            {name: view if slopes else view.flat() for name, view in maps.items()}
            | settings
            | {"slopes": slopes}
        )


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


def _spread(source: Source, shape: Shape) -> Source:
    """A one-pixel map as every pixel of `shape`."""
    if source.map.shape == shape:
        return source
    return source._replace(map=source.map._replace(rows=shape[0], cols=shape[1], row_stride=0, col_stride=0))


def combine(
    e: Emitter,
    first: Source,
    second: Source | None,
    output: View,
    multiply: bool = False,
    clamp: tuple[float, float] = (-math.inf, math.inf),
) -> View:
    """output = clamp(first + second), or their product, or `first` alone."""
    sources = [first] if second is None else [first, second]
    whole = [source.map for source in sources if source.map.shape == output.shape]
    sources, target = [_spread(source, output.shape) for source in sources], output
    if len(whole) == len(sources) and all(source.scale is None for source in sources):
        sources, target = [source._replace(map=source.map.flat()) for source in sources], output.flat()
    operands = dict(zip(("input", "other"), sources, strict=False))
    low, high = clamp
    e.emit_shared(
        "combine",
        output.size,
        (output, *whole),
        output=target,
        multiply=multiply,
        low=low,
        high=high,
        **operands,
    )
    return output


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
        return Source(combine(e, first, second, e.new_map(self), self.multiply, self.clamp))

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
