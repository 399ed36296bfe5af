"""Integer Conv, ConvTranspose and Linear, and the products of recurrent layers."""

from __future__ import annotations

import copy
import itertools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.integer_pointwise import limits, quantization_of
from timlpy._compiler.lower.nodes.product import features_of, padded_window, window_of
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._compiler.target import Convolution, IntegerWeights
from timlpy._ir import POINT, Rows, Sink, Source, View, Window
from timlpy._layers.integers import SCALE
from timlpy._numbers.fixed_point import Scalers, multipliers, scalers_table
from timlpy._numbers.formats import INT16, Quantization
from timlpy._numbers.packing import Part, PartedPacking, QuadPacking, phase_taps
from timlpy._support.sizes import ceil_div
from timlpy.layers import Conv, ConvTranspose, Layer, Linear


def _values(layer: Layer, key: str) -> NDArray[Any]:
    """A forecast reads these too, and must leave the network's memory as it is."""
    return copy.copy(layer._parameters[key]).read()


def _factors(
    layer: Layer, weight: str, rows: range, source: Quantization, outputs: tuple[float, ...]
) -> Scalers:
    """`outputs` has a scale for each equal part of the output channels."""
    scales = _values(layer, weight + SCALE)
    products = source.scale * scales.astype(np.float64)
    return (
        0,
        0,
        *multipliers((products / np.repeat(outputs, len(scales) // len(outputs)))[rows.start : rows.stop]),
    )


def _scalers(
    layer: Layer, weight: str, bias: str | None, part: Part, source: Quantization, outputs: tuple[float, ...]
) -> Scalers:
    assert layer._quantized is not None
    factors, biases = _factors(layer, weight, part.rows, source, outputs)[2:], np.zeros(1, np.int64)
    if bias and bias in layer._parameters:
        biases = _values(layer, bias).astype(np.int64)[part.rows.start : part.rows.stop]
    if layer._quantized.element == INT16:
        return biases, biases >> 32, *factors
    if not isinstance(part.packing, QuadPacking):  # the depthwise kernel takes the zero point off itself
        return biases, 0, *factors
    pieces = (part.read(layer._parameters[weight].storage, *rows) for rows in part.packing.pieces())
    sums = np.concatenate([piece.reshape(len(piece), -1).sum(axis=1, dtype=np.int64) for piece in pieces])
    return biases - source.zero_point * sums, sums, *factors


def parts_of(layer: Layer, key: str) -> tuple[Part, ...]:
    packing = layer._parameters[key].packing
    return packing.parts if isinstance(packing, PartedPacking) else (Part.whole(packing),)


def integer_weights(
    layer: Layer, key: str, bias: str | None, source: Quantization, *outputs: float, part: Part | None = None
) -> IntegerWeights:
    part = part or parts_of(layer, key)[0]
    scalers = scalers_table(len(part.rows), _scalers, layer, key, bias, part, source, outputs)
    factors = scalers_table(len(part.rows), _factors, layer, key, part.rows, source, outputs)
    return IntegerWeights(layer, key, part, source.zero_point, scalers, factors)


def convolve_integers(
    e: Emitter,
    weights: IntegerWeights,
    x: View,
    y: View,
    ending: dict[str, int],
    window: Window = POINT,
    groups: int = 1,
    *,
    in_place: bool = False,
    sparse: bool = False,
) -> None:
    job = Convolution(Source(x), Sink(y), window, groups, sparse=sparse)
    kind, shards, arguments = e.request.target.convolutions.for_integers(e, job, weights)
    zero = {"input_zero": weights.input_zero} if weights.input_zero else {}
    e.emit(kind, shards, (y, x) if in_place else (), **zero, **arguments, **ending).flops = job.flops


class IntegerProduct(Node):
    takes_clamp = True

    def __init__(
        self, context: Context[Layer], source: Node, window: Window = POINT, groups: int = 1
    ) -> None:
        super().__init__(layer := context.layer, [source])
        self.works_in_place = source.shape == self.shape and context.request.target.convolutions.overwrites(
            window, groups > 1 and groups == layer.channel, self.shape[0] * self.shape[1]
        )
        self._window, self._groups = window, groups
        self.reach = Reach.of(window)
        self._weights = integer_weights(
            layer, "weight", "bias", quantization_of(source), quantization_of(self).scale
        )
        self.tables = (self._weights.scalers,)
        self.weight_count = layer._parameters["weight"].count
        self.flops = 2 * self.weight_count * self.shape[0] * self.shape[1]

    def forward(self, e: Emitter) -> Source:
        x, y = e.source(self.inputs[0]).map, e.output_map(self)
        hints = {"in_place": self.works_in_place, "sparse": self.inputs[0].sparse}
        convolve_integers(e, self._weights, x, y, limits(self), self._window, self._groups, **hints)
        return Source(y)


@lowers(Conv, integer=True)
def _conv(context: Context[Conv]) -> Node:
    return IntegerProduct(context, *padded_window(context), context.layer._settings.groups)


@lowers(Linear, integer=True)
def _linear(context: Context[Linear]) -> Node:
    return IntegerProduct(context, features_of(context))


class _Phase(NamedTuple):
    """Along one axis of a ConvTranspose: some outputs that are a stride apart, as a plain convolution.

    It takes these `taps` over these `inputs`, with padding `before` and `after` them.
    """

    outputs: range
    taps: range
    dilation: int
    inputs: range
    before: int
    after: int


def _phases(inputs: int, outputs: int, kernel: int, stride: int, dilation: int, cut: int) -> list[_Phase]:
    phases, spacing = [], dilation // math.gcd(stride, dilation)
    for first in range(min(stride, outputs)):
        own, taps = (
            range(first, outputs, stride),
            phase_taps(kernel, stride, dilation, (first + cut) % stride),
        )
        # Without taps, it multiplies by zero, and any input within the node's reach will do.
        start = (first + cut - taps[0] * dilation) // stride if taps else (stride - 1 + cut) // stride
        stop = start + len(own) + max(len(taps) - 1, 0) * spacing
        if start >= inputs or stop <= 0:  # it sees only padding
            start, stop = start - stop, 1
        read = range(max(start, 0), min(stop, inputs))
        phases.append(_Phase(own, taps, spacing, read, read.start - start, stop - read.stop))
    return phases


class IntegerTransposedProduct(Node):
    """A convolution for each phase of the stride, which writes its outputs among the others'."""

    takes_clamp = True

    def __init__(self, layer: ConvTranspose, source: Node) -> None:
        super().__init__(layer, [source])
        w = window_of(layer)
        top = (((w.rows - 1) * w.row_dilation) - w.top) // w.row_stride
        self.reach = Reach(
            Fraction(1, w.row_stride), top, top + (w.row_stride - 1 + w.top) // w.row_stride + 1
        )
        self.weight_count = layer._parameters["weight"].count
        self.flops = 2 * self.weight_count * source.shape[0] * source.shape[1]
        ends = quantization_of(source), quantization_of(self).scale
        self._weights = {
            part.taps: integer_weights(layer, "weight", "bias", *ends, part=part)
            for part in parts_of(layer, "weight")
        }
        self.tables = tuple(each.scalers for each in self._weights.values())
        self._down = _phases(source.shape[0], self.shape[0], w.rows, w.row_stride, w.row_dilation, w.top)
        self._across = _phases(source.shape[1], self.shape[1], w.cols, w.col_stride, w.col_dilation, w.left)

    def forward(self, e: Emitter) -> Source:
        x, y, band = e.source(self.inputs[0]).map, e.output_map(self), e.rows
        axes = len(self.layer._shape) - 1
        for down, across in itertools.product(self._down, self._across):
            has_taps = bool(down.taps and across.taps)
            weights = self._weights[((down.taps, across.taps) if has_taps else (range(0),) * 2)[:axes]]
            kernel = (len(down.taps), len(across.taps)) if has_taps else (1, 1)
            # Padding keeps a kernel of one zero from taking its input for one of its output's shape.
            sides = down.before, across.before, down.after, across.after or int(not has_taps)
            window = Window(*kernel, 1, 1, down.dilation, across.dilation, *sides)
            if band:
                stride = down.outputs.step
                first = ceil_div(band.first - down.outputs.start, stride)
                e.rows = Rows(first, band.count // stride, len(down.outputs))
            read, written = _grid(x, down.inputs, across.inputs), _grid(y, down.outputs, across.outputs)
            convolve_integers(e, weights, read, written, limits(self), window, self.layer._settings.groups)
        e.rows = band
        return Source(y)


def _grid(view: View, rows: range, cols: range) -> View:
    return view.part(
        (rows.start, cols.start, 0), (len(rows), len(cols), view.channels), (rows.step, cols.step, 1)
    )


@lowers(ConvTranspose, integer=True)
def _conv_transpose(context: Context[ConvTranspose]) -> Node:
    return IntegerTransposedProduct(context.layer, context.source)
