"""What training carries from step to step, beside the weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.weights import Parameter
from timlpy._support.blocks import Block, LazyBlock


def moments_bytes(parameter: Parameter, slots: int) -> int:
    """What `slots` tensors of a parameter's optimiser state take, and so also where the next one starts."""
    return slots * parameter.nbytes


class SavedMoments(Protocol):
    """Optimiser state that was loaded, and waits outside memory."""

    def pieces(self, slot: int) -> Iterator[NDArray[np.float32]]: ...

    def fill(self, slot: int, storage: NDArray[np.float32]) -> None: ...


class Moments(LazyBlock):
    """One parameter's optimiser state: `slots` tensors in its packing, which began at step `first_step`."""

    def __init__(
        self, parameter: Parameter, slots: int, first_step: int, saved: SavedMoments | None = None
    ) -> None:
        super().__init__(moments_bytes(parameter, slots))
        self.slots = slots
        self.first_step = first_step
        self.saved = saved
        self._slot_bytes = moments_bytes(parameter, 1)

    def storage(self, slot: int) -> NDArray[np.float32]:
        """One of the tensors, flat."""
        return self._slot(self.block, slot)

    @property
    def block(self) -> Block:
        """The block. From its first use on, it alone holds the state."""
        block = super().block
        self.saved = None
        return block

    def _slot(self, block: Block, slot: int) -> NDArray[np.float32]:
        return block.array[slot * self._slot_bytes : (slot + 1) * self._slot_bytes].view(np.float32)

    def _initialise(self, block: Block) -> None:
        if self.saved is not None:
            for slot in range(self.slots):
                self.saved.fill(slot, self._slot(block, slot))


class Progress:
    """How far training has come. The seed, the step and the epoch key every random draw."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.step = 0
        self.epoch = 0
        self.moments: dict[str, Moments] = {}  # by state_dict key
