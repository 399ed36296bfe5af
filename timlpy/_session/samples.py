"""The caller's samples: checked as a whole, and converted, if at all, a batch at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.engine import READABLE
from timlpy._support.checks import Checker
from timlpy.layers import Input

Rows = slice | NDArray[np.int64]


class Samples:
    """What one Input layer takes."""

    def __init__(self, layer: Input) -> None:
        self.name = layer.name
        self.shape = layer._raw_shape

    def check(self, x: Any) -> NDArray[Any]:
        """`x` as an array of one or more raw samples."""
        if type(x) is not np.ndarray or x.dtype.kind not in "biuf":
            if isinstance(x, np.ndarray) and x.dtype.kind not in "biuf":
                raise TypeError(f"{self.name}: expected samples of real numbers, found the dtype {x.dtype}")
            x = Checker(self.name).array("x", x)
        if x.shape[1:] != self.shape:
            expected = ", ".join(map(str, ("samples", *self.shape)))
            raise ValueError(f"{self.name}: expected x of shape ({expected}), found {x.shape}{self._hint(x)}")
        if not len(x):
            raise ValueError(f"{self.name}: expected at least one sample, found x of shape {x.shape}")
        if x.dtype.byteorder not in "=|" and x.dtype.isnative:  # spelled out, as by ctypes and HDF5
            x = x.view(x.dtype.newbyteorder("="))
        return x  # type: ignore[no-any-return]

    def _hint(self, x: NDArray[Any]) -> str:
        if x.shape == self.shape:
            return "; for one sample, pass x[None]"
        if len(self.shape) == 3 and x.shape[1:] == (*self.shape[1:], self.shape[0]):
            return "; channels come first, so pass x.transpose(0, 3, 1, 2)"
        if (1, *x.shape[1:]) == self.shape:
            return "; add the channel axis with x[:, None]"
        return ""


def readable(x: NDArray[Any]) -> NDArray[Any]:
    """One batch in a form that the engine reads in place."""
    if x.dtype in READABLE and x.flags.aligned:
        return x
    with np.errstate(all="ignore"):
        return x.astype(np.float32)


def pick(x: NDArray[Any], rows: Rows) -> tuple[NDArray[Any], NDArray[np.int64] | None]:
    """The engine's `x` and `order` for some rows. They are gathered only if they must be converted."""
    if isinstance(rows, slice) or x.dtype not in READABLE or not x.flags.aligned:
        return readable(x[rows]), None
    return x, rows
