"""Emits a depthwise convolution and the 1x1 convolution that reads it as one op, a box at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from timlpy._compiler.conv import blocking, tiled
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Convolution
from timlpy._ir import Blocking, Shape, Sink, Source, View, Window
from timlpy._numbers.packing import PANEL
from timlpy._runtime import SEGMENT, Isa
from timlpy._support.sizes import ceil_div, round_up

_MOST_CHANNELS = 512
_MOST_WEIGHTS = 1 << 16  # of the 1x1 convolution, which each box reads
_FEWEST_PIXELS = 256  # of a map
_BOX_FLOATS = 16 << 10
_LEAN_PIXELS, _LEAST_PIXELS, _MOST_PIXELS = 24, 48, 1024  # of a box
_SKIPPING_PIXELS = 128  # the fewest that pay for repacking the weights
_RUN = 8  # outputs along a row that share their inputs


class Half(NamedTuple):
    """One of the two layers. The depthwise one's map is only scratch, so its sink has the other's."""

    weights: View
    sink: Sink
    activation: Mapping[str, Any] | None


def pays(isa: Isa, before: Shape, between: Shape, after: Shape) -> bool:
    """For maps of these shapes. The first and the last are then held together, which must cost no memory."""
    (rows, cols, channels), outputs = between, after[2]
    has_kernels = isa.lanes <= channels <= _MOST_CHANNELS and 2 * outputs > isa.lanes and cols >= _RUN
    is_large = rows * cols >= max(_FEWEST_PIXELS, outputs) and channels * outputs <= _MOST_WEIGHTS
    return has_kernels and is_large and (before[0] * before[1] <= rows * cols or outputs <= channels)


def convolve(e: Builder, x: View, window: Window, depthwise: Half, pointwise: Half) -> None:
    y, addend = pointwise.sink.map, pointwise.sink.addend
    job = Convolution(Source(x), pointwise.sink)
    p, pitch = tiled.problem(e, job), round_up(x.channels, PANEL)
    skips = depthwise.sink.low == 0 and blocking.may_skip_zeros(p)
    b = _boxes(p, pitch, skips)
    pixels = b.rows * b.cols
    sizes = {"staged": pixels * pitch, "tables": 2 * (2 * pixels + x.channels)}
    if skips:
        sizes |= tiled.skipping_sizes(pixels, ceil_div(x.channels, SEGMENT))
    arguments: dict[str, Any] = {name: e.scratch(name, floats, p.shards) for name, floats in sizes.items()}
    for prefix, activation in ("between_", depthwise.activation), ("", pointwise.activation):
        if activation:
            arguments |= {prefix + name: value for name, value in {"activates": True, **activation}.items()}
    op = e.emit(
        "separable_conv",
        p.shards,
        (y, addend) if addend and addend.buffer is not x.buffer else (),
        input=job.source,
        output=job.sink,
        between=depthwise.sink,
        filters=depthwise.weights,
        weights=pointwise.weights,
        window=window,
        blocking=b,
        **arguments,
    )
    op.flops = job.flops + 2 * y.rows * y.cols * x.channels * window.taps


def _boxes(p: blocking.Problem, pitch: int, skips: bool) -> Blocking:
    """Whole rows where they fit, as the next box's input is then one stretch to fetch."""
    least = _SKIPPING_PIXELS if skips else _LEAST_PIXELS
    pixels = _LEAN_PIXELS if p.lean else min(max(_BOX_FLOATS // pitch, least), _MOST_PIXELS)
    across = ceil_div(p.cols, pixels)
    cols = ceil_div(p.cols, across)
    return Blocking(1, blocking.even_rows(p, pixels // cols, p.samples * across), cols, p.inputs, pitch)
