"""The raw values that an input expects, by its integers' range, and the refusal of a sensor's others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from timlpy._layers.integers import element_read_by
from timlpy._numbers.formats import FLOAT32, INT16, UINT8, Format, Quantization, real_range
from timlpy.layers import Input, Layer

_FEW_VALUES = 8
_MOST_BELOW_ZERO = 0.2  # of the range; more means that the samples were centred


def expected_range(layer: Input, layers: Sequence[Layer]) -> tuple[float, float] | None:
    """The least and the largest raw value that has an integer; None if the sample stays float."""
    if layer._quantized:
        assert layer._quantized.inputs[0]
        return real_range(layer._quantized.inputs[0], layer._quantized.element)
    mean, scale = _preprocessing(layer)
    ends = [end for each in _conversions(layer.name, layers) for end in real_range(*each)]
    if not ends or not np.all(scale):
        return None
    raw = np.array([end / np.asarray(scale) + mean for end in ends])
    return float(raw.min()), float(raw.max())


def check_takes(element: Format, layer: Input, layers: Sequence[Layer], option: str) -> None:
    """`option` is what asked for raw values of that format."""
    if element == FLOAT32 or not (ends := expected_range(layer, layers)):
        return
    (low, high), (mean, scale) = ends, _preprocessing(layer)
    conversions = _conversions(layer.name, layers)
    elements = {layer._quantized.element} if layer._quantized else {each for _, each in conversions}
    if element == UINT8:
        is_centred = layer._quantized and INT16 not in elements and -low > _MOST_BELOW_ZERO * (high - low)
        if high >= _FEW_VALUES and not is_centred:
            return
    elif max(-low, high) >= _FEW_VALUES:
        return
    factor, noun = element.steps / (high - low), "bytes" if element == UINT8 else "counts"
    if INT16 in elements or element == INT16:  # neither range says how much of it the samples fill
        advice = f"the mean and the scale that turn {noun} into its samples"
    elif np.ndim(mean) or np.ndim(scale) or mean or scale != 1:
        advice = f"its scale over {factor:.5g}, and the mean (its mean + {0 - low:.5g}) * {factor:.5g}"
    else:
        advice = f"scale=1/{factor:.5g}" + (f" and mean={-low * factor:.5g}" if low else "")
    raise ValueError(
        f"{layer.name}: this input expects values from {low:.3g} to {high:.3g}, but {option} would give it "
        f"{noun} from {element.low} to {element.high}. To spread the {noun} over that range, give the Input "
        f"{advice} (--scale and --mean on the command line)"
    )


def _preprocessing(layer: Input) -> tuple[Any, Any]:
    settings = layer._settings
    return 0 if settings.mean is None else settings.mean, settings.scale


def _conversions(name: str, layers: Sequence[Layer]) -> Iterator[tuple[Quantization, Format]]:
    """How the integer layers that read this float map convert it."""
    for reader in layers:
        if name not in reader.inputs:
            continue
        if reader._quantized:
            pairs = zip(reader.inputs, reader._quantized.inputs, strict=True)
            yield from (
                (numbers, element_read_by(reader)) for source, numbers in pairs if source == name and numbers
            )
        elif reader._traits.keeps_scale and len(reader.inputs) == 1:
            yield from _conversions(reader.name, layers)
