"""Which inputs each output of a Resize takes along one axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Taps = tuple[NDArray[np.int64], NDArray[Any]]  # the indices and the weights, each of (outputs, taps)

_HALFWAY = 0.5 + 1e-6  # a place this near to the middle of two inputs is a tie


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

    @property
    def stepped(self) -> str | None:
        """The coordinates, if they are among the three in which TFLite moves on by a rounded step."""
        mode = self.coordinates or "half_pixel"
        if mode == "align_corners":
            return mode
        ignores_scale = self.inputs == 1 or (self.coordinates is None and self.inputs == self.outputs)
        if not (self.scale is None or self.scale * self.inputs == self.outputs or ignores_scale):
            return None
        if mode == "pytorch_half_pixel":
            return "half_pixel" if self.outputs > 1 else "asymmetric"
        return {"asymmetric": mode, "half_pixel": mode, "half_pixel_symmetric": "half_pixel"}.get(mode)

    def taps(self) -> Taps:
        last = self.inputs - 1
        if self.method == "nearest":
            nearest = self._nearest().clip(0, last).astype(np.int64)[:, None]
            return nearest, np.ones(nearest.shape)
        if self.coordinates is None and self.inputs == self.outputs:  # PyTorch then ignores the scale
            places = np.arange(self.outputs, dtype=np.float64)
        else:
            places = self.places(self.coordinates or "half_pixel", np.float64).clip(0, last)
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
            places = self.places(self.coordinates, np.float32)
        shift = {"round_prefer_floor": -_HALFWAY, "round_prefer_ceil": _HALFWAY}.get(self.rounding or "", 0)
        rounded = np.ceil if self.rounding in ("ceil", "round_prefer_floor") else np.floor
        return np.asarray(rounded(places.astype(np.float64) + shift))

    def places(self, coordinates: str, real: Any) -> NDArray[Any]:
        """Where each output lies among the inputs, by ONNX's formulas."""
        index: NDArray[Any] = np.arange(self.outputs, dtype=real)
        scale, half = real(self.scale) if self.scale else real(self.outputs) / real(self.inputs), real(0.5)
        if coordinates == "asymmetric":
            return np.asarray(index / scale)
        if coordinates == "align_corners":
            return np.asarray(index * real(self.inputs - 1) / real(max(self.outputs - 1, 1)))
        if coordinates == "pytorch_half_pixel" and self.outputs == 1:
            return index
        if coordinates == "half_pixel_symmetric":  # ONNX Runtime adds these terms in double precision
            margin = real(self.inputs / 2) * (real(1) - real(self.outputs) / (scale * real(self.inputs)))
            return np.asarray(float(margin) + (np.arange(self.outputs) + 0.5) / float(scale) - 0.5, real)
        offset = real(0) if coordinates == "tf_half_pixel_for_nn" else -half
        return np.asarray((index + half) / scale + offset)
