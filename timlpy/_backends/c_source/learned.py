"""The learned bytes, which begin a training arena: a head, the weights, the optimiser's state and a checksum.

The head is two words of the model's fingerprint, one that names the layout, one for the length, and two
for the number of steps so far. Everything is little-endian.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from timlpy._backends.c_source.fingerprint import fingerprint
from timlpy._compiler import Request
from timlpy._compiler.emit.learning import learned_parameters
from timlpy._compiler.plan.search import Held
from timlpy._ir import Buffer, Outside
from timlpy._model.state import moments_bytes
from timlpy._support.sizes import round_up

HEAD = struct.Struct("<4IQ")
# Each layout's word, and a target that has it: rows of weights, or the library's panels.
LAYOUTS = {1: "portable", 16: "neon"}
# Added to the layout's word. The bytes that 0.1.0 stored lack it, and end before the checksum.
HAS_CHECKSUM = 0x100
CHECKSUM_BYTES = 16


class Learned:
    """`offsets` has the place of each parameter that training changes, and of each one's "moments"."""

    def __init__(self, request: Request) -> None:
        self.request, self.layout = request, request.target.convolutions.panel
        self.head_bytes = round_up(HEAD.size, request.alignment) * request.training
        self.first_values = [
            Buffer(each.label, request.stored(each).nbytes, owner=each, element=each.element)
            for each in request.changed
        ]
        self._moments = [
            Buffer(
                f"{key} moments",
                moments_bytes(request.stored(each), request.slots),
                owner=Outside("moments", key),
            )
            for key, each in learned_parameters(request).items()
            if request.slots
        ]
        self.offsets: dict[object, int] = {}
        self.nbytes = self.head_bytes
        for buffer in (*self.first_values, *self._moments):
            self.offsets[buffer.owner] = self.nbytes
            self.nbytes += buffer.nbytes
        self.values_end = self.nbytes
        self.nbytes += round_up(CHECKSUM_BYTES, request.alignment) * request.training

    def blocks(self) -> Iterator[Held]:
        if self.request.training:
            around = self.head_bytes + self.nbytes - self.values_end
            yield Held("head and checksum of the learned bytes", "parameters", around)
        yield from (Held(buffer.name, "parameters", buffer.nbytes) for buffer in self.first_values)
        yield from (Held(buffer.name, "optimizer_state", buffer.nbytes) for buffer in self._moments)

    @cached_property
    def head(self) -> tuple[int, ...]:
        """Its first four words."""
        model = fingerprint(self.request.unnarrowed.layers, set(self.request.changed), self.request.slots)
        return *struct.unpack("<2I", model[:8]), self.layout | HAS_CHECKSUM, self.nbytes


def checksum(data: bytes) -> bytes:
    """As `checksum_of` in csrc/targets/exported/learned.h."""
    sums = np.frombuffer(data, "<u4").cumsum(dtype=np.uint64)
    return struct.pack("<2Q", sums[-1], sums.sum())
