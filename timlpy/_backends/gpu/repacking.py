"""Weights that the device holds in another order than the host. They are packed anew at each upload."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Buffer, View
from timlpy._layers.weights import Parameter
from timlpy._numbers.packing import Packing


class PhaseWeights(NamedTuple):
    """The owner of a weight's `taps`, with inputs and outputs exchanged; or with none, of a tap of zeros."""

    parameter: Parameter
    taps: tuple[int, ...]
    packing: Packing

    @property
    def storage(self) -> NDArray[Any]:
        """A new array each time."""
        whole = self.parameter.packing
        stored = self.parameter.storage[: whole.size]
        packed = np.zeros(self.packing.size, stored.dtype)
        if self.taps:
            panels = stored.reshape(whole.groups, -1, whole.taps, whole.inner, whole.lanes).take(self.taps, 2)
            turned = panels.transpose(0, 3, 1, 4, 2).reshape(whole.groups, whole.inner, -1, len(self.taps))
            self.packing.pack(turned[:, :, : whole.rows].reshape(self.packing.shape), packed)
        return packed


class PanelWeights(NamedTuple):
    """The owner of a thin Linear layer's weights, in the panels that the GPU's kernels read."""

    parameter: Parameter

    @property
    def packing(self) -> Packing:
        return Packing.panels(*self.parameter.shape)

    @property
    def storage(self) -> NDArray[Any]:
        """A new array each time."""
        packed = np.zeros(self.packing.size, self.parameter.storage.dtype)
        self.packing.pack(self.parameter.read(), packed)
        return packed


Repacked = PhaseWeights | PanelWeights


def view_of(weights: Repacked, name: str) -> View:
    element, size = weights.parameter.element, weights.packing.size
    return View.dense(Buffer(name, element.nbytes(size), owner=weights, element=element), (1, 1, size))
