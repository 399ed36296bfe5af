"""Nodes that read a neighbourhood and have no weights: Pooling and Norm."""

from __future__ import annotations

import math

from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.product import Product, window_of
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import UNCLAMPED, Source, View
from timlpy._numbers.formats import INT8, INT32
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import round_up
from timlpy.layers import Norm, Pooling


class Pool(Node):
    takes_clamp = True

    def __init__(self, layer: Pooling, source: Node) -> None:
        super().__init__(layer, [source])
        settings = layer._settings
        self.window = window_of(layer)
        self.reach = Reach.of(self.window)
        self.mean = settings.method == "mean"
        self._settings = {
            "window": self.window,
            "mean": self.mean,
            "count_padding": settings.count_padding,
        }
        self._work = 2 * self.size * (self.window.taps + 1)
        # The kernels read and write the winning taps in whole vectors.
        self._winners = (*self.shape[:2], round_up(self.shape[2], PANEL))
        self._tap_number = INT8 if self.window.taps <= 2**INT8.bits else INT32
        if self.needs_gradient and not self.mean:
            self.extra_saved_bytes = self._tap_number.nbytes(math.prod(self._winners))

    @property
    def sparse(self) -> bool:
        return super().sparse or (not self.mean and self.inputs[0].clamp[0] == 0)

    def forward(self, e: Emitter) -> Source:
        winners = None
        if self.extra_saved_bytes:
            winners = e.saved_for_backward[self] = View.per_sample(
                f"{self.name} winners", self._winners, self._tap_number
            )
        source, output, (low, high) = e.source(self.inputs[0]), e.output_map(self), self.clamp
        e.emit_shared(
            "pool",
            self._work,
            input=source,
            output=output,
            low=low,
            high=high,
            winners=winners,
            **self._settings,
        )
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        winners = e.saved_by(self) if self.extra_saved_bytes else None
        gradient, output = self.unclamp(e, gradient), e.new_gradient(self.inputs[0])
        e.emit_shared(
            "pool_backward", self._work, gradient=gradient, output=output, winners=winners, **self._settings
        )
        e.add_gradient(self.inputs[0], output)


@lowers(Pooling)
def _pooling(context: Context[Pooling]) -> Node:
    source = context.source
    pool = Pool(context.layer, source)
    # A clamp and a maximum commute, and backward then needs only the smaller map.
    if pool.extra_saved_bytes and isinstance(source, Product) and context.unshared[0]:
        pool.clamp, source.clamp = source.clamp, UNCLAMPED
    return pool


class Lrn(Node):
    def __init__(self, layer: Norm, source: Node) -> None:
        super().__init__(layer, [source])
        settings = layer._settings
        size, region = settings.size, settings.region
        reaches = (region == "in_map_2d", region != "cross_map", region == "cross_map")
        # A window wider than the map sums no more than one that just covers it.
        radii = [min(size // 2, extent) * reach for extent, reach in zip(self.shape, reaches, strict=True)]
        self._within_map = radii[0] > 0 or radii[1] > 0
        self.reach = Reach(1, radii[0], 2 * radii[0] + 1)
        self._line = round_up(self.shape[2], PANEL) + 2 * radii[2]
        self._radii = dict(zip(("row_radius", "col_radius", "channel_radius"), radii, strict=True))
        alpha = settings.alpha / (size ** sum(reaches) if settings.scaled else 1)
        self._curve = {"alpha": alpha, "beta": settings.beta, "k": settings.k}

    def saved_maps(self) -> list[Node]:
        return self.inputs

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        self._emit(e, "lrn", 1, () if self._within_map else (y, x), input=x, output=y)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        x, terms, output = e.dense(self.inputs[0]), None, e.new_gradient(self.inputs[0])
        if self._within_map:
            terms = e.new_gradient(self)
            self._emit(e, "lrn_terms", 1, (), input=x, gradient=gradient, output=terms)
        self._emit(
            e, "lrn_backward", 3, (output, gradient), input=x, gradient=gradient, terms=terms, output=output
        )
        e.add_gradient(self.inputs[0], output)

    def _emit(
        self, e: Emitter, kind: str, lines: int, in_place: tuple[View, ...], **maps: View | None
    ) -> None:
        shards = e.shards_for(8 * self.size)
        e.emit(
            kind,
            shards,
            in_place,
            lines=e.scratch("lines", lines * self._line, shards),
            **maps,
            **self._radii,
            **self._curve,
        )


@lowers(Norm)
def _norm(context: Context[Norm]) -> Node:
    return Lrn(context.layer, context.source)
