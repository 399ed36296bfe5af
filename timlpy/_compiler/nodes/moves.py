"""Nodes that only move values: Reshape, Transpose and Concat.

An image is (channel, row, col) to the user and channels-last in memory, so some reshapes copy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from timlpy._compiler.nodes.base import Emitter, Node
from timlpy._compiler.nodes.registry import Site, lowers
from timlpy._ir import Shape, Source, View
from timlpy.layers import Layer

Sizes = tuple[int, ...]


def stored_shape(shape: Sizes) -> Shape:
    if len(shape) == 3:
        return shape[1], shape[2], shape[0]
    return (shape[0] if len(shape) == 2 else 1), 1, shape[-1]


def c_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stored_strides(shape: Sizes) -> Sizes:
    return (1, shape[2] * shape[0], shape[0]) if len(shape) == 3 else c_strides(shape)


class Route(NamedTuple):
    """A tensor of `sizes`, by its strides where it is and where it goes."""

    sizes: Sizes
    before: Sizes
    after: Sizes

    @property
    def stays(self) -> bool:
        return all(size == 1 or before == after for size, before, after in zip(*self, strict=True))

    def back(self) -> Route:
        return Route(self.sizes, self.after, self.before)

    def copy(self, e: Emitter, source: View, target: View) -> None:
        axes = [(math.prod(self.sizes), 1, 1)] if self.stays else list(zip(*self, strict=True))
        # Innermost goes an axis that is contiguous on both sides, or else a long one that is on either.
        axes.sort(key=lambda axis: (axis[0] > 1, axis[1:] == (1, 1), 1 in axis[1:], axis[0]))
        sizes, *strides = zip(*[(1, 0, 0)] * (3 - len(axes)), *axes, strict=True)
        views = [
            View._make((view.buffer, *sizes, view.sample_stride, *steps, view.element, view.offset, 0, 0))
            for view, steps in zip((source, target), strides, strict=True)
        ]
        e.emit_shared(
            "copy", math.prod(sizes) * (1 if axes[-1][1:] == (1, 1) else 6), input=views[0], output=views[1]
        )


def to_c_order(shape: Sizes) -> Route:
    return Route(shape, stored_strides(shape), c_strides(shape))


class Alias(Node):
    """The same bytes under another shape."""

    def __init__(self, layer: Layer, source: Node, shape: Shape) -> None:
        super().__init__(layer, [source], shape=shape)
        self.holder = source.holder
        self.flops = 0
        self._sparse = source.sparse

    @property
    def sparse(self) -> bool:
        return self._sparse

    def forward(self, e: Emitter) -> Source:
        if self.shape == self.inputs[0].shape:
            return e.source(self.inputs[0])
        return Source(e.dense(self.inputs[0]).reshaped(self.shape))

    def backward(self, e: Emitter, gradient: View) -> None:
        e.add_gradient(self.inputs[0], gradient.reshaped(self.inputs[0].shape))


class Move(Node):
    """Copies each input along its route, to its own start in the output."""

    def __init__(
        self, layer: Layer, inputs: Sequence[Node], shape: Shape, routes: Sequence[tuple[Route, int]]
    ) -> None:
        super().__init__(layer, inputs, shape=shape)
        self.routes = routes
        self._sparse = all(node.sparse for node in inputs)

    @property
    def sparse(self) -> bool:
        return self._sparse

    def forward(self, e: Emitter) -> Source:
        output = e.new_map(self)
        for node, (route, start) in zip(self.inputs, self.routes, strict=True):
            route.copy(e, e.dense(node), output.shifted(start))
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        for node, (route, start) in zip(self.inputs, self.routes, strict=True):
            if node.needs_gradient:
                share = e.new_gradient(node)
                route.back().copy(e, gradient.shifted(start), share)
                e.add_gradient(node, share)


def _moved(layer: Layer, source: Node, shape: Shape, route: Route) -> Node:
    return Alias(layer, source, shape) if route.stays else Move(layer, [source], shape, [(route, 0)])


def reshape(layer: Layer, source: Node, before: Sizes, after: Sizes) -> list[Node]:
    """The nodes, in order, that turn `before` into `after`."""
    shape, leaving, entering = stored_shape(after), to_c_order(before), to_c_order(after).back()
    if len(before) == len(after) == 3 and before[0] == after[0]:
        return [Alias(layer, source, shape)]
    if leaving.stays or entering.stays:
        return [_moved(layer, source, shape, entering if leaving.stays else leaving)]
    flat = _moved(layer, source, (1, 1, source.size), leaving)
    return [flat, _moved(layer, flat, shape, entering)]


@lowers("reshape")
def _reshape(site: Site) -> Node:
    return site.append(*reshape(site.layer, site.source, site.shapes[0], site.layer._shape))


@lowers("transpose")
def _transpose(site: Site) -> Node:
    layer, after = site.layer, site.layer._shape
    strides = tuple(stored_strides(site.shapes[0])[axis - 1] for axis in layer._arguments()["axes"][1:])
    return _moved(layer, site.source, stored_shape(after), Route(after, strides, stored_strides(after)))


@lowers("concat")
def _concat(site: Site) -> Node:
    layer = site.layer
    axis, strides = layer._arguments()["axis"] - 1, stored_strides(layer._shape)
    routes, start = [], 0
    for shape in site.shapes:
        routes.append((Route(shape, stored_strides(shape), strides), start))
        start += shape[axis] * strides[axis]
    return Move(layer, site.inputs, stored_shape(layer._shape), routes)
