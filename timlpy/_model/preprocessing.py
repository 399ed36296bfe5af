"""An Input's padding, crop, mean and scale as layers of their own, for samples that other layers give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import Quantized, per_channel_integers, preprocessing_of
from timlpy._model.rewriting import NewLayers, moving_input, moving_output
from timlpy.layers import Input, Pad, Reshape, Scale, Slice

Weights = Mapping[str, NDArray[Any]]


def add_preprocessing(new: NewLayers, layer: Input, name: str, source: str) -> str:
    """Adds what a live Input does to the raw sample `source`. The new layers' names start with `name`."""
    raw, shape, padding = moving_input(layer), layer._shape, layer.input_params.padding
    if any(padding):
        source = new.add(f"{name}.padding", Pad(padding), source, raw)
    for axis, kept in _cropped(layer).items():
        source = new.add(f"{name}.crop", Slice(kept.start, kept.stop, axis=axis + 1), source, raw)
    weights = _integer_weights(layer) if layer._quantized else _float_weights(layer)
    if weights is None:
        return source
    if np.ndim(layer._settings.mean) < 2:
        return add_scale(new, name, source, shape, weights, layer._quantized)
    source = new.add(f"{name}.flat", Reshape(-1), source, raw)
    source = add_scale(new, name, source, (len(weights["weight"]),), weights, layer._quantized)
    return new.add(f"{name}.whole", Reshape(shape), source, moving_output(layer))


def add_scale(
    new: NewLayers,
    name: str,
    source: str,
    shape: tuple[int, ...],
    weights: Weights,
    numbers: Quantized | None,
) -> str:
    """Adds a frozen Scale. Where all of a vector's values have the same weights, it keeps them once."""
    is_one_channel = len(shape) == 1 and all((each == each[0]).all() for each in weights.values())
    if is_one_channel:
        before = numbers and numbers.inputs[0] and numbers._replace(output=numbers.inputs[0])
        source = new.add(f"{name}.steps", Reshape((-1, 1)), source, before)
    source = new.add(f"{name}.scale", scale := Scale(), source, numbers)
    scale.trainable = False
    for key, values in weights.items():
        scale._assign(key, values[:1] if is_one_channel else values)
    return new.add(f"{name}.flat", Reshape(-1), source, moving_output(scale)) if is_one_channel else source


def _cropped(layer: Input) -> dict[int, slice]:
    """The middle of each axis of the padded image that is longer than the crop."""
    if layer._settings.crop is None:
        return {}
    top, left, bottom, right = layer.input_params.padding
    padded = {1: top + layer._raw_shape[1] + bottom, 2: left + layer._raw_shape[2] + right}
    return {
        axis: slice((size - layer._shape[axis]) // 2, (size + layer._shape[axis]) // 2)
        for axis, size in padded.items()
        if size > layer._shape[axis]
    }


def _float_weights(layer: Input) -> Weights | None:
    settings = layer._settings
    mean = np.asarray(0 if settings.mean is None else settings.mean, np.float64)
    factors = np.broadcast_to(settings.scale, layer.channel)
    if not mean.any() and (factors == 1).all():
        return None
    if mean.ndim == 3:
        top, left, bottom, right = layer.input_params.padding
        kept = _cropped(layer)
        mean = np.pad(mean, ((0, 0), (top, bottom), (left, right)))
        mean = mean[:, kept.get(1, slice(None)), kept.get(2, slice(None))]
        factors = factors[:, None, None]
    factors, shifts = np.broadcast_arrays(factors, -mean * factors)
    return {"weight": factors.flatten(), "bias": shifts.flatten()}


def _integer_weights(layer: Input) -> Weights | None:
    raw = layer.raw_quantization
    assert raw is not None
    if stored := preprocessing_of(layer):
        if np.ndim(layer._settings.mean) < 3:
            return stored
        return {key: each.reshape(-1, layer.channel).T.ravel() for key, each in stored.items()}  # in C order
    if raw == layer.quantization:
        return None
    # The integers stay, and stand for the scaled values.
    return per_channel_integers(np.full(layer.channel, layer._settings.scale), 0, raw)
