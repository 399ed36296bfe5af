"""Giving a constant or a view another shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported, check_rank
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._support.mapped import in_pieces, is_uniform


def reshaped(allowance: Allowance, x: Array | TensorView, shape: Sequence[int]) -> Array | TensorView:
    check_rank(shape)
    if isinstance(x, np.ndarray) and not (is_uniform(x) or (x.flags.c_contiguous and x.size)):
        allowance.spend(shape, x.itemsize)
        x = allowance.spool.keep(functools.partial(in_pieces, x), x.size, x.dtype)
    return x.reshape(shape)


def completed(shape: list[int], before: Sequence[int]) -> list[int]:
    """A shape with its -1 worked out, for a tensor that has the shape `before`."""
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise Unsupported(f"the shape {shape[:20]}; expected positive sizes and at most one -1")
    return [math.prod(before) // -math.prod(shape) if size == -1 else size for size in shape]


def without(shape: Sequence[int], axes: Collection[int]) -> list[int]:
    return [size for axis, size in enumerate(shape) if axis not in axes]


def squeezed(shape: Sequence[int], axes: Collection[int]) -> list[int]:
    """Naming no axes names all those of size 1."""
    return without(shape, axes) if axes else [size for size in shape if size != 1]


def shuffled(x: TensorView, split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> TensorView:
    """Splits the axes after the first, puts them in another `order`, and joins them again."""
    return x.reshape((x.shape[0], *split)).transpose((0, *order)).reshape((x.shape[0], *shape))
