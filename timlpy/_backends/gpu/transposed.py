"""A transposed convolution, as ordinary ones that multiply none of its stride's zeros.

Outputs that lie a stride apart are a phase. They all take the same few taps, from neighbouring inputs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from timlpy._backends.gpu.repacking import PhaseWeights, view_of
from timlpy._ir import Op, Window
from timlpy._numbers.packing import Packing


class _Phase(NamedTuple):
    """Along one axis: `outputs` from `first` on and `step` apart, as a convolution with a stride of 1."""

    first: int
    outputs: int
    step: int
    taps: list[int]
    dilation: int
    before: int  # padding, which may be negative
    after: int


def in_phases(op: Op) -> Iterator[Op]:
    """From a conv or a depthwise op with `backward`."""
    x, y, w = op.arguments["input"].map, op.arguments["output"].map, op.arguments["window"]
    rows = list(_phases(x.rows, y.rows, w.rows, w.row_stride, w.row_dilation, w.top))
    cols = list(_phases(x.cols, y.cols, w.cols, w.col_stride, w.col_dilation, w.left))
    if len(rows) < min(w.row_stride, y.rows) or len(cols) < min(w.col_stride, y.cols):
        yield _convolution(op, _bias_alone(x.rows, y.rows), _bias_alone(x.cols, y.cols))
    for row, col in itertools.product(rows, cols):
        yield _convolution(op, row, col)


def _phases(inputs: int, outputs: int, kernel: int, stride: int, dilation: int, cut: int) -> Iterator[_Phase]:
    """Those that some tap reaches. Tap k of input i goes to output i * stride + k * dilation - cut."""
    apart, period = dilation // math.gcd(stride, dilation), stride // math.gcd(stride, dilation)
    for lowest in range(min(period, kernel)):
        taps, first = list(reversed(range(lowest, kernel, period))), (lowest * dilation - cut) % stride
        if count := len(range(first, outputs, stride)):
            before = (taps[0] * dilation - cut - first) // stride
            after = count + (len(taps) - 1) * apart - before - inputs
            yield _Phase(first, count, stride, taps, apart, before, after)


def _bias_alone(inputs: int, outputs: int) -> _Phase:
    """Every output, for the sake of those that no tap reaches. Its window lies beyond the input."""
    return _Phase(0, outputs, 1, [], 1, -inputs, outputs)


def _convolution(op: Op, row: _Phase, col: _Phase) -> Op:
    sink, window, groups = (op.arguments[name] for name in ("output", "window", "groups"))
    weights, channels = op.arguments["weights"].buffer, sink.map.channels
    inputs = op.arguments["input"].map.channels // groups
    taps = tuple(i * window.cols + j for i in row.taps for j in col.taps)
    kernel = (len(row.taps), len(col.taps)) if taps else (1, 1)
    shape, is_depthwise = (channels, inputs, math.prod(kernel)), groups > 1 and inputs == 1
    packing = Packing.depthwise(*shape) if is_depthwise else Packing.panels(*shape, groups=groups)
    place = (row.first, col.first, 0), (row.outputs, col.outputs, channels), (row.step, col.step, 1)
    arguments = {
        "output": sink._replace(map=sink.map.part(*place), addend=sink.addend and sink.addend.part(*place)),
        "weights": view_of(PhaseWeights(weights.owner, taps, packing), weights.name),
        "window": Window(
            *kernel, 1, 1, row.dilation, col.dilation, row.before, col.before, row.after, col.after
        ),
        "backward": False,
    }
    return replace(
        op,
        kind="depthwise" if is_depthwise else "conv",
        arguments=op.arguments | arguments,
        flops=op.flops * len(taps) // window.taps,
    )
