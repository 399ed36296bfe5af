"""Tells whether one step is a multiple of another. Converters fold such a factor into a copy of a layer."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step
from timlpy._layers.integers import SCALE
from timlpy._support.mapped import in_pieces

_LINEAR = ("Linear", "Conv", "ConvTranspose", "Scale")
_MOST_STEPS = 3  # that are looked back


def unrounded(step: Step) -> Step:
    """The step before any that only change its quantization."""
    while step.kind == "Reshape" and step.shape == step.inputs[0].shape:
        step = step.inputs[0]
    return step


def factor_between(step: Step, source: Step, depth: int = _MOST_STEPS) -> float | None:
    """The number that `source` is multiplied by to give `step`, if there is one."""
    step, source = unrounded(step), unrounded(source)
    if step is source:
        return 1
    if step.kind not in _LINEAR or not depth:
        return None
    if step.kind == "Scale" and not np.any(step.weights.get("bias", 0)):
        factors = step.weights["weight"] * step.weights.get("weight" + SCALE, 1)
        earlier = factor_between(step.inputs[0], source, depth - 1)
        if earlier is not None and (factors == factors[0]).all():
            return float(factors[0]) * earlier
    shapes = [{key: values.shape for key, values in each.weights.items()} for each in (step, source)]
    if (step.kind, step.settings, shapes[0]) != (source.kind, source.settings, shapes[1]):
        return None
    earlier = factor_between(step.inputs[0], source.inputs[0], depth - 1)
    return None if earlier is None else _between_twins(step, source, earlier)


def _between_twins(step: Step, source: Step, earlier: float) -> float | None:
    """Their inputs differ by the `earlier` factor. Integer twins have the same integers, but for a sign."""
    ours, theirs = step.weights, source.weights
    factor = earlier * _best_factor(ours["weight"], theirs["weight"])
    wanted = {"weight": factor / (earlier or 1), "bias": factor}
    if step.quantized:
        if earlier != 1 or step.kind == "Scale":
            return None
        sign = 1 if factor > 0 else -1
        wanted = {"weight": sign, "bias": sign}
        wanted["weight" + SCALE] = _best_factor(ours["weight" + SCALE], theirs["weight" + SCALE])
        factor = sign * wanted["weight" + SCALE]
    return factor if all(_is_multiple(ours[key], theirs[key], wanted[key]) for key in ours) else None


def _best_factor(ours: Array, theirs: Array) -> float:
    products = squares = 0.0
    for left, right in zip(in_pieces(ours), in_pieces(theirs), strict=True):
        right = right.astype(np.float64)
        products, squares = products + left @ right, squares + right @ right
    return float(products / squares) if squares else 0


def _is_multiple(ours: Array, theirs: Array, factor: float) -> bool:
    """To within the rounding of their type."""
    slack = {"rtol": 0.0, "atol": 1.0}
    if ours.dtype.kind == "f":
        limits = np.finfo(ours.dtype)
        slack = {"rtol": 4 * float(limits.eps), "atol": 4 * float(limits.smallest_subnormal)}
    pairs = zip(in_pieces(ours), in_pieces(theirs), strict=True)
    return all(
        np.allclose(left, factor * right.astype(np.float64), slack["rtol"], slack["atol"])
        for left, right in pairs
    )
