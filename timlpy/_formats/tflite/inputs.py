"""A model's inputs: those that become Input layers, and those that the caller fixes."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.ends import input_view, sample_sizes
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.file.model import Tensor
from timlpy._layers.integers import Quantized


def enter(name: str, tensor: Tensor, batch: int, sample: Shape | None, notices: list[str]) -> TensorView:
    """The view of a new Input step."""
    if not (tensor.is_float or "INT" in tensor.type):
        raise Unsupported(f"type {tensor.type}; expected floats or integers")
    shape = tensor.shape or (1, *(sample or ()))
    axis = shape.index(batch) if batch in shape[: min(len(shape) - 1, 1 + (len(shape) == 3))] else None
    own = tuple(size for place, size in enumerate(shape) if place != axis) or (1,)
    is_open = [each for place, each in enumerate(tensor.is_open) if place != axis]
    # An open size is stored as 1, unless someone has resized the file.
    shown = tuple(
        "?" if not size or (size == 1 and is_open[place : place + 1] == [True]) else size
        for place, size in enumerate(own)
    )
    x = input_view(name, sample_sizes(own, shown, sample, is_open="?" in shown), axis, batch, notices)
    if numbers := tensor.quantization:
        x.step.quantized = Quantized(numbers, (numbers,))
    return x


def as_stored(allowance: Allowance, tensor: Tensor, given: Array) -> Array:
    """The caller's real values, as the input would store them."""
    if given.size != 1 and given.shape != tensor.shape:
        raise Unsupported(
            f"constants gives it the shape {given.shape}; expected {tensor.shape}, or one number"
        )
    allowance.spend(tensor.shape)
    if tensor.quantization:
        given = tensor.stored(given)
    elif not tensor.is_float and (given != np.floor(given)).any():
        raise Unsupported(f"constants gives it fractions; expected {tensor.type}")
    else:
        given = given.astype(np.float32 if tensor.is_float else np.int64)
    return np.broadcast_to(given.reshape(()) if given.size == 1 else given, tensor.shape)
