"""An op's views and windows: changing them, and what kernels are told of them in 32-bit words."""

from __future__ import annotations

import struct
from typing import Any

from timlpy._ir import Sink, Source, View, Window
from timlpy._numbers.formats import FLOAT16
from timlpy._support.sizes import ceil_div

_PRESENT, _IS_HALF, _IN_FOURS = 1, 2, 4
_LARGEST_FLOAT = 3.4028234663852886e38


def ints(*values: int) -> bytes:
    return struct.pack(f"={len(values)}I", *(value & 0xFFFFFFFF for value in values))


def floats(*values: float) -> bytes:
    narrowed = (value * float("inf") if abs(value) > _LARGEST_FLOAT else value for value in values)
    return struct.pack(f"={len(values)}f", *narrowed)


def divisor(d: int) -> tuple[int, int]:
    """Granlund and Montgomery's multiplier and shift, which divide any n below 2**31 exactly."""
    shift = (d - 1).bit_length()
    return (((1 << shift) - d) << 32) // d + 1, shift


def in_fours(view: View) -> bool:
    """Whether its channels lie side by side, in whole and aligned fours."""
    first = view.element.count_in(view.offset)
    steps = first, view.channels, view.sample_stride, view.row_stride, view.col_stride
    return view.channel_stride == 1 and not any(step % 4 for step in steps)


def plain_map(value: View | Source | None, kernel: str) -> View | None:
    if not isinstance(value, Source):
        return value
    if not value.plain:
        raise NotImplementedError(f"the GPU's {kernel} cannot scale or clamp a map as it reads it")
    return value.map


def words_of(view: View | None) -> tuple[int, ...]:
    """Its offset in elements, its flags, and its strides for sample, row, col and channel."""
    if view is None:
        return (0,) * 6
    flags = _PRESENT | _IS_HALF * (view.element == FLOAT16) | _IN_FOURS * in_fours(view)
    strides = view.sample_stride, view.row_stride, view.col_stride, view.channel_stride
    return view.element.count_in(view.offset), flags, *strides


def extent_of(view: View, samples: int) -> bytes:
    divisors = *divisor(view.rows), *divisor(view.cols), *divisor(ceil_div(view.channels, 4))
    return ints(samples * view.rows * view.cols, *view.shape, *divisors)


def window_of(w: Window, over: View) -> bytes:
    steps = w.row_stride, w.col_stride, w.row_dilation, w.col_dilation
    return ints(over.rows, over.cols, w.rows, w.cols, *steps, w.top, w.left)


def channels_of(sink: Sink, first: int, count: int) -> Sink:
    views = {name: view for name, view in sink._asdict().items() if isinstance(view, View)}
    changes: dict[str, Any] = {name: view.shifted(first, channels=count) for name, view in views.items()}
    return sink._replace(**changes)
