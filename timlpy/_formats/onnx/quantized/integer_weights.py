"""The integers of a step's real weights. Where they would not be the same weights, there are none."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    fits,
)
from timlpy._layers.integers import SCALE, per_channel_integers, safe_scales
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT4, INT8, INT16, INT32, INT64, Format
from timlpy._numbers.packing import swap_channels
from timlpy._support.mapped import PIECE_VALUES, Spool, gathered

PRODUCTS = ("Conv", "ConvTranspose", "Linear")

_WHOLE = 1e-3  # how far float32 can put a weight from its integer
_MOST_ERROR = 0.25  # in steps of the output
_ONE = 64  # a mean's weight. With 1, the first of a sum's two roundings would often change the result.
_MOST_TAPS = 2**31 // (_ONE * 2**INT8.bits)

_Rounded = tuple[dict[str, Array], Array, Array]  # what to store, each output's summed errors, the real bias


def sum_element(source: QuantizedType) -> Format:
    return INT64 if source.element == INT16 else INT32


def integer_weights(
    step: Step, source: QuantizedType, output: QuantizedType, spool: Spool
) -> tuple[dict[str, Array], Format]:
    """The weights as they are stored, or none if some input could show their error; and a matrix's format."""
    if step.kind in ("Scale", "BatchNorm"):
        stored, errors, bias = _per_channel(step, source)
    elif step.kind in PRODUCTS and (rounded := _product(step, source, spool)):
        stored, errors, bias = rounded
    else:
        return {}, INT8
    unit = source.scale * stored["weight" + SCALE].astype(np.float64)
    worst = source.element.steps * source.scale * errors + abs(stored["bias"] * unit - bias)
    if not (worst <= _MOST_ERROR * output.scale).all():
        return {}, INT8
    has_4_bits = step.kind in PRODUCTS and getattr(step.weights["weight"], "has_4_bits", False)
    element = INT4 if has_4_bits and fits(stored["weight"], INT4) else INT8  # a zero point may add a bit
    return {key: values for key, values in stored.items() if key != "bias" or key in step.weights}, element


def _product(step: Step, source: QuantizedType, spool: Spool) -> _Rounded | None:
    """For a product whose weights are multiples, from -128 to 127, of one scale for each output."""
    weight, bias = step.weights["weight"], np.array(step.weights.get("bias", 0), np.float64)
    given = getattr(weight, "scales", None)
    if given is not None and step.kind == "ConvTranspose":
        groups = step.settings.get("groups", 1)
        weight = swap_channels(weight, groups)
        given = np.tile(given, groups) if given.size * groups == len(weight) else given
    if given is None or given.size not in (1, len(weight)):
        return None
    # A dead channel's bias may fill an int32. A larger scale makes room, and its weights count for nothing.
    scales = np.broadcast_to(
        safe_scales(abs(np.array(given)), bias, source.pair, sum_element(source)), len(weight)
    )
    errors, count = np.empty(len(weight)), max(PIECE_VALUES // weight[0].size, 1)

    def pieces() -> Iterator[Array]:
        for rows in (slice(start, start + count) for start in range(0, len(weight), count)):
            multiples = gathered(weight[rows]).reshape(-1, weight[0].size) / scales[rows, None]
            whole = np.rint(multiples).clip(INT8.low, INT8.high)
            missed = abs(multiples - whole)
            errors[rows] = np.where(missed < _WHOLE, 0, missed).sum(axis=1) * scales[rows]
            yield whole

    integers = spool.keep(pieces, weight.size, np.int8).reshape(weight.shape)
    sums = np.rint(bias / (source.scale * scales.astype(np.float64)))
    return (
        {"weight": integers, "weight" + SCALE: scales.copy(), "bias": sums.astype(sum_element(source).dtype)},
        errors,
        bias,
    )


def _per_channel(step: Step, source: QuantizedType) -> _Rounded:
    """For a Scale or a BatchNorm."""
    values = {key: np.array(each, np.float64) for key, each in step.weights.items()}
    factors, shifts = fold_affine(**values, eps=step.settings.get("eps", 0.0))
    stored = per_channel_integers(factors, shifts, source.pair)
    errors = abs(stored["weight"] * stored["weight" + SCALE].astype(np.float64) - factors)
    return stored, errors, shifts


def window_as_conv(step: Step) -> bool:
    """An integer mean over windows keeps its input's scale. This makes it a layer that has one of its own."""
    settings, source = step.settings, step.inputs[0]
    area = source.shape[1:] if len(source.shape) == 3 else source.shape[:1]
    kernel, padding = settings["kernel"], settings.get("padding", (0, 0, 0, 0))
    if not any(padding) and tuple(kernel[: len(area)]) == area:
        step.settings = {"kernel": "global", "method": "mean"}
        return True
    may_differ_in_size = settings.get("ceil") or (any(padding) and not settings["count_padding"])
    if may_differ_in_size or math.prod(kernel) >= _MOST_TAPS:
        return False
    shape = (step.channel, 1, *kernel[: len(area)])
    step.kind, step.frozen = "Conv", True
    step.settings = {"channel": step.channel, "groups": step.channel, "bias": False, "kernel": kernel}
    step.settings |= {"stride": settings.get("stride", kernel), "padding": padding}
    step.weights = {"weight": np.broadcast_to(np.int8(_ONE), shape)}
    step.fill("weight" + SCALE, 1 / (_ONE * math.prod(kernel)))
    return True
