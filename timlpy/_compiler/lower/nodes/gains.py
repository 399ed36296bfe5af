"""Changes the gains of a map where an equalised layer meets one that was not quantised together with it."""

from __future__ import annotations

from timlpy._compiler.emit.elementwise import spread
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._ir import UNCLAMPED, Source
from timlpy._layers.integers import gains_of
from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.gains import ratios
from timlpy._numbers.tables import Table
from timlpy._support.blocks import ALIGNMENT
from timlpy._support.sizes import round_up
from timlpy.layers import Layer


class Regain(Node):
    """`source` has the map of `layer` as floats."""

    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node, wanted: bytes) -> None:
        super().__init__(layer, [source], shape=source.shape)
        self.quantization = None
        nbytes = round_up(FLOAT32.nbytes(layer.channel), ALIGNMENT)
        self.tables = (Table(nbytes, _ratios, (gains_of(layer), wanted), FLOAT32),)

    def forward(self, e: Emitter) -> Source:
        factors = e.table(self.tables[0], "gains")._replace(channels=self.shape[2], sample_stride=0)
        x, y = e.values(self.inputs[0]), e.output_map(self)
        operands = {"input": Source(x), "other": Source(spread(factors, self.shape))}
        low, high = UNCLAMPED
        e.emit_shared(
            "combine", self.size, (y, x), output=y, operation="multiply", low=low, high=high, **operands
        )
        return Source(y)


def _ratios(present: bytes, wanted: bytes) -> bytes:
    return ratios(present, wanted).tobytes()
