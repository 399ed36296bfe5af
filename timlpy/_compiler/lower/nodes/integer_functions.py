"""Integer activations and softmaxes, and the conversions between formats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from timlpy._compiler.emit.elementwise import flattened
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._compiler.lower.nodes.integer_pointwise import limits, quantization_of
from timlpy._compiler.lower.nodes.pointwise import clamped
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source
from timlpy._layers.integers import element_read_by, slope_integers
from timlpy._numbers import curves, lookups
from timlpy._numbers.fixed_point import factors_table
from timlpy._numbers.formats import FRACTION, INT8, INT16, INT32, Quantization
from timlpy._numbers.packing import PANEL
from timlpy._numbers.tables import Table
from timlpy.layers import Clip, Layer, Nonlinear, Softmax


class Convert(Node):
    """From floats to integers, or back."""

    reach = POINTWISE

    def forward(self, e: Emitter) -> Source:
        maps = flattened(input=e.values(self.inputs[0]), output=(output := e.output_map(self)))
        e.copy(2 * self.size, input=maps["input"], output=maps["output"])
        return Source(output)


class Mapped(Node):
    """One op from a map to one of the same shape. Those of its `arguments` that are tables become views.

    It is `by_channel` unless it treats all values alike, and takes as long as moving each `work` times.
    """

    reach, works_in_place = POINTWISE, True

    def __init__(
        self, layer: Layer, source: Node, kind: str, work: int, by_channel: bool, /, **arguments: Any
    ) -> None:
        super().__init__(layer, [source], shape=source.shape)
        self._kind, self._work, self._by_channel, self.arguments = kind, work, by_channel, arguments
        self.tables = tuple(each for each in arguments.values() if isinstance(each, Table))

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.output_map(self)
        maps = {"input": x, "output": y} if self._by_channel else flattened(input=x, output=y)
        given = {
            key: e.table(each) if isinstance(each, Table) else each for key, each in self.arguments.items()
        }
        in_place = (y, x) if x.element.bits == y.element.bits else ()
        e.emit_shared(self._kind, self._work * self.size, in_place, **maps, **given)
        return Source(y)


def looked_up(layer: Layer, source: Node, table: Table) -> Node:
    """The table has an entry for each int8, or a run of those for each channel."""
    by_channel = table.element.count_in(table.nbytes) > lookups.TABLE_BYTES
    return Mapped(layer, source, "lookup", 3, by_channel, table=table, by_channel=by_channel)


def _rescaled(
    layer: Layer, source: Node, output: Quantization, bend: lookups.Bend, clamp: Any = None
) -> Node:
    arguments: dict[str, Any] = {"scalers": factors_table(bend.above, bend.below)}
    by_channel = np.ndim(bend.slope) > 0
    if by_channel:
        slopes = bend.slope.astype(np.int32).tobytes()
        arguments |= {"bends": True, "slopes": Table(len(slopes) + INT32.nbytes(PANEL), bytes, (slopes,))}
    elif (bend.below, bend.slope) != (bend.above, 1):
        arguments |= {"bends": True, "negates": bend.below < 0, "slope": bend.slope}
    zero = quantization_of(source).zero_point
    node = Mapped(layer, source, "integer_rescale", 3, by_channel, input_zero=zero, **arguments)
    node.quantization, node.integers = output, element_read_by(layer)
    node.arguments |= limits(node, clamp)
    return node


def converted(reader: Layer, source: Node, quantization: Quantization | None) -> Node:
    """A node with the values of `source`, in another quantization and the reader's format, or as floats."""
    if source.needs_gradient:
        raise ValueError(
            f"{reader.name}: no gradient passes an int8 layer; freeze {source.name} and the layers before it"
        )
    node: Node = Convert(reader, [source], shape=source.shape)
    if reader._quantized:
        node.integers = element_read_by(reader)
    if source.quantization and quantization:
        factor = source.quantization.scale / quantization.scale
        if source.integers == node.integers == INT8:
            node = looked_up(reader, source, lookups.requantizing(source.quantization, quantization))
        else:
            node = _rescaled(reader, source, quantization, lookups.Bend(factor, factor))
    node.quantization = quantization
    return node


@lowers(Nonlinear, Clip, integer=True)
def _function(context: Context[Layer]) -> Node:
    layer, source = context.layer, context.source
    if fused := clamped(context) if source.quantization == layer.quantization else None:
        return fused
    if source.integers == INT16:
        return _of_int16(layer, source)
    tables = layer.channel if layer._parameters else 1  # a PReLU has one for each channel
    return looked_up(layer, source, Table(tables * lookups.TABLE_BYTES, _function_bytes, (layer,), INT8))


def _settings_of(layer: Layer) -> dict[str, Any]:
    """A function's, as `lookups` takes them."""
    assert layer._quantized is not None
    function, alpha = layer._settings if isinstance(layer, Nonlinear) else ("clip", None)
    return {
        "function": function,
        "source": layer._quantized.inputs[0],
        "target": layer._quantized.output,
        "alpha": alpha,
        "clamp": layer._traits.clamp,
        "slopes": slope_integers(layer, layer._parameters["weight"].read()) if layer._parameters else None,
    }


def _function_bytes(layer: Layer) -> bytes:
    return INT8.saturate(lookups.function_values(**_settings_of(layer))).tobytes()


def _of_int16(layer: Layer, source: Node) -> Node:
    settings = _settings_of(layer)
    function, before, after = settings["function"], settings["source"], settings["target"]
    if bend := lookups.bend_of(**settings):
        return _rescaled(layer, source, after, bend, settings["clamp"])
    is_squash = function in ("sigmoid", "tanh") and after == FRACTION
    if is_squash and (factor := curves.squash_factor(function, before.scale)):
        arguments = {"function": function, "multiplier": factor[0], "shift": factor[1]}
        return Mapped(layer, source, "integer_squash", 6, False, table=lookups.sigmoid_table(), **arguments)
    segments, points = curves.function_tables(function, settings["alpha"], before, after)
    return Mapped(layer, source, "interpolate", 6, False, table=segments, points=points)


@lowers(Softmax, integer=True)
def _softmax(context: Context[Softmax]) -> Node:
    layer, source = context.layer, context.source
    logits = quantization_of(source)
    if layer._settings.log:
        return _log_softmax(layer, source)
    if source.integers == INT8:
        return Mapped(layer, source, "integer_softmax", 8, True, table=lookups.softmax_table(logits))
    factor = factors_table(logits.scale / (10 / INT16.steps))
    return Mapped(layer, source, "int16_softmax", 8, True, table=curves.softmax_curves(), scalers=factor)


def _log_softmax(layer: Softmax, source: Node) -> Node:
    """A logarithm has 26 fraction bits; or with 16-bit values fewer, so that any distance fits."""
    assert layer.quantization
    logits, (scale, zero_point), dropped = quantization_of(source), layer.quantization, 0
    if source.integers == INT8:
        table, (factor, farthest) = lookups.softmax_table(logits), lookups.distance_factor(logits.scale)
    else:
        dropped = min(max(math.frexp(logits.scale)[1] + 12, 0), 31)
        table, factor = curves.exponentials_table(logits), logits.scale * 2.0 ** (26 - dropped)
        farthest = int(2**30 / factor)
    arguments = {"farthest": min(farthest, INT16.steps), "dropped_bits": dropped, "output_zero": zero_point}
    scalers = factors_table(factor, 2.0 ** (dropped - 26) / scale)
    return Mapped(layer, source, "integer_log_softmax", 8, True, table=table, scalers=scalers, **arguments)
