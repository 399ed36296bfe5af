"""Integer LayerNorm and GroupNorm. csrc/kernels/integer/normalize.h has the arithmetic."""

from __future__ import annotations

from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._compiler.lower.nodes.integer_pointwise import limits, per_channel_scalers, quantization_of
from timlpy._compiler.lower.nodes.normalize import shared_groups
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source
from timlpy._numbers.fixed_point import scalers_table
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import round_up
from timlpy.layers import GroupNorm, Layer, LayerNorm

_FINE_BITS = 23  # of a value with its fraction


class IntegerNormalize(Node):
    takes_clamp = works_in_place = True

    def __init__(self, layer: Layer, source: Node) -> None:
        super().__init__(layer, [source])
        self.reach = POINTWISE if isinstance(layer, LayerNorm) else None
        self.tables = (scalers_table(layer.channel, per_channel_scalers, layer),)
        unit = quantization_of(source).scale / 2 ** (_FINE_BITS - self.integers.bits)
        eps = round(min(max(layer._settings.eps / unit**2, 1), 2**60))
        shift = max(eps.bit_length() - 30, 0)
        self._eps = {"eps": eps >> shift, "eps_shift": shift}

    def forward(self, e: Emitter) -> Source:
        x, shards = e.values(self.inputs[0]), e.shards_for(4 * self.size)
        arguments = {"scalers": e.table(self.tables[0]), **self._eps, **limits(self)}
        if isinstance(self.layer, LayerNorm):
            y = e.output_map(self)
            e.emit("integer_layer_norm", shards, (y, x), input=x, output=y, **arguments)
            return Source(y)
        y = e.new_map(self)
        shards, blocks = shared_groups(e, self.layer, shards)
        block = blocks["block_channels"]
        arguments |= blocks | {"sums": e.scratch("sums", 4 * block + 3 * round_up(block, PANEL), shards)}
        e.emit("integer_group_norm", shards, (y, x), input=x.as_row(), output=y.as_row(), **arguments)
        return Source(y)


@lowers(LayerNorm, GroupNorm, integer=True)
def _normalize(context: Context[Layer]) -> Node:
    return IntegerNormalize(context.layer, context.source)
