"""Gains: factors on a map's channels, so that small ones use more of the integers that all of them share.

They are stored as a byte for each channel, in eighths of an octave. No bytes means no gains.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_IN_AN_OCTAVE = 8
_FACTORS = np.array([2.0 ** (step / _IN_AN_OCTAVE) for step in range(256)], np.float32).astype(np.float64)


def stored_gains(factors: NDArray[Any]) -> bytes:
    """The largest that are at most these factors, which are 1 or more."""
    steps = np.searchsorted(_FACTORS, factors, side="right") - 1
    return steps.astype(np.uint8).tobytes() if steps.any() else b""


def factors_of(gains: bytes, channels: int) -> NDArray[np.float64]:
    return _FACTORS[np.frombuffer(gains, np.uint8)] if gains else np.ones(channels)


def ratios(present: bytes, wanted: bytes) -> NDArray[np.float32]:
    """What takes a map from one set of gains to another."""
    channels = len(present or wanted)
    return (factors_of(wanted, channels) / factors_of(present, channels)).astype(np.float32)


def on_columns(gains: bytes, groups: int, terms: int) -> NDArray[np.float64]:
    """An input's factors for the `terms` of each group's filters, in PyTorch's order."""
    factors = factors_of(gains, groups).reshape(groups, -1)
    return np.repeat(factors, terms // factors.shape[1], axis=1)
