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
from timlpy._compiler.lower.node import POINTWISE, Emitter, Home, Node
from timlpy._compiler.lower.nodes.inputs import Read
from timlpy._compiler.lower.registry import Site, lowers
from timlpy._ir import Shape, Source, View
from timlpy.layers import Layer, Slice


class Move(Node):
    """A node whose values are all among those of its inputs."""

    def __init__(self, layer: Layer, inputs: Sequence[Node], shape: Shape | None = None) -> None:
        super().__init__(layer, inputs, shape=shape)
        self.quantization = inputs[0].quantization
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
            self.holder, self.flops = source.holder, 0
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


def _permuted(site: Site, source: Node, shape: Shape, route: Route) -> Node:
    """Joins a run of reshapes and transposes, as of a channel shuffle, into one pass."""
    is_ours = site.unshared[0] or source is not site.source
    if isinstance(source, Permute) and is_ours and (joined := source.route.then(route)):
        source, route = site.absorb(source), joined
    is_only_reader = is_ours and site.readers[source.name] == 1
    if isinstance(source, Read) and is_only_reader and source.spares(route):
        route = Route((source.size,), (1,), (1,))
    return site.append(Permute(site.layer, source, shape, route))


def reshaped(site: Site, after: Sizes) -> Node:
    """The node that has the layer's first input in another shape."""
    before, shape = site.shapes[0], stored_shape(after)
    leaving, entering = to_c_order(before), to_c_order(after).back()
    if whole := leaving.then(entering):
        return _permuted(site, site.source, shape, whole)
    return _permuted(site, _permuted(site, site.source, (1, 1, site.source.size), leaving), shape, entering)


@lowers("reshape")
def _reshape(site: Site) -> Node:
    return reshaped(site, site.layer._shape)


@lowers("transpose")
def _transpose(site: Site) -> Node:
    after = site.layer._shape
    strides = tuple(stored_strides(site.shapes[0])[axis - 1] for axis in site.layer._arguments()["axes"][1:])
    return _permuted(site, site.source, stored_shape(after), Route(after, strides, stored_strides(after)))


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


@lowers("concat")
def _concat(site: Site) -> Node:
    axis, corner, corners = site.layer._arguments()["axis"] - 1, [0] * len(site.shapes[0]), []
    for shape in site.shapes:
        corners.append(stored_order(tuple(corner), 0))
        corner[axis] += shape[axis]
    join = Join(site.layer, site.inputs, corners)
    for node, start in zip(site.inputs, corners, strict=True):
        site.homes.setdefault(node, Home(join, start))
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
            self.holder, self.flops, self.is_part = source.holder, 0, True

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


@lowers("slice")
def _slice(site: Site) -> Node:
    assert isinstance(site.layer, Slice)
    return Part(site.layer, site.source)
