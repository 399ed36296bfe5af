"""Kernel arguments, packed as the structs of kernels/common.cl."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from timlpy._compiler.blocking import ceil_div
from timlpy._ir import FLOAT16, View, Window

_PRESENT, _IS_HALF, _IN_FOURS = 1, 2, 4
_LARGEST_FLOAT = 3.4028234663852886e38

Arguments = tuple[Any, ...]


class Map(NamedTuple):
    """A (sample, row, col, channel) tensor on the device. The offset and the strides count elements."""

    memory: Any
    offset: int
    half: bool
    rows: int
    cols: int
    channels: int
    sample_stride: int
    row_stride: int
    col_stride: int
    channel_stride: int = 1

    @classmethod
    def dense(cls, memory: Any, offset: int, rows: int, cols: int, channels: int, half: bool = False) -> Map:
        return cls(
            memory, offset, half, rows, cols, channels, rows * cols * channels, cols * channels, channels
        )

    @classmethod
    def of(cls, view: View, memory: Any, start: int, time: int = 0) -> Map:
        """A view at one turn of its loop, where its buffer begins `start` bytes into `memory`."""
        offset = (start + view.offset + time * view.time_step) // view.element.size
        strides = view.sample_stride, view.row_stride, view.col_stride, view.channel_stride
        return cls(memory, offset, view.element == FLOAT16, *view.shape, *strides)

    @property
    def in_fours(self) -> bool:
        steps = (self.offset, self.channels, self.sample_stride, self.row_stride, self.col_stride)
        return self.channel_stride == 1 and not any(step % 4 for step in steps)


class Sink(NamedTuple):
    """A map, written as clamp(y * scale + shift + addend, low, high)."""

    map: Map
    scale: Map | None = None
    shift: Map | None = None
    addend: Map | None = None
    low: float = float("-inf")
    high: float = float("inf")


def ints(*values: int) -> bytes:
    return struct.pack(f"={len(values)}I", *(value & 0xFFFFFFFF for value in values))


def floats(*values: float) -> bytes:
    narrowed = (value * float("inf") if abs(value) > _LARGEST_FLOAT else value for value in values)
    return struct.pack(f"={len(values)}f", *narrowed)


def divisor(d: int) -> tuple[int, int]:
    """Granlund and Montgomery's multiplier and shift, which divide any n below 2**31 exactly."""
    shift = (d - 1).bit_length()
    return (((1 << shift) - d) << 32) // d + 1, shift


def _flags(m: Map, fours: bool) -> int:
    return _PRESENT | _IS_HALF * m.half | _IN_FOURS * (fours and m.in_fours)


def map_of(m: Map | None, fours: bool = True) -> Arguments:
    """Without `fours`, the kernel may start at any channel, so that no access is sure to be aligned."""
    if m is None:
        return None, ints(0, 0, 0, 0, 0, 0)
    strides = m.sample_stride, m.row_stride, m.col_stride, m.channel_stride
    return m.memory, ints(m.offset, _flags(m, fours), *strides)


def array_of(m: Map | None, fours: bool = True) -> Arguments:
    return (None, ints(0, 0)) if m is None else (m.memory, ints(m.offset, _flags(m, fours)))


def sink_of(sink: Sink, fours: bool = True) -> Arguments:
    arrays = (part for m in (sink.scale, sink.shift, sink.addend) for part in array_of(m, fours))
    return *map_of(sink.map, fours), *arrays, floats(sink.low), floats(sink.high)


def extent_of(m: Map, samples: int) -> bytes:
    divisors = *divisor(m.rows), *divisor(m.cols), *divisor(ceil_div(m.channels, 4))
    return ints(samples * m.rows * m.cols, m.rows, m.cols, m.channels, *divisors)


def window_of(w: Window, source: Map) -> bytes:
    steps = w.row_stride, w.col_stride, w.row_dilation, w.col_dilation
    return ints(source.rows, source.cols, w.rows, w.cols, *steps, w.top, w.left)
