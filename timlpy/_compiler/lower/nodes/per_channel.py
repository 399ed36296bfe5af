"""BatchNorm and Scale. In training they write no map: their readers apply them on the way in."""

from __future__ import annotations

from timlpy._compiler.emit import fusing
from timlpy._compiler.emit.elementwise import combine
from timlpy._compiler.emit.folding import Folded, fold
from timlpy._compiler.emit.learning import channel_sums
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._compiler.lower.nodes.product import Product
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source, Totals, View
from timlpy.layers import BatchNorm, Layer, Scale


class Affine(Node):
    """A Scale, or a BatchNorm that uses its running statistics."""

    takes_clamp = True
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        if self.needs_gradient and not (isinstance(source, Affine) and source.needs_gradient):
            self.base = source.base

    def saved_maps(self) -> list[Node]:
        return [self] if self.learns or self.clamped else []

    def forward(self, e: Emitter) -> Source:
        folded = e.once(self, lambda: fold(e, self.layer, centered=True))
        source = Source(e.values(self.inputs[0]), *folded, *self.clamp)
        return source if self.needs_gradient else Source(combine(e, source, None, e.output_map(self)))

    def backward(self, e: Emitter, gradient: View) -> None:
        if self.saved_maps():
            source = e.source(self)
        else:  # only the scale matters, so any map will do
            source = Source(gradient, *e.once(self, lambda: fold(e, self.layer, centered=True)))
        if self.learns:
            bias = "bias" if "bias" in self.layer._parameters else None
            e.learning.sum_channels(
                e, self.layer, gradient, sums=bias, products="weight", source=source, gated=True
            )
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

    layer: BatchNorm
    couples_samples = True

    def forward(self, e: Emitter) -> Source:
        folded, _ = self._measured(e)
        return Source(e.values(self.inputs[0]), *folded, *self.clamp)

    def _measured(self, e: Emitter) -> tuple[Folded, View]:
        return e.once(self, lambda: self._measure(e), hoists=False)

    def _measure(self, e: Emitter) -> tuple[Folded, View]:
        pixels, x = self.shape[0] * self.shape[1], e.values(self.inputs[0])
        writer = fusing.totalling(e, x)
        copies = writer.shards if writer else e.shards_for(self.size)
        parts = {name: e.new_vector(self.layer, name, copies) for name in ("means", "squares")}
        if writer:
            parts["counts"] = e.new_vector(self.layer, "counts", copies)
            writer.arguments["totals"] = Totals(parts["counts"], parts["means"], parts["squares"])
        else:
            e.emit("moments", copies, input=x.as_row(), **parts)
        mean, unbiased = (e.learning.statistic(e, self.layer, key) for key in ("running_mean", "running_var"))
        variance = e.new_vector(self.layer, "variance")
        results = {"mean": mean, "variance": variance, "unbiased": unbiased}
        e.emit("statistics", 1, copies=copies, pixels=pixels, **parts, **results)
        e.learning.keep_statistic(e, self.layer, "running_mean", mean)
        e.learning.keep_statistic(e, self.layer, "running_var", unbiased)
        return fold(e, self.layer, centered=True, mean=mean, variance=variance), variance

    def backward(self, e: Emitter, gradient: View) -> None:
        def zeroed(copies: int) -> dict[str, View]:
            return {name: e.zeroed(e.new_vector(self.layer, name, copies)) for name in ("sums", "products")}

        source = e.source(self)
        totals, copies = channel_sums(e, gradient, zeroed, source, gated=True)
        terms = {name: e.new_vector(self.layer, name) for name in ("slope", "offset")}
        e.emit(
            "batch_norm_backward",
            1,
            copies=copies,
            pixels=self.shape[0] * self.shape[1],
            scale=source.scale,
            variance=self._measured(e)[1],
            eps=self.layer._settings.eps,
            weight_gradient=e.learning.gradient(e, self.layer, "weight"),
            bias_gradient=e.learning.gradient(e, self.layer, "bias"),
            **totals,
            **terms,
        )
        self._pass_back(e, gradient, source, **terms)


@lowers(BatchNorm, Scale)
def _affine(context: Context[Layer]) -> Node:
    layer, source = context.layer, context.source
    if context.learns and layer._kind == "batch_norm":
        return BatchStatistics(layer, source, context.learns)
    is_constant = not context.learns and not source.needs_gradient
    if is_constant and isinstance(source, Product) and source.is_open and context.unshared[0]:
        source.affines.append(layer)
        return source
    return Affine(layer, source, context.learns)
