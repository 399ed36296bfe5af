"""The order of an LSTM's gates: ONNX has i, o, f, c where we have i, f, g, o."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def gates_to_onnx(rows: Floats, cifg: bool) -> Floats:
    """Reorder weights or biases. CIFG's i = 1 - sigmoid(z) is sigmoid(-z): the forget gate, negated."""
    if cifg:
        forget, cell, output = np.split(rows, 3)
        entry = -forget
    else:
        entry, forget, cell, output = np.split(rows, 4)
    return np.concatenate([entry, output, forget, cell])


def peepholes_to_onnx(rows: Floats, cifg: bool) -> Floats:
    forget, output = rows[-2:]
    return np.concatenate([-forget if cifg else rows[0], output, forget])


def gates_from_onnx(rows: Floats, cifg: bool) -> Floats:
    """The inverse of `gates_to_onnx`. With `cifg`, the input gate alone defines the coupled pair."""
    entry, output, forget, cell = np.split(rows, 4)
    return np.concatenate([-entry, cell, output] if cifg else [entry, forget, cell, output])


def peepholes_from_onnx(rows: Floats, cifg: bool) -> Floats:
    entry, output, forget = np.split(rows, 3)
    return np.stack([-entry, output] if cifg else [entry, forget, output])


def are_coupled(rows: Floats, gates: int) -> bool:
    """Whether ONNX rows of so many gates hold a forget gate that is the input gate, negated."""
    parts = np.split(rows, gates)
    return np.array_equal(parts[2], -parts[0])
