"""What a Nonlinear or a Clip does to each value: as a clamp, or as a table of integers."""

from __future__ import annotations

from timlpy._layers.integers import slope_integers
from timlpy._numbers.formats import INT8
from timlpy._numbers.lookups import TABLE_BYTES, function_values
from timlpy._numbers.tables import Table
from timlpy.layers import Layer, Nonlinear


def function_table(layer: Layer) -> Table:
    """For an int8 layer. A PReLU has a table for each channel."""
    tables = layer.channel if layer._parameters else 1
    return Table(tables * TABLE_BYTES, _function_bytes, (layer,), INT8)


def _function_bytes(layer: Layer) -> bytes:
    assert layer._quantized is not None and layer._quantized.inputs[0] is not None
    function, alpha = layer._settings if isinstance(layer, Nonlinear) else ("clip", None)
    values = function_values(
        function,
        layer._quantized.inputs[0],
        layer._quantized.output,
        alpha=alpha,
        clamp=layer._traits.clamp,
        slopes=slope_integers(layer, layer._parameters["weight"].read()) if layer._parameters else None,
    )
    return INT8.saturate(values).tobytes()
