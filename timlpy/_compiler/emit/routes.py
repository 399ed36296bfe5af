"""Where a tensor's values lie, and the copies that put them in another order.

An image is (channel, row, col) to the user and channels-last in memory, so some reshapes copy.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import NamedTuple

from timlpy._compiler.emit.builder import Builder
from timlpy._ir import Shape, View

Sizes = tuple[int, ...]
_Axis = tuple[int, int, int]  # its size, and its strides before and after

_AXES_OF_A_COPY = 3
_MOST_COPIES = 64  # that a route may take, for the axes that one copy lacks

# By a sample's rank: which of (row, col, channel) each of its axes is.
STORED_AXES = {1: (2,), 2: (0, 2), 3: (2, 0, 1)}


def stored_order(values: Sizes, otherwise: int) -> Shape:
    """A value for each of a sample's axes, as (row, col, channel)."""
    by_axis = dict(zip(STORED_AXES[len(values)], values, strict=True))
    return by_axis.get(0, otherwise), by_axis.get(1, otherwise), by_axis[2]


def stored_shape(shape: Sizes) -> Shape:
    return stored_order(shape, 1)


def c_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stored_strides(shape: Sizes) -> Sizes:
    return (1, shape[2] * shape[0], shape[0]) if len(shape) == 3 else c_strides(shape)


class Route(NamedTuple):
    """A tensor of `sizes`, by its strides where it is and where it goes."""

    sizes: Sizes
    before: Sizes
    after: Sizes

    @classmethod
    def _along(cls, axes: list[_Axis]) -> Route:
        return cls(*zip(*axes, strict=True))

    @property
    def stays(self) -> bool:
        return all(size == 1 or before == after for size, before, after in zip(*self, strict=True))

    def back(self) -> Route:
        return Route(self.sizes, self.after, self.before)

    def then(self, other: Route) -> Route | None:
        """One route for two in a row, through a dense tensor; None where their axes cut it differently."""
        first, second = self._axes(), other._axes()
        cuts = sorted({axis[2] for axis in first} | {axis[1] for axis in second} | {math.prod(self.sizes)})
        if any(larger % smaller for smaller, larger in itertools.pairwise(cuts)):
            return None
        axes = [(1, 1, 1)]
        for stride, end in itertools.pairwise(cuts):
            _, before, middle = max((axis for axis in first if axis[2] <= stride), key=lambda axis: axis[2])
            _, between, after = max((axis for axis in second if axis[1] <= stride), key=lambda axis: axis[1])
            axes.append((end // stride, before * stride // middle, after * stride // between))
        whole = Route._along(axes)
        return whole if math.prod(axis[0] for axis in whole._split()[0]) <= _MOST_COPIES else None

    def copy(self, e: Builder, source: View, target: View) -> None:
        """Both views give only where the tensor starts, and how far apart the samples are."""
        outer, axes = self._split()
        sizes, *strides = zip(*[(1, 0, 0)] * (_AXES_OF_A_COPY - len(axes)), *axes, strict=True)
        work = math.prod(sizes) * (1 if axes[-1][1:] == (1, 1) else 6)
        for indices in itertools.product(*(range(axis[0]) for axis in outer)):
            starts = (
                sum(index * axis[side] for index, axis in zip(indices, outer, strict=True)) for side in (1, 2)
            )
            before, after = map(View.strided, (source, target), (sizes, sizes), strides, starts)
            e.copy(work, input=before, output=after)

    def _axes(self) -> list[_Axis]:
        """Those longer than 1, merged where they follow one another on both sides."""
        axes: list[_Axis] = []
        for size, before, after in sorted(zip(*self, strict=True), key=lambda axis: abs(axis[2])):
            if axes and (before, after) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
                axes[-1] = axes[-1][0] * size, *axes[-1][1:]
            elif size > 1:
                axes.append((size, before, after))
        return axes or [(1, 1, 1)]

    def _split(self) -> tuple[list[_Axis], list[_Axis]]:
        """The shortest axes, which take a copy for each index, and those within a copy."""
        axes = sorted(self._axes(), key=operator.itemgetter(0))
        outer, inner = axes[:-_AXES_OF_A_COPY], axes[-_AXES_OF_A_COPY:]
        # Innermost goes an axis that is contiguous on both sides, or else a long one that is on either.
        return outer, sorted(inner, key=lambda axis: (axis[1:] == (1, 1), 1 in axis[1:], axis[0]))


def in_c_order(view: View, shape: Sizes) -> View:
    """The same map in a buffer that holds it as users write it, in `shape`."""
    rows, cols, channels = stored_order(c_strides(shape), 0)
    return view._replace(row_stride=rows, col_stride=cols, channel_stride=channels)


def to_c_order(shape: Sizes) -> Route:
    return Route(shape, stored_strides(shape), c_strides(shape))


def copy(e: Builder, source: View, target: View) -> None:
    """Between two views of one shape."""
    if not e.rows:
        Route(source.shape, source.strides, target.strides).copy(e, source, target)
        return
    if target.channel_stride != 1 and target.cols > target.channels:  # the longer axis goes innermost
        shape = target.rows, target.channels, target.cols
        source, target = (
            view.strided(shape, (view.row_stride, view.channel_stride, view.col_stride))
            for view in (source, target)
        )
    e.copy(source.size, input=source, output=target)
