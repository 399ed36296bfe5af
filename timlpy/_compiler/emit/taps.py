"""Which inputs each output of a Resize or a Pad takes along one axis, as the tables of the `resample` op."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from timlpy._layers.resampling import Resized, Taps
from timlpy._numbers.tables import Table

FRACTION_BITS = 10


class Sampling(Protocol):
    @property
    def inputs(self) -> int: ...
    @property
    def outputs(self) -> int: ...
    @property
    def most_taps(self) -> int: ...
    def taps(self) -> Taps: ...


class Bordered(NamedTuple):
    """A Pad's `mode` is "reflect" or "edge"."""

    inputs: int
    outputs: int
    before: int
    mode: str

    @property
    def most_taps(self) -> int:
        return 1

    def taps(self) -> Taps:
        places, last = np.arange(self.outputs)[:, None] - self.before, self.inputs - 1
        indices = last - abs(last - abs(places)) if self.mode == "reflect" else places.clip(0, last)
        return indices, np.ones(indices.shape)


class FixedPoint(NamedTuple):
    """A linear Resize of integers. Its weights are whole, and each output's add up to 2 ** FRACTION_BITS."""

    real: Resized

    @property
    def inputs(self) -> int:
        return self.real.inputs

    @property
    def outputs(self) -> int:
        return self.real.outputs

    @property
    def most_taps(self) -> int:
        return 2

    def taps(self) -> Taps:
        one, inputs, outputs = 1 << FRACTION_BITS, self.inputs, self.outputs
        mode, index = self.real.stepped, np.arange(outputs)
        if mode == "align_corners":
            places = index * ((one * (inputs - 1) + (outputs - 1) // 2) // max(outputs - 1, 1))
        elif mode:
            step = (one * inputs + outputs // 2) // outputs
            places = index * step + (0 if mode == "asymmetric" else step // 2 - one // 2)
        else:
            real = self.real.places(self.real.coordinates or "half_pixel", np.float64)
            places = np.rint(real * one).astype(np.int64)
        lower, fraction = np.divmod(places.clip(0, one * (inputs - 1)), one)
        return lower[:, None] + np.arange(2), np.stack([one - fraction, fraction], axis=1)


def span_of(sampling: Sampling) -> tuple[int, int]:
    """How far before its own input an output's taps ever start, and over how many inputs they lie."""
    own = np.arange(sampling.outputs)[:, None] * sampling.inputs // sampling.outputs
    distances = sampling.taps()[0].clip(0, sampling.inputs - 1) - own
    return -int(distances.min()), int(distances.max() - distances.min()) + 1


def table_of(sampling: Sampling, *, transposed: bool = False, whole: bool = False) -> Table:
    """Nothing is worked out until an engine asks for the contents. `whole` weights are stored as integers."""
    starts = (sampling.inputs if transposed else sampling.outputs) + 1
    return Table(
        4 * (starts + 2 * sampling.most_taps * sampling.outputs), _encoded, (sampling, transposed, whole)
    )


def _encoded(sampling: Sampling, transposed: bool, whole: bool) -> bytes:
    indices, weights = sampling.taps()
    used = weights != 0  # a NaN must not come through a tap that weighs nothing
    writers, readers, count = used.nonzero()[0], indices[used], sampling.outputs
    if transposed:
        writers, readers, count = readers, writers, sampling.inputs
    order = np.argsort(writers, kind="stable")
    starts = np.searchsorted(writers[order], np.arange(count + 1))
    words = weights[used][order].astype(np.int32 if whole else np.float32).view(np.int32)
    taps = np.stack([readers[order].astype(np.int32), words], axis=1)
    return starts.astype(np.int32).tobytes() + taps.tobytes()
