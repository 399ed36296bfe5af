"""BatchNorm and Scale. In training they write no map: their readers apply them on the way in."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from timlpy._compiler.nodes.base import Node
from timlpy._ir import Source, View
from timlpy.layers import Layer

if TYPE_CHECKING:
    from timlpy._compiler.emitter import Emitter


class Folded(NamedTuple):
    center: View | None
    scale: View
    shift: View


def fold(e: Emitter, layer: Layer, *, centered: bool = False, **given: View | None) -> Folded:
    """One scale and shift for a layer, from its own statistics unless others are given."""
    folded = Folded(
        e.new_vector(layer, "center") if centered else None,
        e.new_vector(layer, "scale"),
        e.new_vector(layer, "shift"),
    )
    stored = {"weight": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
    arguments = {field: e.optional_parameter(layer, key) for field, key in stored.items()} | given
    e.emit("fold", eps=layer._arguments().get("eps", 0.0), **arguments, **folded._asdict())
    return folded


class Affine(Node):
    """A Scale, or a BatchNorm that uses its running statistics."""

    takes_clamp = True

    def __init__(self, layer: Layer, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        if self.needs_gradient and not (isinstance(source, Affine) and source.needs_gradient):
            self.holder = source.holder

    def saves(self) -> list[Node]:
        return [self] * (self.learns or self.clamped)

    def forward(self, e: Emitter) -> Source:
        folded = e.once(self, lambda: fold(e, self.layer, centered=True))
        source = Source(e.dense(self.inputs[0]), *folded, *self.clamp)
        return source if self.needs_gradient else Source(e.materialise(self, source))

    def backward(self, e: Emitter, gradient: View) -> None:
        if self.saves():
            source = e.source(self)
        else:  # only the scale matters, so any map will do
            source = Source(gradient, *e.once(self, lambda: fold(e, self.layer, centered=True)))
        if self.learns:
            bias = "bias" if "bias" in self.layer._parameters else None
            e.sum_into(self.layer, gradient, sums=bias, products="weight", source=source, gated=True)
        self._pass_back(e, gradient, source)

    def _pass_back(self, e: Emitter, gradient: View, source: Source, **terms: View) -> None:
        if self.inputs[0].needs_gradient:
            output = e.new_gradient(self.inputs[0])
            in_place = (output, gradient, source.map)
            e.emit_shared(
                "affine_backward",
                self.size,
                in_place,
                gradient=gradient,
                input=source,
                output=output,
                **terms,
            )
            e.add_gradient(self.inputs[0], output)


class BatchStatistics(Affine):
    """A BatchNorm in training."""

    couples_samples = True

    def forward(self, e: Emitter) -> Source:
        folded, _ = e.once(self, lambda: self._measure(e))
        return Source(e.dense(self.inputs[0]), *folded, *self.clamp)

    def _measure(self, e: Emitter) -> tuple[Folded, View]:
        pixels, copies = self.shape[0] * self.shape[1], e.shards_for(self.size)
        means, squares = (e.new_vector(self.layer, name, copies) for name in ("means", "squares"))
        e.emit("moments", copies, input=e.dense(self.inputs[0]).as_row(), means=means, squares=squares)
        mean, unbiased = (e.new_statistic(self.layer, key) for key in ("running_mean", "running_var"))
        variance = e.new_vector(self.layer, "variance")
        results = {"mean": mean, "variance": variance, "unbiased": unbiased}
        e.emit("statistics", 1, means=means, squares=squares, copies=copies, pixels=pixels, **results)
        return fold(e, self.layer, centered=True, mean=mean, variance=variance), variance

    def backward(self, e: Emitter, gradient: View) -> None:
        source, copies = e.source(self), e.shards_for(self.size)
        sums, products = (e.zeroed(e.new_vector(self.layer, name, copies)) for name in ("sums", "products"))
        row = source._replace(map=source.map.as_row())
        totals = {"sums": sums, "products": products}
        e.emit(
            "channel_sums", copies, gradient=gradient.as_row(), input=row, gated=1, copies=copies, **totals
        )
        terms = {name: e.new_vector(self.layer, name) for name in ("slope", "offset")}
        e.emit(
            "batch_norm_backward",
            1,
            copies=copies,
            pixels=self.shape[0] * self.shape[1],
            scale=source.scale,
            variance=e.once(self, lambda: self._measure(e))[1],
            eps=self.layer._arguments()["eps"],
            weight_gradient=e.weight_gradient(self.layer, "weight", 1),
            bias_gradient=e.weight_gradient(self.layer, "bias", 1),
            **totals,
            **terms,
        )
        self._pass_back(e, gradient, source, **terms)
