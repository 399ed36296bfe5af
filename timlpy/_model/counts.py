"""How much arithmetic a layer does."""

from __future__ import annotations

import math

from timlpy.layers import Layer


def multiply_adds(layer: Layer) -> int:
    """By its matrices or filters, for one sample. The direct algorithms also multiply the padding."""
    if not layer._traits.mixes_channels:
        return 0
    weights = sum(parameter.count for parameter in layer._parameters.values() if len(parameter.shape) > 1)
    if layer._traits.is_recurrent or layer._kind == "conv_transpose":
        return weights * (math.prod(layer._input_shape) // layer._input_channels)
    return weights * layer.row * layer.col
