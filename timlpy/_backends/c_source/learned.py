"""The learned bytes, with which a training arena begins: a head, the weights, and the optimiser's state.

The head is two words of the model's fingerprint, one that names the layout, one for the length, and two
for the number of steps so far. Everything is little-endian.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from timlpy._compiler import Request
from timlpy._compiler.blocking import round_up
from timlpy._compiler.learning import learned_parameters
from timlpy._compiler.search import Held
from timlpy._ir import Buffer, Outside
from timlpy._layers.known import read_rows
from timlpy._model.state import moments_bytes

HEAD = struct.Struct("<4IQ")
# Each layout's word, and a target that has it: rows of weights, or the library's panels.
LAYOUTS = {1: "portable", 16: "neon"}


class Learned:
    """`offsets` has the place of each parameter that training changes, and of each one's "moments"."""

    def __init__(self, request: Request) -> None:
        self.request, self.layout = request, 1 if request.is_direct else 16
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

    def blocks(self) -> Iterator[Held]:
        yield from [Held("head of the learned bytes", "parameters", self.head_bytes)] * self.request.training
        yield from (Held(buffer.name, "parameters", buffer.nbytes) for buffer in self.first_values)
        yield from (Held(buffer.name, "optimizer_state", buffer.nbytes) for buffer in self._moments)

    @cached_property
    def head(self) -> tuple[int, ...]:
        """Its first four words. The model is the layers, which of them learn, and the others' weights."""
        request, digest = self.request, hashlib.sha256()
        places, changed = (
            {layer.name: index for index, layer in enumerate(request.layers)},
            set(request.changed),
        )
        for layer in request.layers:
            settings = {key: _plain(value) for key, value in layer._arguments().items()}
            numbers = layer._quantized and layer._quantized.described()
            sources = [places[name] for name in layer.inputs]
            digest.update(
                repr((layer._kind, sorted(settings.items()), sources, numbers, request.slots)).encode()
            )
            for parameter in layer._parameters.values():
                digest.update(repr((parameter.shape, parameter in changed)).encode())
                for piece in () if parameter in changed else read_rows(parameter):
                    digest.update(np.ascontiguousarray(piece).tobytes())
        return *struct.unpack("<2I", digest.digest()[:8]), self.layout, self.nbytes


def _plain(value: Any) -> Any:
    return np.asarray(value, np.float32).tolist() if isinstance(value, (np.ndarray, tuple, list)) else value
