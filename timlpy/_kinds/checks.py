"""The checks of arguments that several families share."""

from __future__ import annotations

from typing import Any

from timlpy._layers.layer import SEQUENCE, Layer
from timlpy._support.checks import Checker

Sizes = int | tuple[int, ...]  # one for all directions, or one for each


def as_pair(extent: Any) -> tuple[Any, ...]:
    return extent if isinstance(extent, tuple) else (extent, extent)


def spread(check: Checker, what: str, extent: Any, rank: int, neutral: int) -> tuple[Any, ...]:
    """An extent as (row, col), or as four sides. On a sequence, its col part is `neutral`."""
    if not isinstance(extent, tuple):
        return extent, neutral if rank == SEQUENCE else extent
    if rank == SEQUENCE and set(extent[1::2]) != {neutral}:
        expected = f"an integer, or have {neutral} for columns, because its input is a sequence"
        raise ValueError(check.message(what, expected, extent))
    return extent


def check_axis(check: Checker, axis: object) -> int:
    if (number := check.integer("axis", axis, -3, 3)) == 0:
        raise ValueError(check.message("axis", "one of a sample's (0 is the batch)", number))
    return number


def explain_axis(layer: Layer, axis: int) -> str:
    return f"axis {axis} is not one of a sample's (0 is the batch) in {layer._describe_inputs()}"


def explain_groups(layer: Layer) -> str:
    return f"groups={layer._settings.groups} does not divide the channels of {layer._describe_inputs()}"


def explain_vector(layer: Layer) -> str:
    return f"expected an image or a sequence, found {layer._describe_inputs()}; Reshape it first"
