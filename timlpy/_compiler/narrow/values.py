"""Reads weights for a forecast, which must leave the network's memory as it is."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.known import read_rows
from timlpy._layers.weights import Parameter


class NotFiniteError(ArithmeticError):
    """A weight is NaN or infinite, which no channel that is left out may hide."""


def values_of(parameter: Parameter, start: int = 0, stop: int | None = None) -> NDArray[Any]:
    """These rows, in PyTorch's shape. If its recipe needs memory to give them, that is a copy's."""
    values = np.concatenate(list(read_rows(copy.copy(parameter), start, stop)), axis=None)
    if not np.isfinite(values).all():
        raise NotFiniteError
    return values.reshape(-1, *parameter.shape[1:])
