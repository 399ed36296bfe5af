"""Nodes that only move values, or not even that: Reshape, Transpose, Concat and Slice."""

from __future__ import annotations

from collections.abc import Sequence

from timlpy._compiler.emit.elementwise import combine
from timlpy._compiler.emit.routes import (
    Route,
    Sizes,
    copy,
    stored_order,
    stored_shape,
    stored_strides,
    to_c_order,
)
from timlpy._compiler.lower.node import POINTWISE, ConcatSlot, Emitter, Node
from timlpy._compiler.lower.nodes.inputs import Read
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Shape, Source, View
from timlpy.layers import Concat, Layer, Reshape, Slice, Transpose


class Move(Node):
    """A node whose values are all among those of its inputs."""

    def __init__(self, layer: Layer, inputs: Sequence[Node], shape: Shape | None = None) -> None:
        super().__init__(layer, inputs, shape=shape)
        self.quantization, self.integers = inputs[0].quantization, inputs[0].integers
        self._sparse = all(node.sparse for node in inputs)

    @property
    def sparse(self) -> bool:
        return self._sparse


class Permute(Move):
    """The values of one map along a route. If that stays, they are the same bytes under another shape."""

    def __init__(self, layer: Layer, source: Node, shape: Shape, route: Route | None = None) -> None:
        super().__init__(layer, [source], shape)
        self.route = route or Route((self.size,), (1,), (1,))
        if self.route.stays:
            self.base, self.flops = source.base, 0
            self.reach = POINTWISE if shape == source.shape else None

    def forward(self, e: Emitter) -> Source:
        source = self.inputs[0]
        if self.route.stays:
            return (
                e.source(source)
                if self.shape == source.shape
                else Source(e.dense(source).reshaped(self.shape))
            )
        output = e.new_map(self)
        self.route.copy(e, e.dense(source), output)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        source = self.inputs[0]
        share = gradient.reshaped(source.shape) if self.route.stays else e.new_gradient(source)
        if not self.route.stays:
            self.route.back().copy(e, gradient, share)
        e.add_gradient(source, share)


def _permuted(context: Context[Layer], source: Node, shape: Shape, route: Route) -> Node:
    """Joins a run of reshapes and transposes, as of a channel shuffle, into one pass."""
    is_ours = context.unshared[0] or source is not context.source
    if isinstance(source, Permute) and is_ours and (joined := source.route.then(route)):
        source, route = context.absorb(source), joined
    is_only_reader = is_ours and context.readers[source.name] == 1
    if isinstance(source, Read) and is_only_reader and source.spares(route):
        route = Route((source.size,), (1,), (1,))
    return context.append(Permute(context.layer, source, shape, route))


def reshaped(context: Context[Layer], after: Sizes) -> Node:
    """The node that has the layer's first input in another shape."""
    before, shape = context.shapes[0], stored_shape(after)
    leaving, entering = to_c_order(before), to_c_order(after).back()
    if whole := leaving.then(entering):
        return _permuted(context, context.source, shape, whole)
    return _permuted(
        context, _permuted(context, context.source, (1, 1, context.source.size), leaving), shape, entering
    )


@lowers(Reshape)
def _reshape(context: Context[Reshape]) -> Node:
    return reshaped(context, context.layer._shape)


@lowers(Transpose)
def _transpose(context: Context[Transpose]) -> Node:
    after = context.layer._shape
    strides = tuple(stored_strides(context.shapes[0])[axis - 1] for axis in context.layer._settings.axes[1:])
    return _permuted(
        context, context.source, stored_shape(after), Route(after, strides, stored_strides(after))
    )


class Join(Move):
    """A Concat. It copies only the inputs that were not made in their places."""

    def __init__(self, layer: Layer, inputs: Sequence[Node], corners: Sequence[Shape]) -> None:
        super().__init__(layer, inputs)
        self.corners = corners
        self.reach = None if any(corner[0] for corner in corners) else POINTWISE

    def forward(self, e: Emitter) -> Source:
        output = e.output_map(self)
        for node, corner in zip(self.inputs, self.corners, strict=True):
            source, place = e.source(node), output.part(corner, node.shape)
            if not source.plain:
                combine(e, source, None, place)
            elif source.map != place:
                copy(e, source.map, place)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        for node, corner in zip(self.inputs, self.corners, strict=True):
            if node.needs_gradient:
                copy(e, gradient.part(corner, node.shape), share := e.new_gradient(node))
                e.add_gradient(node, share)


@lowers(Concat)
def _concat(context: Context[Concat]) -> Node:
    assert context.layer._settings.axis is not None  # a network has resolved it
    axis, corner, corners = context.layer._settings.axis - 1, [0] * len(context.shapes[0]), []
    for shape in context.shapes:
        corners.append(stored_order(tuple(corner), 0))
        corner[axis] += shape[axis]
    join = Join(context.layer, context.inputs, corners)
    for node, start in zip(context.inputs, corners, strict=True):
        context.concat_slots.setdefault(node, ConcatSlot(join, start))
    return join


class Part(Move):
    """A Slice. It is a view, unless it runs backward or skips channels."""

    def __init__(self, layer: Slice, source: Node) -> None:
        super().__init__(layer, [source])
        params, axes = layer.slice_params, range(1, len(layer._shape) + 1)
        step = params.step if layer._shape[params.axis - 1] > 1 else 1
        self._corner = stored_order(tuple(params.start if axis == params.axis else 0 for axis in axes), 0)
        self._steps = stored_order(tuple(step if axis == params.axis else 1 for axis in axes), 1)
        self._is_view = step > 0 and self._steps[2] == 1
        if self._is_view:
            self.base, self.flops, self.is_part = source.base, 0, True

    def forward(self, e: Emitter) -> Source:
        source = e.source(self.inputs[0])
        taken = self._within(source.map if source.plain else e.values(self.inputs[0]))
        if self._is_view:
            return Source(taken)
        copy(e, taken, output := e.output_map(self))
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        share = e.new_gradient(self.inputs[0])
        e.copy(share.size, output=share.flat())
        copy(e, gradient, self._within(share))
        e.add_gradient(self.inputs[0], share)

    def _within(self, whole: View) -> View:
        return whole.part(self._corner, self.shape, self._steps)


@lowers(Slice)
def _slice(context: Context[Slice]) -> Node:
    return Part(context.layer, context.source)
