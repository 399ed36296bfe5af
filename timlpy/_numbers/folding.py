"""Folds a BatchNorm or a Scale into one factor and one shift for each channel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def fold_affine(
    weight: Any = 1, bias: Any = 0, running_mean: Any = 0, running_var: Any = None, eps: float = 0.0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The factors and shifts of (x - running_mean) / sqrt(running_var + eps) * weight + bias.

    The arrays have the names of a layer's parameters; a Scale has no statistics. The arithmetic is in their
    own type, so pass float64 for results that will be rounded again.
    """
    factors = weight if running_var is None else weight / np.sqrt(running_var + eps)
    return np.asarray(factors), np.asarray(bias - running_mean * factors)
