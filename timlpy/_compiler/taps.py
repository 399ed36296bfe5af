"""Which inputs each output of a Resize or a Pad takes along one axis, as the tables of the `resample` op."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Table

_Taps = tuple[NDArray[np.int64], NDArray[Any]]  # the indices and the weights, each of (outputs, taps)


class Sampling(Protocol):
    @property
    def inputs(self) -> int: ...
    @property
    def outputs(self) -> int: ...
    @property
    def most_taps(self) -> int: ...
    def taps(self) -> _Taps: ...


class Bordered(NamedTuple):
    """A Pad's `mode` is "reflect" or "edge"."""

    inputs: int
    outputs: int
    before: int
    mode: str

    @property
    def most_taps(self) -> int:
        return 1

    def taps(self) -> _Taps:
        places, last = np.arange(self.outputs)[:, None] - self.before, self.inputs - 1
        indices = last - abs(last - abs(places)) if self.mode == "reflect" else places.clip(0, last)
        return indices, np.ones(indices.shape)


class Resized(NamedTuple):
    """The settings are a Resize's. `scale` is None where the size was given."""

    inputs: int
    outputs: int
    scale: float | None
    method: str
    coordinates: str | None
    rounding: str | None

    @property
    def most_taps(self) -> int:
        return 1 if self.method == "nearest" else 2

    def taps(self) -> _Taps:
        last = self.inputs - 1
        if self.method == "nearest":
            nearest = self._nearest().clip(0, last).astype(np.int64)[:, None]
            return nearest, np.ones(nearest.shape)
        if self.coordinates is None and self.inputs == self.outputs:  # PyTorch then ignores the scale
            places = np.arange(self.outputs, dtype=np.float64)
        else:
            places = self._places(self.coordinates or "half_pixel", np.float64).clip(0, last)
        lower, fraction = np.divmod(places, 1)
        indices: NDArray[Any] = lower.astype(np.int64)[:, None] + np.arange(2)
        return indices, np.stack([1 - fraction, fraction], axis=1)

    def _nearest(self) -> NDArray[Any]:
        """Rounding decides ties, so this rounds as PyTorch does by default, and otherwise as ONNX Runtime."""
        places: NDArray[Any]
        if self.coordinates is None:
            step = (
                np.float32(1 / self.scale)
                if self.scale
                else np.float32(self.inputs) / np.float32(self.outputs)
            )
            places = np.arange(self.outputs, dtype=np.float32) * step
        else:
            places = self._places(self.coordinates, np.float32)
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding or "", 0)
        rounded = np.ceil if self.rounding in ("ceil", "round_prefer_floor") else np.floor
        return np.asarray(rounded(places.astype(np.float64) + shift))

    def _places(self, coordinates: str, real: Any) -> NDArray[Any]:
        """Where each output lies among the inputs, by ONNX's formulas."""
        index: NDArray[Any] = np.arange(self.outputs, dtype=real)
        scale, half = real(self.scale) if self.scale else real(self.outputs) / real(self.inputs), real(0.5)
        if coordinates == "asymmetric":
            return np.asarray(index / scale)
        if coordinates == "align_corners":
            return np.asarray(index * real(self.inputs - 1) / real(max(self.outputs - 1, 1)))
        if coordinates == "pytorch_half_pixel" and self.outputs == 1:
            return index
        offset = real(0) if coordinates == "tf_half_pixel_for_nn" else -half
        if coordinates == "half_pixel_symmetric":
            offset += real((self.inputs - self.outputs / float(scale)) / 2)
        return np.asarray((index + half) / scale + offset)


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
