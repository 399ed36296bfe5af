"""Indices that a layer computes. A file has them as integers, and a network as floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView

_LARGEST = "largest index"


def index_along(x: TensorView, axis: int, kind: str) -> TensorView:
    """By a layer of this kind, which gives one index of its `axis` and leaves that a length of 1."""
    source, place = x.along(axis)
    step = Step(kind, (source,), (*source.shape[:place], 1, *source.shape[place + 1 :]), {"axis": place + 1})
    step.derived[_LARGEST] = x.shape[axis] - 1
    return x.resized(step, {axis: 1})


def are_indices_within(x: object, dtype: np.dtype[Any]) -> bool:
    """Whether `x` holds indices that all fit this type, so that a cast to it changes no value."""
    if not isinstance(x, TensorView) or dtype.kind not in "iu":
        return False
    step = x.step
    while step.kind in ("Reshape", "Transpose", "Slice") and not step.quantized:
        step = step.inputs[0]
    return _LARGEST in step.derived and step.derived[_LARGEST] <= np.iinfo(dtype).max
