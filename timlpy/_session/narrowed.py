"""When a network on the desktop predicts without its dead channels.

It keeps its whole weights, so narrower ones are copies that cost memory, and finding them costs time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from timlpy._compiler import Request
from timlpy._compiler.narrow.narrowing import narrowed_layers
from timlpy._layers.weights import Parameter
from timlpy._model.counts import multiply_adds
from timlpy._support.locks import ReadWriteLock
from timlpy.layers import Layer

_MOST_WEIGHTS = 1 << 23  # that a forecast may read
_LEAST_SAVING = 0.2  # of the multiply-adds
_LEAST_ZEROS = 0.1  # of them must be by zero, for a closer look
_SAMPLED = 1 << 10  # of each layer's weights
_TINY = 1e-20


class Narrowed:
    """The narrower layers of one network. Once it has run, a change to its weights ends them for good."""

    def __init__(self, weights: ReadWriteLock) -> None:
        self.layers: Sequence[Layer] = ()
        self._weights, self._version, self._is_settled = weights, weights.version, False

    def of(self, request: Request) -> Sequence[Layer]:
        """Those for the weights as they are now."""
        with self._weights.reading():
            if not self._is_settled and (self.is_outdated() or not self.layers):
                self.layers, self._version = _worthwhile(request), self._weights.version
            return () if self.is_outdated() else self.layers

    def is_outdated(self) -> bool:
        return bool(self.layers) and self._version != self._weights.version

    def settle(self, layers: Sequence[Layer]) -> None:
        """Keeps to these, which an engine has, so that forecasts agree with it."""
        self.layers, self._version, self._is_settled = layers, self._weights.version, True


def _worthwhile(request: Request) -> Sequence[Layer]:
    products = _products(request.layers)
    if sum(each._parameters["weight"].count for each in products) > _MOST_WEIGHTS:
        return ()
    work = {each.name: multiply_adds(each) for each in products}
    by_zero = sum(work[each.name] * _share_of_zeros(each._parameters["weight"]) for each in products)
    if by_zero <= _LEAST_ZEROS * sum(work.values()):
        return ()
    layers = narrowed_layers(request)
    saved = sum(work[each.name] - multiply_adds(each) for each in _products(layers))
    return layers if saved >= _LEAST_SAVING * sum(work.values()) else ()


def _products(layers: Iterable[Layer]) -> list[Layer]:
    return [each for each in layers if each._traits.mixes_channels and not each._traits.is_recurrent]


def _share_of_zeros(weight: Parameter) -> float:
    """From a sample of them, if they are in memory. A packing's unused lanes do not count."""
    if not weight.allocated:
        return 0
    stored = weight.storage[: weight.element.nbytes(weight.packing.size) // weight.storage.itemsize]
    sample = weight.element.unpack(stored[:: len(stored) // _SAMPLED * 2 + 1])
    share = np.count_nonzero(abs(sample.astype(np.float32)) > _TINY) / sample.size
    return float(1 - share * weight.packing.size / weight.count)
