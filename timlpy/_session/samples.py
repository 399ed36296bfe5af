"""The caller's samples: checked as a whole, and never copied."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.checks import Checker, listed_names
from timlpy.layers import Input

Arrays = tuple[NDArray[Any], ...]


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
        return x  # type: ignore[no-any-return]

    def _hint(self, x: NDArray[Any]) -> str:
        if x.shape == self.shape:
            return "; for one sample, pass x[None]"
        if len(self.shape) == 3 and x.shape[1:] == (*self.shape[1:], self.shape[0]):
            return "; channels come first, so pass x.transpose(0, 3, 1, 2)"
        if (1, *x.shape[1:]) == self.shape:
            return "; add the channel axis with x[:, None]"
        return ""


class Inputs:
    """What a network takes as `x`."""

    def __init__(self, layers: Sequence[Input]) -> None:
        self.each = [Samples(layer) for layer in layers]
        self.names = [layer.name for layer in layers]

    def check(self, x: Any) -> Arrays:
        """An array for each Input, all with the same number of samples."""
        if len(self.each) == 1 and (type(x) is np.ndarray or not isinstance(x, Mapping)):
            return (self.each[0].check(x),)
        given = by_name("x", x, self.names, "input")
        arrays = tuple(samples.check(value) for samples, value in zip(self.each, given, strict=True))
        for name, array in zip(self.names, arrays, strict=True):
            if len(array) != len(arrays[0]):
                raise ValueError(
                    f"{name}: found {len(array)} samples, but {self.names[0]} has {len(arrays[0])}"
                )
        return arrays


def by_name(
    what: str, given: Any, names: Sequence[str], role: str, ignored: Collection[str] = ()
) -> list[Any]:
    """The values of a dict that has exactly these names, in their order."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"Network: {what} must be a dict with an array for each {role}, {listed_names(names)}; "
            f"found {type(given).__name__}"
        )
    faults = []
    if missing := [name for name in names if name not in given]:
        faults.append(f"has nothing for {listed_names(missing)}")
    if stray := [key for key in given if key not in names and key not in ignored]:
        faults.append(f"has {listed_names(stray)}")
    if faults:
        advice = "; a loss_weight of 0 leaves an output untrained" * (role == "output" and bool(missing))
        raise ValueError(
            f"Network: {what} {', and '.join(faults)}; the {role}s are {listed_names(names)}{advice}"
        )
    return [given[name] for name in names]
