"""Which inputs each output of a Resize or a Pad takes along one axis, as the tables of the `resample` op."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from timlpy._ir import Table
from timlpy._layers.resampling import Taps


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


def table_of(sampling: Sampling, *, transposed: bool = False) -> Table:
    """Nothing is worked out until an engine asks for the contents."""
    starts = (sampling.inputs if transposed else sampling.outputs) + 1
    return Table(4 * (starts + 2 * sampling.most_taps * sampling.outputs), _encoded, (sampling, transposed))


def _encoded(sampling: Sampling, transposed: bool) -> bytes:
    indices, weights = sampling.taps()
    used = weights != 0  # a NaN must not come through a tap that weighs nothing
    writers, readers, count = used.nonzero()[0], indices[used], sampling.outputs
    if transposed:
        writers, readers, count = readers, writers, sampling.inputs
    order = np.argsort(writers, kind="stable")
    starts = np.searchsorted(writers[order], np.arange(count + 1))
    taps = np.stack(
        [readers[order].astype(np.int32), weights[used][order].astype(np.float32).view(np.int32)], axis=1
    )
    return starts.astype(np.int32).tobytes() + taps.tobytes()
