"""Names the sample at which the op "screen" stopped a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.checks import is_finite
from timlpy.layers import Input


class SampleError(ValueError):
    """Its arguments are an Input's name, a sample's number, and what that sample holds."""

    def __str__(self) -> str:
        name, sample, value = self.args
        return (
            f"{name}: sample {sample} of x holds {value}, which no int8 value stands for; "
            "drop or replace such values"
        )

    def counted_from(self, first: int) -> SampleError:
        """The same for a batch that starts at sample `first` of the caller's."""
        name, sample, value = self.args
        return SampleError(name, first + sample, value)


def refusal_of(
    layers: Sequence[Input], arrays: Sequence[NDArray[Any]], order: Sequence[int] | NDArray[np.int64]
) -> ValueError:
    """The error for the first of the samples in `order` that is refused."""
    for place, row in enumerate(order):
        for layer, array in zip(layers, arrays, strict=True):
            with np.errstate(all="ignore"):
                ends = array[row].min(), array[row].max()
            for value in ends:
                if np.isnan(value) or not (layer._quantized or is_finite(np.asarray(value))):
                    return SampleError(layer.name, place, float(value))
    return ValueError(f"{layers[0].name}: x was changed while the network was reading it")
