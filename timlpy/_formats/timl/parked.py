"""Optimiser state that waits on disk until training needs it, so that predicting costs no memory for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.known import KnownValues
from timlpy._layers.weights import Packing
from timlpy._support.mapped import in_pieces


class ParkedMoments(NamedTuple):
    """One parameter's optimiser state: a spooled array for each slot, in PyTorch's shape."""

    packing: Packing
    slots: list[NDArray[Any]]

    def pieces(self, slot: int) -> Iterator[NDArray[np.float32]]:
        """The values of a slot, in order."""
        return in_pieces(self.slots[slot])

    def fill(self, slot: int, storage: NDArray[np.float32]) -> None:
        """Put a slot's values into the memory that training has made for it."""
        KnownValues(self.slots[slot])(self.packing, storage)
