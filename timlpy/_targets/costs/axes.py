"""Where the windows along one axis of a map meet its padding."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from timlpy._ir import View, Window
from timlpy._support.sizes import ceil_div


class Stretch(NamedTuple):
    """Some outputs whose windows have the same taps inside the input."""

    outputs: int
    taps: int


class Axis(NamedTuple):
    """`size` is the input's, and `step` its stride in elements."""

    outputs: range
    taps: int
    stride: int
    dilation: int
    padding: int
    size: int
    step: int

    def inputs_under(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def inner(self) -> range:
        """The outputs whose windows are wholly inside."""
        first = min(max(ceil_div(self.padding, self.stride), self.outputs.start), self.outputs.stop)
        end = (self.size + self.padding - self.inputs_under(1)) // self.stride + 1
        return range(first, max(min(end, self.outputs.stop), first))

    @property
    def inputs(self) -> int:
        """From the first that a window covers to the last."""
        first = self.outputs.start * self.stride - self.padding
        return max(min(first + self.inputs_under(len(self.outputs)), self.size) - max(first, 0), 0)

    @property
    def taps_inside(self) -> int:
        """Of all outputs."""
        return sum(outputs * taps for outputs, taps in stretches(self))


def axes_of(x: View, y: View, w: Window, rows: range) -> tuple[Axis, Axis]:
    return (
        Axis(rows, w.rows, w.row_stride, w.row_dilation, w.top, x.rows, x.row_stride),
        Axis(range(y.cols), w.cols, w.col_stride, w.col_dilation, w.left, x.cols, x.col_stride),
    )


@functools.lru_cache(1024)
def stretches(axis: Axis) -> tuple[Stretch, ...]:
    inner = axis.inner
    found = [Stretch(len(inner), axis.taps)] if inner else []
    for output in (*range(axis.outputs.start, inner.start), *range(inner.stop, axis.outputs.stop)):
        origin = output * axis.stride - axis.padding
        first = max(ceil_div(-origin, axis.dilation), 0)
        end = min(ceil_div(axis.size - origin, axis.dilation), axis.taps)
        found.append(Stretch(1, max(end - first, 0)))
    return tuple(found)


@functools.lru_cache(1024)
def turned_stretches(axis: Axis) -> tuple[Stretch, ...]:
    """Those of a convolution that is turned round, in which a stretch's outputs lie a stride apart."""

    def taps_over(output: int) -> list[int]:
        places = (output + axis.padding - tap * axis.dilation for tap in range(axis.taps))
        inputs = range(0, axis.size * axis.stride, axis.stride)
        return [tap for tap, place in enumerate(places) if place in inputs]

    return tuple(
        Stretch(len(list(outputs)), len(taps))
        for phase in range(axis.stride)
        for taps, outputs in itertools.groupby(axis.outputs[phase :: axis.stride], taps_over)
    )
