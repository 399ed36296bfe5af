"""Constant factors, shifts and limits."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.tensors.views import TensorView

_UNBOUNDED = float(np.finfo(np.float32).max)


def compact(values: ArrayLike, x: TensorView) -> Array:
    """A constant with as many axes as `x`, cut to size 1 along those on which it does not vary."""
    array = np.asarray(values, np.float32)
    if np.broadcast_shapes(array.shape, x.shape) != x.shape:
        raise Unsupported(f"a constant of shape {array.shape} for a tensor of shape {x}")
    return without_repeats(array.reshape((1,) * (x.ndim - array.ndim) + array.shape), range(x.ndim))


def without_repeats(array: Array, axes: Iterable[int]) -> Array:
    for axis in axes:
        first = array[(*[slice(None)] * axis, slice(1))]
        if (array == first).all():
            array = first
    return array


def per_channel(allowance: Allowance, x: TensorView, *constants: ArrayLike) -> tuple[TensorView, list[Array]]:
    """`x` over a step along whose channels alone the constants vary, and their values for those channels."""
    allowance.count_operands(1)
    arrays = [compact(values, x) for values in constants]
    varying = {axis for array in arrays for axis, size in enumerate(array.shape) if size > 1}
    if varying:
        x = x.by_channel(varying)
    allowance.spend([len(arrays), x.step.channel])
    if not varying:
        return x, [np.full(x.step.channel, array.item(), np.float32) for array in arrays]
    shape = [size if axis in varying else 1 for axis, size in enumerate(x.shape)]
    return x, [np.broadcast_to(array, shape).transpose(x.stored_order()).ravel() for array in arrays]


def affine(
    allowance: Allowance, x: TensorView, factor: ArrayLike = 1.0, shift: ArrayLike | None = None
) -> TensorView:
    """x * factor + shift."""
    x, values = per_channel(allowance, x, factor, *([] if shift is None else [shift]))
    step = x.step.then("Scale", bias=shift is not None)
    step.weights, step.frozen = dict(zip(("weight", "bias"), values, strict=False)), True
    return x.of(step)


def prelu(allowance: Allowance, x: TensorView, slopes: Array) -> TensorView:
    varying = [axis for axis, size in enumerate(slopes.shape, x.ndim - slopes.ndim) if size > 1]
    x, (weight,) = per_channel(allowance, x.by_channel(varying) if varying else x, slopes)
    y = x.apply("prelu")
    y.step.weights = {"weight": weight}
    return y


def clip(x: TensorView, low: float, high: float) -> TensorView:
    """Exactly min(max(x, low), high)."""
    if not (low < math.inf and high > -math.inf):
        raise Unsupported(f"the bounds {low:g} and {high:g}; expected numbers")
    if low <= -_UNBOUNDED and high >= _UNBOUNDED:
        return x
    if low == 0 and (high == 6 or high >= _UNBOUNDED):
        return x.apply("relu6" if high == 6 else "relu")
    low = min(low, high)
    bounds = {"low": low if low > -_UNBOUNDED else None, "high": high if high < _UNBOUNDED else None}
    return x.of(x.step.then("Clip", **bounds))
