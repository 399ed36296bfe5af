"""What training carries from step to step, beside the weights."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.c_layer import keyed_hash
from timlpy._layers.known import KnownValues
from timlpy._layers.weights import Parameter
from timlpy._model.best import Best
from timlpy._numbers.packing import Packing
from timlpy._support.blocks import Block, LazyBlock, aligned
from timlpy._support.checks import is_finite
from timlpy._support.mapped import Spool, in_pieces


def moments_bytes(parameter: Parameter, slots: int, compact: bool = False) -> int:
    """What `slots` tensors of a parameter's optimiser state take, and so also where the next one starts."""
    return slots * (aligned(parameter.nbytes // 2) if compact else parameter.nbytes)


def _widened(values: NDArray[Any]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, so a compact state holds its bits."""
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values


def _narrowed(values: NDArray[Any]) -> NDArray[np.uint16]:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return np.asarray((np.minimum(bits, 0xFFFF7FFF) + 0x8000) >> 16, np.uint16)


class ParkedMoments(NamedTuple):
    """One parameter's optimiser state, on disk until training needs it: a spooled array for each slot."""

    packing: Packing
    slots: list[NDArray[Any]]

    def pieces(self, slot: int) -> Iterator[NDArray[np.float32]]:
        """The values of a slot, in order."""
        return in_pieces(self.slots[slot])

    def fill(self, slot: int, storage: NDArray[Any]) -> None:
        """Put a slot's values into the memory that training has made for it."""
        for start, rows in KnownValues(self.slots[slot]).rows():
            self.packing.pack(_narrowed(rows) if storage.dtype == np.uint16 else rows, storage, start)
            del rows  # before the next are gathered


class Moments(LazyBlock):
    """One parameter's optimiser state: `slots` tensors in its packing, which began at step `first_step`.

    If `compact`, they are bfloat16.
    """

    def __init__(
        self,
        parameter: Parameter,
        slots: int,
        first_step: int,
        saved: ParkedMoments | None = None,
        *,
        compact: bool = False,
    ) -> None:
        super().__init__(moments_bytes(parameter, slots, compact))
        self.slots = slots
        self.first_step = first_step
        self.saved = saved
        self._parameter = parameter
        self._compact = compact
        self._slot_bytes = moments_bytes(parameter, 1, compact)

    def is_finite(self) -> bool:
        if not self._compact:
            return is_finite(self.block.array.view(np.float32))
        return all(is_finite(piece) for slot in range(self.slots) for piece in self.pieces(slot))

    def storage(self, slot: int) -> NDArray[Any]:
        """One of the tensors, flat."""
        return self._slot(self.block, slot)

    def pieces(self, slot: int) -> Iterator[NDArray[np.float32]]:
        """One of the tensors in PyTorch's order, wherever it is."""
        if self.saved is not None:
            return self.saved.pieces(slot)
        packing, storage = self._parameter.packing, self.storage(slot)
        return (_widened(packing.unpack(storage, start, stop)) for start, stop in packing.pieces())

    def parked(self, spool: Spool) -> Moments:
        """The same state, outside memory."""
        if not self.allocated:
            return self
        parameter = self._parameter
        slots = [
            spool.keep(functools.partial(self.pieces, slot), parameter.count, np.float32).reshape(
                parameter.shape
            )
            for slot in range(self.slots)
        ]
        saved = ParkedMoments(parameter.packing, slots)
        return Moments(parameter, self.slots, self.first_step, saved, compact=self._compact)

    @property
    def block(self) -> Block:
        """The block. From its first use on, it alone holds the state."""
        block = super().block
        self.saved = None
        return block

    def _slot(self, block: Block, slot: int) -> NDArray[Any]:
        stored = block.array[slot * self._slot_bytes : (slot + 1) * self._slot_bytes]
        return stored.view(np.uint16 if self._compact else np.float32)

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
        self.best: Best | None = None  # of a run with patience that has not ended

    @property
    def key(self) -> int:
        """A seed of any length in 64 bits."""
        seed, key = self.seed, self.seed % 2**64
        while seed := seed >> 64:
            key = keyed_hash(key, seed % 2**64)
        return key
