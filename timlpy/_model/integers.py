"""What an int8 layer needs of its numbers, and its way back to float."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from timlpy._layers.integers import public_keys, real_values
from timlpy._numbers.formats import SOFTMAX
from timlpy.layers import Layer


def keeps_scale(layer: Layer) -> bool:
    """Whether its int8 inputs must have its output's quantization."""
    return layer._traits.keeps_scale or bool(layer._quantized and layer._quantized.folded)


def check_numbers(layer: Layer) -> None:
    """Refuses a live int8 layer whose numbers, which may be a file's, its kernel cannot take."""
    numbers, settings = layer._quantized, layer._settings
    assert numbers is not None
    integers = numbers.inputs[:1] if layer._kind == "lstm" else numbers.inputs
    needed = {"cell"} if layer._kind == "lstm" else set()
    if layer._kind == "lstm":
        needed |= {"hidden"} if settings.projection else set()
        needed |= {"candidate"} if settings.activation.startswith("relu") else set()
    if not layer._traits.int8:
        fault = "it has no integer kernel"
    elif (
        len(numbers.inputs) != max(len(layer.inputs), 1)
        or None in integers
        or any(numbers.inputs[len(integers) :])
    ):
        fault = f"it has the quantization of {len(numbers.inputs)} inputs"
    elif keeps_scale(layer) and set(numbers.inputs) != {numbers.output}:
        fault = "its inputs and its output must have one quantization"
    elif numbers.folded and not layer._traits.is_affine:
        fault = "only a Scale or a BatchNorm can be folded"
    elif layer._kind == "softmax" and numbers.output != SOFTMAX:
        fault = "its output must have the scale 1/256 and the zero point -128"
    elif missing := needed - numbers.inner.keys():
        fault = f"it lacks the quantization of its {min(missing)}"
    elif layer._kind == "lstm" and math.log2(numbers.inner["cell"].scale) not in range(-27, 2):
        fault = "its cell's scale must be a power of two from 2**-27 to 2"
    elif "addend" in numbers.inner and "bias" not in layer._weight_specs():
        fault = "it has an addend's quantization, but no bias"
    else:
        return
    raise ValueError(f"{layer.name}: this cannot be an int8 layer, as {fault}")


def dequantized(layers: Sequence[Layer]) -> list[Layer]:
    """Live layers as float ones, with their weights' real values. A folded one is frozen, as the identity."""
    floats = []
    for layer in layers:
        if layer._widened and not layer.trainable:  # `quantize` froze it
            layer = copy.copy(layer)
            layer.trainable = True
        if not layer._quantized:
            floats.append(layer)
            continue
        twin = layer._detached_copy()
        twin._quantize(None)
        twin.trainable = not layer._quantized.folded and layer._kind != "batch_norm"
        for key in public_keys(layer):
            twin._assign(key, real_values(layer, key))
        if layer._kind == "batch_norm":
            twin._assign("running_var", np.full(layer.channel, 1 - layer._settings.eps))
        floats.append(twin)
    return floats
