"""Where NaN and infinity would otherwise pass in silence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.checks import is_finite


def first_not_finite(samples: NDArray[Any]) -> tuple[int, float] | None:
    """The first sample with a value that is not finite as a float32, and that value."""
    if is_finite(samples):
        return None
    start, stop = 0, len(samples)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if is_finite(samples[start:middle]) else (start, middle)
    with np.errstate(all="ignore"):
        least, most = samples[start].min(), samples[start].max()
    return start, float(most if is_finite(np.asarray(least)) else least)


def refuse_overflow(owner: str, inputs: Iterable[NDArray[Any]]) -> None:
    """For a float16 network whose result is not finite."""
    if all(map(is_finite, inputs)):
        raise FloatingPointError(
            f"{owner}: the result is not finite, though the samples are. float16 holds at most 65,504, "
            "and a map has probably passed that; scale the input, or use copy(dtype='float32')"
        )
