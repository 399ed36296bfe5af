"""From float steps with roundings between them to integer steps, wherever those give the same values."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.graph import Step, count_readers
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    input_types,
    layer_numbers,
)
from timlpy._formats.onnx.quantized.integer_weights import (
    PRODUCTS,
    integer_weights,
    sum_element,
    window_as_conv,
)
from timlpy._formats.onnx.quantized.quantized_tensors import ROUND
from timlpy._layers.integers import Quantized
from timlpy._layers.origins import Origins
from timlpy._layers.traits import Traits
from timlpy._numbers.formats import (
    INT8,
    INT32,
    LOG_SOFTMAX,
    SOFTMAX,
    real_range,
)
from timlpy._support.mapped import Spool

_PLACES = 512  # between two pixels, at which an integer Resize can start exactly
_PLAIN = ("Add", "Multiply", "Nonlinear", "Clip", "Norm")  # their weights, if any, stay as they are


def with_integers(steps: list[Step], outputs: int, spool: Spool) -> list[Step]:
    """The steps without their roundings. The last `outputs` of them stay last."""
    if not any(step.kind == ROUND for step in steps):
        return steps
    ends, steps = steps[-outputs:], _with_relus(steps)
    wanted = _roundings_ahead(steps)
    for step in steps:
        with np.errstate(all="ignore"):  # weights that are not finite stay float
            step.quantized = _numbers(step, wanted.get(step), spool)
        if step.quantized:
            step.origins = Origins(tied=step.origins.tied)
    return _without_roundings(steps, ends)


def _with_relus(steps: list[Step]) -> list[Step]:
    """Quantisers drop a ReLU where the range starts at 0. It costs nothing, and a float copy needs it."""
    readers, result = count_readers(steps), list[Step]()
    for step in steps:
        if step.kind == ROUND and step.settings["numbers"].zero_point == INT8.low:
            source = step.inputs[0]
            traits = _traits(source)
            if traits and traits.takes_clamp and readers[source] == 1:
                is_relu6 = math.isclose(INT8.steps * step.settings["numbers"].scale, 6, rel_tol=1e-6)
                step.inputs = (source.then("Nonlinear", function="relu6" if is_relu6 else "relu"),)
                result += step.inputs
        result.append(step)
    return result


def _traits(step: Step) -> Traits | None:
    """None for a rounding, and for bad settings, which are reported once the step has its name."""
    try:
        return None if step.kind == ROUND else step.traits
    except (ValueError, TypeError):
        return None


def _picks(step: Step) -> bool:
    """Whether each result is one of its operands, or a Pad's constant."""
    traits = _traits(step)
    return traits is not None and traits.keeps_scale and not traits.averages


def _roundings_ahead(steps: list[Step]) -> dict[Step, QuantizedType | None]:
    """For each step, the rounding that all its readers come to first, so that it may round so itself."""
    wanted: dict[Step, QuantizedType | None] = {}
    for step in reversed(steps):
        commutes = _picks(step) or step.kind == "Clip" or step.is_function("relu", "relu6")
        asked = step.settings["numbers"] if step.kind == ROUND else wanted.get(step) if commutes else None
        for source in step.inputs:
            wanted[source] = asked if wanted.get(source, asked) == asked else None
    return wanted


def _numbers(step: Step, wanted: QuantizedType | None, spool: Spool) -> Quantized | None:
    """The step's numbers if it can be an integer one, in which case its weights become integers."""
    held = [numbers for source in step.inputs if (numbers := source.quantization)]
    are_integers = len(held) == len(step.inputs)
    if step.kind == ROUND:
        return _rounding(step)
    if step.kind == "Input":
        return _input(step, wanted) if wanted else None
    if _picks(step) or (step.is_function("relu") and not wanted):
        is_exact = are_integers and len(set(held)) == 1 and not step.settings.get("value")
        numbers = held[0] if is_exact else wanted if held else None
        return numbers and layer_numbers(numbers, (numbers,) * len(step.inputs))
    if not are_integers:
        return None
    output = wanted or (_rescaled(step, held[0]) if step.kind == "Scale" else None)
    if not output or any(each.element != output.element for each in held):
        return None
    if step.kind == "Softmax":
        own = held[0].after("log_softmax" if step.settings["log"] else "softmax") or output
        return layer_numbers(own, held) if _is_fine_enough(own, output) else None
    return _computed(step, held, output, spool)


def _is_fine_enough(own: QuantizedType, wanted: QuantizedType) -> bool:
    """Whether a Softmax, in its kernel's `own` quantization, is within a step of the file's results."""
    if own.pair != LOG_SOFTMAX:
        return wanted.scale >= own.scale
    return (
        2 * wanted.scale > own.scale and real_range(wanted.pair)[0] > real_range(own.pair)[0] - wanted.scale
    )


def _rounding(step: Step) -> Quantized:
    """Our Softmax has a scale of 1/256. Where a file's has 1/255, that is not worth a conversion."""
    numbers, source = step.settings["numbers"], step.inputs[0]
    while source.kind in ("Reshape", "Transpose", ROUND):
        source = source.inputs[0]
    is_close = numbers.zero_point == INT8.low and math.isclose(numbers.scale, 1 / INT8.steps, rel_tol=1e-6)
    if source.kind == "Softmax" and is_close and step.inputs[0].quantization == QuantizedType(*SOFTMAX):
        numbers = QuantizedType(*SOFTMAX)
    return layer_numbers(numbers, (numbers,))


def _input(step: Step, output: QuantizedType) -> Quantized | None:
    """An integer Input rounds before its mean and scale, which is the same only for one positive factor."""
    factor = step.settings.get("scale", 1.0)
    if step.settings.keys() - {"shape", "scale"} or np.ndim(factor) or factor <= 0:
        return None
    return layer_numbers(output, (output._replace(scale=float(np.float32(output.scale / factor))),))


def _rescaled(step: Step, source: QuantizedType) -> QuantizedType | None:
    """The quantization that holds a Scale's results exactly, if it is one factor, as inside a Sub."""
    factors = step.weights["weight"]
    factor = float(factors[0])
    if np.any(step.weights.get("bias", 0)) or (factors != factor).any() or not 1e-9 < abs(factor) < 1e9:
        return None
    return (source if factor > 0 else source.mirrored)._replace(
        scale=float(np.float32(source.scale * abs(factor)))
    )


def _computed(step: Step, held: list[QuantizedType], output: QuantizedType, spool: Spool) -> Quantized | None:
    """The step's numbers, if an integer kernel can do it. If so, this gives it the weights that it needs."""
    source, element = held[0], INT8
    if step.kind == "Pooling":
        computes = step.settings["kernel"] == "global" or source == output or window_as_conv(step)
    elif step.kind == "Resize":
        computes = source == output and _has_exact_places(step)
    else:
        weights, element = integer_weights(step, source, output, spool)
        step.weights = weights or step.weights
        computes = bool(weights) or step.kind in _PLAIN
    sums = sum_element(source) if step.kind in PRODUCTS else INT32
    return layer_numbers(output, held, {}, element, sums) if computes else None


def _has_exact_places(resize: Step) -> bool:
    """An integer linear Resize rounds its stride, as TFLite Micro does, and the error grows along the map."""
    ends = int(resize.settings["coordinates"] == "align_corners")
    sizes = zip(resize.inputs[0].shape, resize.shape, strict=True)
    return all(new == ends or _PLACES * (old - ends) % (new - ends) == 0 for old, new in sizes)


def _without_roundings(steps: list[Step], ends: list[Step]) -> list[Step]:
    """A rounding goes if its source or its readers do it. Any other becomes an idle integer Reshape."""
    gone, last = dict[Step, Step](), set(ends)
    taken: dict[Step, set[QuantizedType | None]] = {step: set() for step in steps}
    for step in steps:
        types = input_types(step.quantized) if step.quantized and step.kind != ROUND else None
        for index, source in enumerate(step.inputs):
            taken[source].add(types[index] if types else None)
    for step in steps:
        step.inputs = tuple(gone.get(source, source) for source in step.inputs)
        if step.kind == ROUND:
            step.kind, step.settings = "Reshape", {"shape": step.shape}
            numbers = step.quantization
            if step not in last and (step.inputs[0].quantization == numbers or taken[step] == {numbers}):
                gone[step] = step.inputs[0]
    steps = [step for step in steps if step not in gone and step not in last]
    readers = count_readers(steps + ends)
    for index, end in enumerate(ends):
        source = end.inputs[0]
        is_idle = end.kind == "Reshape" and end.shape == source.shape and end.unshaped() is source
        if is_idle and readers[source] == 1 and source.kind != "Input":
            steps.remove(source)
            ends[index], source.name = source, end.name
    return steps + ends
