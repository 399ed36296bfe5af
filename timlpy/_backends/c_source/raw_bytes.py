"""Refuses `input_dtype="uint8"` for an input whose integers' range shows that it expects other numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from timlpy._numbers.formats import INT16, Format, Quantization, real_range
from timlpy.layers import Input, Layer

_FEW_BYTE_VALUES = 8
_MOST_BELOW_ZERO = 0.2  # of the range; more means that the samples were centred


def check_takes_bytes(layer: Input, layers: Sequence[Layer]) -> None:
    settings = layer._arguments()
    mean, scale = 0 if settings["mean"] is None else settings["mean"], settings["scale"]
    if layer._quantized:
        assert layer._quantized.inputs[0]
        elements = {layer._quantized.element}
        low, high = real_range(layer._quantized.inputs[0], layer._quantized.element)
        if high >= _FEW_BYTE_VALUES and (INT16 in elements or -low <= _MOST_BELOW_ZERO * (high - low)):
            return
    else:
        conversions = list(_conversions(layer.name, layers))
        elements = {element for _, element in conversions}
        ends = [end for each in conversions for end in real_range(*each)]
        if not ends or not np.all(scale):
            return
        raw = np.array([end / np.asarray(scale) + mean for end in ends])
        low, high = raw.min(), raw.max()
        if high >= _FEW_BYTE_VALUES:
            return
    factor = 255 / (high - low)
    if INT16 in elements:  # whose range is wider than its samples', and says nothing of their sign
        advice = "the mean and the scale that turn bytes into its samples"
    elif np.ndim(mean) or np.ndim(scale) or mean or scale != 1:
        advice = f"its scale over {factor:.5g}, and the mean (its mean + {0 - low:.5g}) * {factor:.5g}"
    else:
        advice = f"scale=1/{factor:.5g}" + (f" and mean={-low * factor:.5g}" if low else "")
    raise ValueError(
        f"{layer.name}: this input expects values from {low:.3g} to {high:.3g}, but input_dtype='uint8' "
        f"would give it bytes from 0 to 255. To spread the bytes over that range, give the Input {advice} "
        "(--scale and --mean on the command line)"
    )


def _conversions(name: str, layers: Sequence[Layer]) -> Iterator[tuple[Quantization, Format]]:
    """How the integer layers that read this float map convert it."""
    for reader in layers:
        if name not in reader.inputs:
            continue
        if reader._quantized:
            pairs = zip(reader.inputs, reader._quantized.inputs, strict=True)
            yield from (
                (numbers, reader._quantized.element)
                for source, numbers in pairs
                if source == name and numbers
            )
        elif reader._traits.keeps_scale and len(reader.inputs) == 1:
            yield from _conversions(reader.name, layers)
