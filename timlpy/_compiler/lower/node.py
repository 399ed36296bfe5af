"""The contract that every node meets, and the emitter that knows which maps and gradients are at hand."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.emit.elementwise import combine, flattened
from timlpy._compiler.emit.learning import Learning
from timlpy._compiler.emit.routes import copy
from timlpy._compiler.request import Request
from timlpy._ir import UNCLAMPED, Buffer, Shape, Source, View, Window
from timlpy._numbers.formats import INT8, Format
from timlpy._numbers.tables import Table
from timlpy.layers import Layer


class Reach(NamedTuple):
    """Output row r reads `extent` rows of the input, from floor(r * stride) - top on."""

    stride: int | Fraction
    top: int
    extent: int

    @classmethod
    def of(cls, window: Window) -> Reach:
        return cls(window.row_stride, window.top, (window.rows - 1) * window.row_dilation + 1)


POINTWISE = Reach(1, 0, 1)


class Node:
    """Makes one map from the maps of its `inputs`."""

    takes_clamp = False  # whether a ReLU after it can become its `clamp`
    couples_samples = False
    steps = 1  # of its time loop
    reach: Reach | None = None  # if it can be in a band
    works_in_place = False
    is_given = False  # its map is there from the start
    is_state = False  # its map lasts from call to call, so nothing may overwrite it
    is_part = False  # its map is a view with strides of its own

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
        self.quantization = layer.quantization  # of its map, whose format is then `integers`
        self.integers = layer._quantized.element if layer._quantized else INT8
        self.clamp = UNCLAMPED
        self._base: Node | None = None  # never itself: a cycle would keep a dropped network's weights
        self.flops = 4 * self.size  # forward, for each sample; moving a value costs as much as several
        self.weight_count = 0
        self.extra_saved_bytes = 0  # what it keeps for backward beside maps, for each sample
        self.tables: tuple[Table, ...] = ()  # the constants that its ops read

    @property
    def base(self) -> Node:
        """The node whose buffer holds this one's values, as a NumPy view has its base."""
        return self._base or self

    @base.setter
    def base(self, node: Node) -> None:
        self._base = node

    @property
    def element(self) -> Format | None:
        """That of its map; None is the network's float."""
        return self.integers if self.quantization else None

    @property
    def clamped(self) -> bool:
        return self.clamp != UNCLAMPED

    @property
    def sparse(self) -> bool:
        """Whether many of its values are likely to be zero."""
        return self.clamp[0] == 0

    def saved_maps(self) -> list[Node]:
        """The nodes whose maps its backward reads. A clamp's gradient follows from its output."""
        return [self] if self.clamped else []

    def forward(self, e: Emitter) -> Source:
        raise NotImplementedError

    def backward(self, e: Emitter, gradient: View) -> None:
        raise NotImplementedError

    def unclamp(self, e: Emitter, gradient: View) -> View:
        """Passes a gradient back through a clamp that was applied to the stored map."""
        if not self.clamped:
            return gradient
        low, high = self.clamp
        maps = flattened(gradient=gradient, saved=e.values(self), output=(output := e.new_gradient(self)))
        source = Source(saved := maps.pop("saved"), low=low, high=high)
        e.emit_shared("affine_backward", output.size, (output, gradient, saved), input=source, **maps)
        return output


class ConcatSlot(NamedTuple):
    """A node's map is part of that of `concat`, from `corner` on."""

    concat: Node
    corner: Shape


class Emitter(Builder):
    """A builder that nodes emit into. A map that was forgotten is computed again when it is next needed."""

    def __init__(
        self,
        request: Request,
        samples: int,
        threads: int,
        concat_slots: Mapping[Node, ConcatSlot],
        *,
        training: bool,
        lean: bool,
    ) -> None:
        super().__init__(request, samples, threads, lean=lean)
        self.training = training
        self.learning = Learning(request)
        self.recomputes = False
        self.gradients: dict[Node, View] = {}
        self.saved_for_backward: dict[Node, Any] = {}  # beside maps; a later node may read it too
        self.band_maps: dict[Node, View] = {}  # where the nodes of the open band write
        self.given: list[View] = []  # the caller's tensors that lie in the arena
        self.not_recomputable: set[Node] = set()
        self.replacements: dict[Node, Node] = {}  # which emit in place of these nodes
        self.maps: set[Buffer] = set()  # those that `compact` may round
        self._concat_slots = concat_slots
        self._concat_maps: dict[Node, View] = {}
        self._sources: dict[Node, Source] = {}
        self._positions: dict[Node, int] = {}

    def forward(self, node: Node) -> None:
        self._positions.setdefault(node, len(self._positions))
        self.layer_name = node.name
        self._sources[node] = self.replacements.get(node, node).forward(self)

    def backward(self, node: Node) -> None:
        if node in self.gradients:
            self.layer_name, self.phase = node.name, "backward"
            self.replacements.get(node, node).backward(self, self.gradients.pop(node))
            if node in node.saved_maps() and not self.recomputes:
                self.freed += node.size

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self.not_recomputable:
                self._sources.pop(node, None)

    def know(self, sources: Mapping[Node, Source]) -> None:
        self._sources |= sources

    def source(self, node: Node) -> Source:
        if node not in self._sources:
            missing, waiting = {node}, [node]
            while waiting:
                fresh = {each for each in waiting.pop().inputs if each not in self._sources} - missing
                missing |= fresh
                waiting += fresh
            reader = self.layer_name
            for each in sorted(missing, key=self._positions.__getitem__):
                self.forward(each)
            self.layer_name = reader
        return self._sources[node]

    def saved_by(self, node: Node) -> Any:
        self.source(node)
        return self.saved_for_backward[node]

    def values(self, node: Node) -> View:
        """A node's values, for a kernel that can apply nothing as it reads. Its pixels are evenly spaced."""
        source = self.source(node)
        return source.map if source.plain and source.map.is_even else self._materialised(node, source)

    def dense(self, node: Node) -> View:
        """The same, with no gaps."""
        source = self.source(node)
        is_dense = source.map.is_whole or source.map.in_band or source.map.buffer.is_room
        return source.map if source.plain and is_dense else self._materialised(node, source)

    def _materialised(self, node: Node, source: Source) -> View:
        if not node.quantization:
            return combine(self, source, None, self.new_map(node))
        copy(self, source.map, output := self.new_map(node))
        return output

    def add_gradient(self, node: Node, share: View) -> None:
        if node in self.gradients:
            share = combine(self, Source(self.gradients[node]), Source(share), self.new_gradient(node))
        if node.needs_gradient:
            self.gradients[node] = share

    def new_map(self, node: Node) -> View:
        if node in self.band_maps:
            return self.band_maps[node]
        element = node.element or self.request.element
        view = View.per_sample(node.name, node.shape, element, quantization=node.quantization)
        if node.inputs:  # the caller's values may have any size
            self.maps.add(view.buffer)
        return view

    def output_map(self, node: Node) -> View:
        """For a kernel that writes with any strides: a new map, or the node's place in a Concat's."""
        nested = [node]  # from the inside out, up to one that has its map or needs a new one
        while nested[-1] not in self._concat_maps and nested[-1] in self._concat_slots:
            nested.append(self._concat_slots[nested[-1]].concat)
        view = self._concat_maps.get(nested[-1]) or self.new_map(nested[-1])
        for inner, outer in reversed(list(itertools.pairwise(nested))):
            self._concat_maps[outer] = view
            view = view.part(self._concat_slots[inner].corner, inner.shape)
        return view

    def new_gradient(self, node: Node) -> View:
        return View.per_sample(f"{node.name} gradient", node.shape)
