"""LayerNorm and GroupNorm, whose statistics are each sample's own."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.per_channel import Affine
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source, View
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import ceil_div, round_up
from timlpy.layers import GroupNorm, Layer, LayerNorm


class Normalize(Node):
    """With `weighted`, it also applies the weight and bias; backward needs the map from before them."""

    def __init__(self, layer: Layer, source: Node, *, weighted: bool) -> None:
        super().__init__(layer, [source])
        self._weighted = weighted
        self._groups = layer._settings.groups if isinstance(layer, GroupNorm) else None
        self._scales = (1, 1, self.shape[2]) if self._groups else (1, self.shape[0] * self.shape[1], 1)
        self.extra_saved_bytes = 4 * self._scales[1] * self._scales[2] * self.needs_gradient

    def saved_maps(self) -> list[Node]:
        return [self]

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.new_map(self)
        scales = e.saved_for_backward[self] = (
            View.per_sample(f"{self.name} scales", self._scales) if self.extra_saved_bytes else None
        )
        weights = {key: e.parameter(self.layer, key) for key in ("weight", "bias") if self._weighted}
        eps = self.layer._settings.eps
        self._emit(e, "", (y, x), input=x.as_row(), output=y.as_row(), scales=scales, eps=eps, **weights)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        y, output = e.dense(self), e.new_gradient(self.inputs[0])
        maps = {"input": y.as_row(), "gradient": gradient.as_row(), "output": output.as_row()}
        self._emit(e, "_backward", (output, gradient, y), scales=e.saved_by(self), **maps)
        e.add_gradient(self.inputs[0], output)

    def _emit(self, e: Emitter, direction: str, in_place: tuple[View, ...], **arguments: Any) -> None:
        shards = e.shards_for(3 * self.size)
        if self._groups:
            shards, blocks = shared_groups(e, self.layer, shards)
            sums = e.scratch("sums", (2 if direction else 3) * blocks["block_channels"], shards)
            arguments.update(blocks, sums=sums)
        e.emit(self.layer._kind + direction, shards, in_place, **arguments)


def shared_groups(e: Emitter, layer: Layer, most_shards: int) -> tuple[int, dict[str, int]]:
    """A GroupNorm's shards, and the blocks that they take: whole groups that fill a cache line of a pixel."""
    group = layer.channel // layer._settings.groups
    block = min(round_up(PANEL, group), layer.channel)
    shards = min(most_shards, e.samples * ceil_div(layer.channel, block))
    return shards, {"group_channels": group, "block_channels": block}


@lowers(LayerNorm, GroupNorm)
def _normalize(context: Context[Layer]) -> Node:
    if not context.learns and not context.source.needs_gradient:
        return Normalize(context.layer, context.source, weighted=True)
    return Affine(
        context.layer,
        context.append(Normalize(context.layer, context.source, weighted=False)),
        context.learns,
    )
