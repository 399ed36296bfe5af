"""Integer Pooling and Norm."""

from __future__ import annotations

import math

from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.integer_pointwise import limits, quantization_of
from timlpy._compiler.lower.nodes.product import window_of
from timlpy._compiler.lower.nodes.windows import Lrn
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source
from timlpy._model.integers import keeps_scale
from timlpy._numbers import lookups
from timlpy._numbers.fixed_point import Scalers, multipliers, scalers_table
from timlpy._numbers.formats import Quantization
from timlpy.layers import Norm, Pooling

_MOST_TAPS = 1 << 23  # whose sum fits 32 bits


class IntegerPool(Node):
    takes_clamp = True

    def __init__(self, layer: Pooling, source: Node) -> None:
        super().__init__(layer, [source])
        self._window, settings = window_of(layer), layer._settings
        self.reach = Reach.of(self._window)
        self._settings: dict[str, int] = {
            "mean": settings.method == "mean",
            "count_padding": settings.count_padding,
        }
        if self._settings["mean"] and self._window.taps > _MOST_TAPS:
            raise ValueError(
                f"{layer.name}: an integer mean takes up to {_MOST_TAPS:,} values, not {self._window.taps:,}"
            )
        sum_bits = self._window.taps.bit_length() + self.integers.bits
        dropped = sum_bits - 31 if self._settings["mean"] and sum_bits > 32 else 0
        self._settings["dropped_bits"] = dropped
        if not keeps_scale(layer):
            scale, zero_point = quantization_of(source)
            summed = Quantization(scale * 2**dropped, zero_point)
            self.tables = (scalers_table(1, _of_mean, summed, quantization_of(self), self._window.taps),)

    def forward(self, e: Emitter) -> Source:
        x = e.source(self.inputs[0]).map
        y = e.output_map(self)
        ending = limits(self)
        e.emit_shared(
            "integer_pool",
            self.size * (self._window.taps + 1),
            input=x,
            output=y,
            window=self._window,
            input_zero=quantization_of(self.inputs[0]).zero_point,
            scalers=e.table(self.tables[0]) if self.tables else None,
            **(ending if self.tables else ending | {"output_zero": 0}),
            **self._settings,
        )
        return Source(y)


def _of_mean(source: Quantization, output: Quantization, count: int) -> Scalers:
    """The division goes into the multiplier, as in TFLite Micro's MEAN."""
    multiplier, shift = map(int, multipliers(source.scale / output.scale))
    bits = min(count.bit_length() - 1, 31 + shift)
    return -source.zero_point * count, 0, (multiplier << bits) // count, shift - bits


@lowers(Pooling, integer=True)
def _pooling(context: Context[Pooling]) -> Node:
    return IntegerPool(context.layer, context.source)


class IntegerLrn(Lrn):
    def __init__(self, layer: Norm, source: Node) -> None:
        super().__init__(layer, source)
        self._terms = math.prod(2 * radius + 1 for radius in self._radii.values())
        before, after = quantization_of(source), quantization_of(self)
        self.tables = (lookups.norm_table(before, after, self.integers, self._terms, **self._curve),)

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.output_map(self)
        zeros = {
            "input_zero": quantization_of(self.inputs[0]).zero_point,
            "output_zero": quantization_of(self).zero_point,
        }
        work = 4 * self.size * (self._terms + 4)
        e.emit_shared(
            "integer_lrn", work, input=x, output=y, table=e.table(self.tables[0]), **self._radii, **zeros
        )
        return Source(y)


@lowers(Norm, integer=True)
def _norm(context: Context[Norm]) -> Node:
    return IntegerLrn(context.layer, context.source)
