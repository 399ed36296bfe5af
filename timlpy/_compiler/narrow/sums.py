"""Layers whose outputs are weighted sums of input channels: what each sum reads, and what it can come to."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.narrow.intervals import Floats, Intervals, Numbers, combined, requantized
from timlpy._compiler.narrow.values import NotFiniteError, values_of
from timlpy._layers.integers import SCALE
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT16, INT64
from timlpy._numbers.packing import swap_channels
from timlpy.layers import Layer

Mask = NDArray[np.bool_]

# Weight decay leaves float weights near 1e-33, and never zero. A term counts as zero where it is lost in its
# bias's rounding. To that end a hidden map that has no limit is taken to stay below a value whose square
# float32 cannot hold; a network's input may be anything.
_ROUNDING = 2.0**-24
_LARGEST_HIDDEN = 2.0**64


def biases_of(layer: Layer) -> NDArray[Any]:
    bias = layer._parameters.get("bias")
    return np.zeros(layer.channel, np.int64) if bias is None else values_of(bias)


def is_swapped(layer: Layer) -> bool:
    """Whether its weight has the inputs first."""
    return layer._kind == "conv_transpose" and not layer._quantized


class Sums:
    """A Conv, a ConvTranspose or a Linear layer, whose input channels lie in the intervals `x`.

    Attributes:
        folded: For each input channel, the constant that can join the biases in its place, or 0.
        intervals: Those of the outputs.
        is_blank: Whether an output's weights all count as zero.
    """

    def __init__(self, layer: Any, x: Intervals, is_hidden: bool) -> None:
        self.layer, self.groups = layer, getattr(layer._settings, "groups", 1)
        self.inner = len(x.low) // self.groups
        # Where some taps meet no input, a constant's share of the sum differs from place to place.
        is_padded = layer._kind == "conv_transpose" or (layer._kind == "conv" and any(layer._window[3]))
        x = x.including(0) if is_padded else x
        self.folded = np.where(x.is_constant, x.steps[0], 0)
        biases = biases_of(layer).astype(np.float64)
        ends, self.is_blank = np.stack([biases, biases]), np.zeros(layer.channel, bool)
        self._reads = np.zeros((layer.channel, -(-self.inner // 8)), np.uint8)  # a bit for each input
        for rows, weights in self.filters():
            low, high = (self.by_row(each, rows) for each in x.steps)
            above, below = (
                each(weights, 0).sum(axis=2, dtype=np.float64) for each in (np.maximum, np.minimum)
            )
            counts = above != below
            if not layer._quantized:
                largest = _largest(np.maximum(-low, high), is_hidden)
                counts = (above - below) * largest > abs(biases[rows, None]) * (_ROUNDING / self.inner)
                above, below = above * counts, below * counts
            ends[0, rows] += (above * low + below * high).sum(axis=1)
            ends[1, rows] += (above * high + below * low).sum(axis=1)
            self.is_blank[rows] = ~counts.any(axis=1)
            self._reads[rows] = np.packbits(counts & (low != high), axis=1)
        is_long = bool(layer._quantized) and layer._quantized.bias_element == INT64
        self.intervals = _ended(layer, ends, is_long)

    def filters(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Some outputs at a time, with their weights as (output, input of its group, tap)."""
        weight = self.layer._parameters["weight"]
        if is_swapped(self.layer):
            swapped = swap_channels(values_of(weight), self.groups)
            yield slice(0, len(swapped)), swapped.reshape(len(swapped), self.inner, -1)
            return
        for start, stop in weight.packing.pieces():
            yield slice(start, stop), values_of(weight, start, stop).reshape(stop - start, self.inner, -1)

    def by_row(self, values: NDArray[Any], rows: slice) -> NDArray[Any]:
        """From a value for each input channel, those that each of these outputs meets."""
        groups = np.arange(rows.start, rows.stop) // (self.layer.channel // self.groups)
        return values[None] if self.groups == 1 else values.reshape(self.groups, -1)[groups]

    def read_by(self, outputs: Mask) -> Mask:
        """The input channels that these outputs cannot do without."""
        bits = (self._reads * outputs[:, None]).reshape(self.groups, -1, self._reads.shape[1])
        read = np.unpackbits(np.bitwise_or.reduce(bits, axis=1), axis=1, count=self.inner)
        return read.astype(bool).ravel()


def of_affine(layer: Layer, x: Intervals, is_hidden: bool) -> Intervals:
    """A Scale's or a BatchNorm's."""
    quantized = layer._quantized
    stored = {key: values_of(each).astype(np.float64) for key, each in layer._parameters.items()}
    if not quantized:
        factors, shifts = fold_affine(**stored, eps=getattr(layer._settings, "eps", 0.0))
        if not np.isfinite(factors).all():
            raise NotFiniteError
        factors = factors * (
            abs(factors) * _largest(abs(x.steps).max(axis=0), is_hidden) > abs(shifts) * _ROUNDING
        )
    elif quantized.folded:
        return x
    elif addend := quantized.inner.get("addend"):
        biases = Intervals(stored["bias"], stored["bias"], Numbers(addend, quantized.element))
        return combined("add", x, biases, Numbers.made_by(layer))
    else:
        factors, shifts = stored["weight"], stored.get("bias", np.zeros(1))
    ends = np.sort(x.steps * factors + shifts, axis=0)
    if quantized and abs(ends).max() >= 2.0**31:  # in any format, its sums have 32 bits
        return Numbers.made_by(layer).anything(layer.channel)
    rounds_once = quantized is not None and quantized.element == INT16 and "factor" not in quantized.inner
    return _ended(layer, ends, is_long=rounds_once)


def _largest(magnitudes: Floats, is_hidden: bool) -> Floats:
    return np.minimum(magnitudes, _LARGEST_HIDDEN if is_hidden else math.inf)


def _ended(layer: Layer, sums: Floats, is_long: bool) -> Intervals:
    output = Numbers.made_by(layer)
    if not layer._quantized:
        return output.between(*sums)
    scales = Numbers.read_by(layer, 0).scale * values_of(layer._parameters["weight" + SCALE]).astype(
        np.float64
    )
    return requantized(sums, scales / output.scale, output, is_long=is_long)
