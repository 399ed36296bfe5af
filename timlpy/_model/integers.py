"""What an integer layer needs of its numbers, and its way back to float."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from timlpy._layers.integers import public_keys, real_values
from timlpy._numbers.formats import INT8, INT16, Format, Quantization, fixed_output
from timlpy._numbers.micro_frontend import COUNTS, FEATURES
from timlpy.layers import Layer


def keeps_scale(layer: Layer) -> bool:
    """Whether its integer inputs must have its output's quantization."""
    return layer._traits.keeps_scale or bool(layer._quantized and layer._quantized.folded)


def required_output(layer: Layer, element: Format) -> Quantization | None:
    """The quantization in which TFLite's kernel for a Softmax, a sigmoid or the like leaves its results."""
    if layer._kind == "micro_frontend":
        return FEATURES
    if layer._kind == "softmax":
        return fixed_output("log_softmax" if layer._settings.log else "softmax", element)
    return fixed_output(layer._settings.function, element) if layer._kind == "nonlinear" else None


def check_numbers(layer: Layer) -> None:
    """Refuses a live integer layer whose numbers, which may be a file's, its kernel cannot take."""
    numbers, settings = layer._quantized, layer._settings
    assert numbers is not None
    is_recurrent, required = layer._traits.is_recurrent, required_output(layer, numbers.element)
    integers = numbers.inputs[:1] if is_recurrent else numbers.inputs
    needed = {"cell"} if layer._kind in ("lstm", "gru") else set()
    if layer._kind == "lstm":
        needed |= {"hidden"} if settings.projection else set()
        needed |= {"candidate"} if settings.activation.startswith("relu") else set()
    if not layer._traits.integer:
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
    elif layer._kind == "softmax" and required and required != numbers.output:
        scale, zero_point = required
        fault = f"its output must have the scale 1/{1 / scale:g} and the zero point {zero_point}"
    elif layer._kind == "micro_frontend" and not _is_as_defined(layer):
        fault = "it takes 16-bit counts, and gives 16-bit integers of the scale 1/25.6"
    elif numbers.weight_element != INT8 and not layer._traits.mixes_channels:
        fault = f"it has no matrix to keep as {numbers.weight_element.name}"
    elif missing := needed - numbers.inner.keys():
        fault = f"it lacks the quantization of its {min(missing)}"
    elif layer._kind == "lstm" and math.log2(numbers.inner["cell"].scale) not in range(-27, 2):
        fault = "its cell's scale must be a power of two from 2**-27 to 2"
    elif layer._kind == "gru" and math.log2(numbers.inner["cell"].scale) not in range(-15, 1):
        fault = "its cell's scale must be a power of two from 2**-15 to 1"
    elif layer._traits.is_front_end and any(each and each.zero_point for each in integers):
        fault = "its samples must have the zero point 0"
    elif not _gains_fit(layer):
        fault = "its gains do not fit its channels"
    elif "addend" in numbers.inner and "bias" not in layer._weight_specs():
        fault = "it has an addend's quantization, but no bias"
    else:
        return
    raise ValueError(f"{layer.name}: this cannot be an {numbers.element.name} layer, as {fault}")


def _is_as_defined(frontend: Layer) -> bool:
    numbers = frontend._quantized
    assert numbers is not None
    has_gains = numbers.gains or any(numbers.input_gains)
    return (numbers.element, numbers.inputs[0], numbers.output) == (INT16, COUNTS, FEATURES) and not has_gains


def _gains_fit(layer: Layer) -> bool:
    numbers, traits = layer._quantized, layer._traits
    assert numbers is not None
    if not numbers.gains and not numbers.input_gains:
        return True
    if traits.is_recurrent or traits.standardises or layer._kind in ("input", "final_state"):
        return False
    if traits.is_front_end and (any(numbers.input_gains) or not traits.applies_gains):
        return False
    shapes = [layer._shape, *(layer._source_shapes if numbers.input_gains else ())]
    given = [numbers.gains, *numbers.input_gains]
    return len(given) == len(shapes) and all(
        len(gains) in (0, shape[0 if len(shape) == 3 else -1])
        for gains, shape in zip(given, shapes, strict=True)
    )


def dequantized(layers: Sequence[Layer], *, keeps_gains: bool = False) -> list[Layer]:
    """Live layers as float ones, with their weights' real values. A folded one is frozen, as the identity."""
    floats = []
    for layer in layers:
        if layer._widened and not layer.trainable and not layer._quantized:  # `quantize` froze it
            layer = copy.copy(layer)
            layer.trainable = True
        if not layer._quantized:
            floats.append(layer)
            continue
        twin = layer._detached_copy()
        twin._quantize(None)
        twin._widened = None
        twin.trainable = not layer._quantized.folded and layer._kind != "batch_norm"
        for key in public_keys(layer):
            twin._assign(key, real_values(layer, key, keeps_gains=keeps_gains))
        if layer._kind == "batch_norm":
            twin._assign("running_var", np.full(layer.channel, 1 - layer._settings.eps))
        floats.append(twin)
    return floats
