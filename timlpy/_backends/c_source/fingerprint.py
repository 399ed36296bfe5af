"""A hash that tells one model from another. Learned bytes begin with it, so it must never change."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from timlpy._layers.known import read_rows
from timlpy._layers.weights import Parameter
from timlpy.layers import Layer


def fingerprint(layers: Sequence[Layer], changed: Collection[Parameter] = (), slots: int = 0) -> bytes:
    """Of the layers, which weights training changes, the others' values, and the optimiser's `slots`."""
    digest, places = hashlib.sha256(), {layer.name: index for index, layer in enumerate(layers)}
    for layer in layers:
        settings = {key: _plain(value) for key, value in layer._arguments().items()}
        numbers = layer._quantized and layer._quantized.described()
        sources = [places[name] for name in layer.inputs]
        digest.update(repr((layer._kind, sorted(settings.items()), sources, numbers, slots)).encode())
        for parameter in layer._parameters.values():
            digest.update(repr((parameter.shape, parameter in changed)).encode())
            for piece in () if parameter in changed else read_rows(parameter):
                digest.update(np.ascontiguousarray(piece).tobytes())
    return digest.digest()


def _plain(value: Any) -> Any:
    return np.asarray(value, np.float32).tolist() if isinstance(value, (np.ndarray, tuple, list)) else value
