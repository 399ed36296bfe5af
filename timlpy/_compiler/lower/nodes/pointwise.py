"""Nodes that keep their input's pixels apart: activations, Clip, Dropout, Softmax, and joins such as Add."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.emit import fusing
from timlpy._compiler.emit.elementwise import activate, activation_of, combine, flattened, spread
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._compiler.lower.nodes.moves import Permute
from timlpy._compiler.lower.nodes.product import Product
from timlpy._compiler.lower.nodes.rounding import Rounded
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import UNCLAMPED, Source, View
from timlpy.layers import Add, Clip, Dropout, Layer, Maximum, Multiply, Nonlinear, Softmax

_SLOPE_FROM_OUTPUT = ("relu", "relu6", "sigmoid", "tanh", "exp", "sqrt", "reciprocal")
_FEWEST_CHANNELS = 8  # with fewer, a pass over a flat map wastes less of each vector


class Activation(Node):
    layer: Nonlinear
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Nonlinear, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        self.function = layer._settings.function

    @property
    def sparse(self) -> bool:
        return self.function in ("relu", "relu6")

    def saved_maps(self) -> list[Node]:
        return [self] if self.function in _SLOPE_FROM_OUTPUT else self.inputs

    def forward(self, e: Emitter) -> Source:
        y = e.output_map(self)
        if (source := self._scaled_input(e)) and fusing.is_dense(y):
            maps = {"input": source, "output": y.as_row()}
            e.emit_shared("scaled_activation", 2 * self.size, (y, source.map), **maps, **self._function(e))
            return Source(y)
        activate(e, e.values(self.inputs[0]), y, activation_of(e, self.layer))
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        if self.function not in _SLOPE_FROM_OUTPUT and (source := self._scaled_input(e)):
            self._pass_back_scaled(e, gradient, source)
            return
        saved = e.values(self.saved_maps()[0])
        if self.learns:
            e.learning.sum_channels(
                e, self.layer, gradient, products="weight", source=Source(saved, high=0.0)
            )
        if self.inputs[0].needs_gradient:
            output = e.new_gradient(self.inputs[0])
            arguments = self._arguments(e, input=saved, gradient=gradient, output=output)
            e.emit_shared("activation_backward", 2 * self.size, (output, gradient, saved), **arguments)
            e.add_gradient(self.inputs[0], output)

    def _function(self, e: Emitter) -> dict[str, Any]:
        return {key: value for key, value in activation_of(e, self.layer).items() if key != "slopes"}

    def _scaled_input(self, e: Emitter) -> Source | None:
        """The input as one row, if a scale is pending there that this node should apply."""
        if not e.fuses or e.rows or self.function == "prelu" or self.shape[2] < _FEWEST_CHANNELS:
            return None
        source = e.source(self.inputs[0])
        is_scaled = source.scale and (source.low, source.high) == UNCLAMPED and fusing.is_dense(source.map)
        return source._replace(map=source.map.as_row()) if is_scaled else None

    def _pass_back_scaled(self, e: Emitter, gradient: View, source: Source) -> None:
        gradient, factor, mean = fusing.ungated(e, gradient, e.gradients.values())
        output = e.new_gradient(self.inputs[0])
        maps = {"input": source, "gradient": gradient.as_row(), "output": output.as_row()}
        arguments = {"factor": factor, "mean": mean, **maps, **self._function(e)}
        e.emit_shared("scaled_activation_backward", 2 * self.size, (output, gradient), **arguments)
        e.add_gradient(self.inputs[0], output)

    def _arguments(self, e: Emitter, **maps: View) -> dict[str, Any]:
        activation = activation_of(e, self.layer)
        return {**(maps if activation["slopes"] else flattened(**maps)), **activation}


class Clamp(Node):
    """A Clip that no earlier node could take over."""

    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node, clamp: tuple[float, float]) -> None:
        super().__init__(layer, [source])
        self.clamp = clamp

    def forward(self, e: Emitter) -> Source:
        return Source(combine(e, e.source(self.inputs[0]), None, e.output_map(self), clamp=self.clamp))

    def backward(self, e: Emitter, gradient: View) -> None:
        e.add_gradient(self.inputs[0], self.unclamp(e, gradient))


def clamped(context: Context[Layer]) -> Node | None:
    """The layer's input, if the layer is only a clamp, and that can take it over."""
    source, clamp = context.source, context.layer._traits.clamp
    if not (clamp and source.takes_clamp and not source.clamped and context.unshared[0]):
        return None
    source.clamp = clamp
    return source


@lowers(Nonlinear)
def _activation(context: Context[Nonlinear]) -> Node:
    source, layer = context.source, context.layer
    may_join = (
        context.request.fuses and not context.training and context.unshared[0] and not layer._traits.clamp
    )
    if may_join and isinstance(source, Product) and source.takes_clamp and not source.clamped:
        source.take_activation(layer)
        return source
    return clamped(context) or Activation(layer, source, context.learns)


@lowers(Clip)
def _clip(context: Context[Clip]) -> Node:
    layer, simulation = context.layer, context.request.simulation
    limits = layer._traits.clamp or UNCLAMPED
    if simulation and layer.name in simulation.maps:
        return Rounded(layer, context.source, simulation.maps[layer.name], limits)
    return clamped(context) or Clamp(layer, context.source, limits)


class Mask(Node):
    layer: Dropout

    def __init__(self, layer: Dropout, source: Node, stream: int) -> None:
        super().__init__(layer, [source])
        self.stream = stream

    def forward(self, e: Emitter) -> Source:
        return Source(self._mask(e, e.dense(self.inputs[0]), e.new_map(self)))

    def backward(self, e: Emitter, gradient: View) -> None:
        e.add_gradient(self.inputs[0], self._mask(e, gradient, e.new_gradient(self.inputs[0])))

    def _mask(self, e: Emitter, x: View, y: View) -> View:
        settings = {"probability": self.layer._settings.probability, "stream": self.stream}
        e.emit_shared("dropout", 2 * self.size, (y, x), input=x.flat(), output=y.flat(), **settings)
        return y


@lowers(Dropout)
def _dropout(context: Context[Dropout]) -> Node:
    drops = context.training and context.request.augments
    if drops and context.layer._settings.probability and not context.layer._quantized:
        return Mask(context.layer, context.source, context.index)
    return Permute(context.layer, context.source, context.source.shape)


class FloatSoftmax(Node):
    layer: Softmax
    reach, works_in_place = POINTWISE, True

    def saved_maps(self) -> list[Node]:
        return [self]

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        e.emit_shared("softmax", 4 * self.size, (y, x), input=x, output=y, log=self.layer._settings.log)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        y, output = e.dense(self), e.new_gradient(self.inputs[0])
        e.emit_shared(
            "softmax_backward",
            self.size,
            (output, gradient, y),
            input=y,
            gradient=gradient,
            output=output,
            log=self.layer._settings.log,
        )
        e.add_gradient(self.inputs[0], output)


@lowers(Softmax)
def _softmax(context: Context[Softmax]) -> Node:
    return FloatSoftmax(context.layer, context.inputs)


class Combine(Node):
    """The sum, product or maximum of two maps."""

    takes_clamp = True
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, first: Node, second: Node) -> None:
        rows, cols, channels = map(max, first.shape, second.shape)
        super().__init__(layer, [first, second], shape=(rows, cols, channels))
        self.operation = layer._kind

    def saved_maps(self) -> list[Node]:
        saved = super().saved_maps()
        return saved if self.operation == "add" else self.inputs + saved

    def forward(self, e: Emitter) -> Source:
        first, second = (self._operand(e, node) for node in self.inputs)
        return Source(
            combine(e, first, second, e.output_map(self), operation=self.operation, clamp=self.clamp)
        )

    def backward(self, e: Emitter, gradient: View) -> None:
        gradient = self.unclamp(e, gradient)
        for node, other in (self.inputs, self.inputs[::-1]):
            if node.needs_gradient:
                e.add_gradient(node, self._share(e, gradient, node, other))

    def _operand(self, e: Emitter, node: Node) -> Source:
        """What is applied to each channel on the way in cannot be spread over the channels."""
        return e.source(node) if node.shape[2] == self.shape[2] else Source(e.values(node))

    def _share(self, e: Emitter, gradient: View, node: Node, other: Node) -> View:
        is_a_pixel = node.shape == (1, 1, self.shape[2]) != self.shape
        if is_a_pixel and self.operation != "maximum" and other.shape == self.shape:
            factor = e.values(other).as_row() if self.operation == "multiply" else None
            e.emit_shared(
                "pixel_sums",
                self.size,
                gradient=gradient.as_row(),
                other=factor,
                output=(share := e.new_gradient(node)),
            )
            return share
        whole = gradient
        if self.operation != "add":
            whole = e.new_gradient(node if node.shape == self.shape else self)
        if self.operation == "multiply":
            combine(e, Source(gradient), self._operand(e, other), whole, operation="multiply")
        elif self.operation == "maximum":
            own, rival = (spread(e.values(each), self.shape) for each in (node, other))
            e.emit_shared(
                "maximum_backward",
                self.size,
                (whole, gradient),
                gradient=gradient,
                input=own,
                other=rival,
                output=whole,
            )
        if node.shape == self.shape:
            return whole
        e.emit_shared("broadcast_sums", self.size, gradient=whole, output=(share := e.new_gradient(node)))
        return share


@lowers(Add, Multiply, Maximum)
def _join(context: Context[Layer]) -> Node:
    layer, inputs = context.layer, context.inputs
    if layer._kind == "add" and len(inputs) == 2 and inputs[0].shape == inputs[1].shape:
        for position in (1, 0):
            product = inputs[position]
            if isinstance(product, Product) and product.is_open and context.unshared[position]:
                product.add(inputs[1 - position])
                return context.append(product)  # it now runs after its addend
    joined = inputs[0]
    for node in inputs[1:]:
        joined = context.append(Combine(layer, joined, node))
    return joined
