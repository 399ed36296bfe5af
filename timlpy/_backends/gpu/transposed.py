"""A transposed convolution, as ordinary ones that multiply none of its stride's zeros.

Outputs that lie a stride apart are a phase. They all take the same few taps, from neighbouring inputs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Buffer, Op, View, Window
from timlpy._layers.weights import Packing, Parameter


class PhaseWeights(NamedTuple):
    """The owner of a weight's `taps`, with inputs and outputs exchanged; or with none, of a tap of zeros."""

    parameter: Parameter
    taps: tuple[int, ...]
    packing: Packing

    @property
    def storage(self) -> NDArray[Any]:
        """A new array each time."""
        whole = self.parameter.packing
        stored = self.parameter.storage[: whole.size]
        packed = np.zeros(self.packing.size, stored.dtype)
        if self.taps:
            panels = stored.reshape(whole.groups, -1, whole.taps, whole.inner, whole.lanes).take(self.taps, 2)
            turned = panels.transpose(0, 3, 1, 4, 2).reshape(whole.groups, whole.inner, -1, len(self.taps))
            self.packing.pack(turned[:, :, : whole.rows].reshape(self.packing.shape), packed)
        return packed


class _Phase(NamedTuple):
    """Along one axis: `outputs` from `first` on, as a convolution with a stride of 1 and these `taps`."""

    first: int
    outputs: int
    taps: list[int]
    dilation: int
    before: int  # padding, which may be negative
    after: int


def in_phases(op: Op) -> Iterator[Op]:
    """From a conv or a depthwise op with `backward`."""
    x, sink, w, groups = (op.arguments[name] for name in ("input", "output", "window", "groups"))
    parameter, channels = op.arguments["weights"].buffer.owner, sink.map.channels
    inputs = x.map.channels // groups
    is_depthwise = groups > 1 and inputs == 1
    for row, col in itertools.product(
        _phases(x.map.rows, sink.map.rows, w.rows, w.row_stride, w.row_dilation, w.top),
        _phases(x.map.cols, sink.map.cols, w.cols, w.col_stride, w.col_dilation, w.left),
    ):
        taps = tuple(i * w.cols + j for i in row.taps for j in col.taps)
        kernel = (len(row.taps), len(col.taps)) if taps else (1, 1)
        padding = row.before, col.before, row.after, col.after
        shape = channels, inputs, math.prod(kernel)
        packing = Packing.depthwise(*shape) if is_depthwise else Packing.panels(*shape, groups=groups)
        place = (
            (row.first, col.first, 0),
            (row.outputs, col.outputs, channels),
            (w.row_stride, w.col_stride, 1),
        )
        arguments = {
            "output": sink._replace(
                map=sink.map.part(*place), addend=sink.addend and sink.addend.part(*place)
            ),
            "weights": _view_of(PhaseWeights(parameter, taps, packing), op.arguments["weights"].buffer.name),
            "window": Window(*kernel, 1, 1, row.dilation, col.dilation, *padding),
            "backward": False,
        }
        yield replace(
            op,
            kind="depthwise" if is_depthwise else "conv",
            arguments=op.arguments | arguments,
            flops=op.flops * len(taps) // w.taps,
        )


def _phases(inputs: int, outputs: int, kernel: int, stride: int, dilation: int, cut: int) -> Iterator[_Phase]:
    """Tap k of input i goes to output i * stride + k * dilation - cut."""
    apart = dilation // math.gcd(stride, dilation)
    for first in range(min(stride, outputs)):
        taps = [k for k in reversed(range(kernel)) if (k * dilation - cut - first) % stride == 0]
        count = len(range(first, outputs, stride))
        # A phase that no tap reaches gets only the bias, so its window lies beyond the input.
        before = (taps[0] * dilation - cut - first) // stride if taps else -inputs
        after = count + max(len(taps) - 1, 0) * apart - before - inputs
        yield _Phase(first, count, taps, apart, before, after)


def _view_of(weights: PhaseWeights, name: str) -> View:
    element, size = weights.parameter.element, weights.packing.size
    return View.dense(Buffer(name, size * element.size, owner=weights, element=element), (1, 1, size))
