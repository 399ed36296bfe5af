"""Narrows an 8-bit map's range where finer steps for most values are worth more than its few largest."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import INT8
from timlpy._numbers.gains import factors_of
from timlpy._quantize.calibration import Range
from timlpy._quantize.groups import Groups
from timlpy._quantize.parts import function_of
from timlpy._quantize.scales import useful_ranges
from timlpy._quantize.survey import Survey

_SHARES = np.linspace(1, 0.25, 25)  # of each end of a range, that may stay
_FEWEST_SAMPLES, _FEWEST_PIXELS = 16, 16
_MOST_CUT = 0.75  # of a usual sample's peak, so that a rare event which stands far out loses little
_PIXELS_OF_A_PEAK = 4  # its neighbours are nearly as large
_GROWING = "exp", "power"


def clipped(
    groups: Groups,
    survey: Survey,
    ranges: Mapping[str, Range],
    usual: Mapping[str, NDArray[np.float32]],
    gains: Mapping[str, bytes],
) -> dict[str, Range]:
    """The narrower of these maps' `ranges`. `usual` has how far their median sample goes each way."""
    if survey.count < _FEWEST_SAMPLES:
        return {}
    useful, shown, found = useful_ranges(groups.layers.values(), ()), _shown(groups), {}
    for name, whole in ranges.items():
        layer = groups.layers[name]
        if name in shown or layer.row * layer.col < _FEWEST_PIXELS or layer._kind == "input":
            continue
        factors = factors_of(gains.get(name, b""), layer.channel).astype(np.float32)
        peaks, pixels = survey.peaks(name) * factors, list(survey.patches(name, "pixels"))
        ends = np.array([-whole.low, whole.high])
        if not pixels:
            continue
        limits = np.abs(useful[name])
        ends, values = np.minimum(ends, limits), (np.concatenate(pixels) * factors).ravel()
        count = survey.count * layer.row * layer.col * layer.channel
        errors = [  # the peaks show the far tail, which a few pixels miss
            np.maximum(_lost(sign * values, end) / len(values), _lost(side, end) * _PIXELS_OF_A_PEAK / count)
            for sign, side, end in zip((-1, 1), peaks.swapaxes(0, 1), ends, strict=True)
        ]
        below, above = ends[:, None] * _SHARES
        for each, kept, end, most in zip(errors, (below, above), ends, _MOST_CUT * usual[name], strict=True):
            each[kept < end - most] = np.inf
        noise = np.count_nonzero(values) / len(values) * np.square((below[:, None] + above) / INT8.steps) / 12
        total = noise + errors[0][:, None] + errors[1]
        low, high = np.unravel_index(total.argmin(), total.shape)
        found[name] = Range(-float(below[low]), float(above[high]))
    return found


def _lost(values: NDArray[np.float32], end: float) -> NDArray[np.float64]:
    """For each share of the `end`, the sum of the squares by which the values exceed it."""
    tail = np.sort(np.minimum(values[values > end * _SHARES[-1]], end, dtype=np.float64))[::-1]
    sums, squares = (np.concatenate([[0], np.cumsum(each)]) for each in (tail, np.square(tail)))
    limits = end * _SHARES
    counts = np.searchsorted(-tail, -limits)
    return np.asarray(squares[counts] - 2 * limits * sums[counts] + counts * np.square(limits))


def _shown(groups: Groups) -> set[str]:
    """The maps whose largest values count in full: they reach an output or a steep function unmixed."""
    layers = groups.layers.values()
    found = groups.layers.keys() - {source for layer in layers for source in layer.inputs}
    for layer in reversed(layers):
        is_steep = function_of(layer) in _GROWING or layer._kind in ("softmax", "arg_max")
        if is_steep or (layer.name in found and not layer._traits.mixes_channels):
            found.update(layer.inputs)
    return found
