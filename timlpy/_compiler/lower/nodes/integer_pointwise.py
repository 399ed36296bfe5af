"""Integer nodes that scale or join maps, and what all integer nodes share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from timlpy._compiler.emit.elementwise import spread
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._compiler.lower.nodes.moves import Permute
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source, View
from timlpy._layers.integers import (
    SCALE,
    STANDARDISED,
    mean_image_biases,
    preprocessing_by_channel,
)
from timlpy._numbers.fixed_point import Scalers, factors_table, multipliers, scalers_table
from timlpy._numbers.formats import INT8, INT16, Format, Quantization, stored_value
from timlpy._numbers.packing import PANEL
from timlpy._numbers.tables import Table
from timlpy._support.sizes import round_up
from timlpy.layers import Add, BatchNorm, Input, Layer, Maximum, Multiply, Scale

HEADROOM = {INT8: 1 << 20, INT16: 1 << 15}  # of a sum, as in csrc/kernels/integer/combine.c


def quantization_of(node: Node) -> Quantization:
    assert node.quantization is not None
    return node.quantization


def limits(node: Node, clamp: tuple[float, float] | None = None) -> dict[str, int]:
    """The arguments with which an integer op ends: its output's zero point, and its clamp or another."""
    output = quantization_of(node)
    low, high = (stored_value(limit, output, node.integers) for limit in clamp or node.clamp)
    return {"output_zero": output.zero_point, "low": low, "high": high}


class IntegerScale(Node):
    """A factor and a shift for each channel."""

    takes_clamp = True
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node) -> None:
        super().__init__(layer, [source])
        self.tables = (scalers_table(layer.channel, per_channel_scalers, layer),)
        self._as_multiply = bool(layer._quantized and "factor" in layer._quantized.inner)

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.output_map(self)
        arguments = {"scalers": e.table(self.tables[0]), "as_multiply": self._as_multiply, **limits(self)}
        e.emit_shared("integer_scale", 3 * self.size, (y, x), input=x, output=y, **arguments)
        return Source(y)


class IntegerMeanImage(Node):
    """A factor for each channel, and a shift for each value. It takes a row as one run of channels."""

    takes_clamp = True
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, source: Node) -> None:
        super().__init__(layer, [source])
        scalers = scalers_table(layer.col * layer.channel, _along_a_row, layer)
        self.tables = scalers, Table(4 * (self.size + PANEL), _mean_image, (layer,))  # with a vector to spare

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        scalers, biases = map(e.table, self.tables)
        maps = {"input": x, "output": y, "biases": View.dense(biases.buffer, self.shape)}
        rows = {name: view.by_whole_rows() for name, view in maps.items()}
        ending = limits(self)
        e.emit_shared("integer_scale", 3 * self.size, (y, x), scalers=scalers, **rows, **ending)
        return Source(y)


def per_channel_scalers(layer: Layer) -> Scalers:
    assert layer._quantized is not None and layer._quantized.inputs[0] is not None
    source = STANDARDISED if layer._traits.standardises else layer._quantized.inputs[0]
    output = layer._quantized.output
    stored = (isinstance(layer, Input) and preprocessing_by_channel(layer)) or {
        key: each.read() for key, each in layer._parameters.items()
    }
    weights, scales = stored["weight"].astype(np.int64), stored["weight" + SCALE].astype(np.float64)
    return (
        stored.get("bias", 0) - source.zero_point * weights,
        weights,
        *multipliers(source.scale * scales / output.scale),
    )


def _along_a_row(layer: Layer) -> Scalers:
    weights, factors, shifts = (np.tile(each, layer.col) for each in per_channel_scalers(layer)[1:])
    return 0, weights, factors, shifts


def _mean_image(layer: Layer) -> Iterator[bytes]:
    stored = preprocessing_by_channel(layer)
    assert stored and layer._quantized and layer._quantized.inputs[0]
    offsets = layer._quantized.inputs[0].zero_point * stored["weight"]
    return ((biases - offsets).tobytes() for biases in mean_image_biases(layer, stored))


@lowers(Input, integer=True)
def _input(context: Context[Input]) -> Node:
    layer = context.layer
    assert layer._quantized is not None
    if not preprocessing_by_channel(layer):
        return context.append(*context.ports.integer_input(layer, layer.quantization))
    raw = context.append(*context.ports.integer_input(layer, layer._quantized.inputs[0]))
    has_a_mean_image = np.ndim(layer._settings.mean) > 1
    return IntegerMeanImage(layer, raw) if has_a_mean_image else IntegerScale(layer, raw)


class IntegerCombine(Node):
    """The sum, product or maximum of two maps; with one input, the sum of that and the layer's bias."""

    takes_clamp = True
    reach, works_in_place = POINTWISE, True

    def __init__(self, layer: Layer, inputs: Sequence[Node], output: Quantization) -> None:
        rows, cols, channels = (max(sizes) for sizes in zip(*(node.shape for node in inputs), strict=True))
        super().__init__(layer, inputs, shape=(rows, cols, channels))
        assert layer._quantized is not None
        self.quantization, self._operation = output, layer._kind if len(inputs) > 1 else "add"
        self._operands = [
            *map(quantization_of, inputs),
            *([layer._quantized.inner["addend"]] if len(inputs) == 1 else []),
        ]
        first, second = (each.scale for each in self._operands)
        common = 2 * max(first, second)
        last = (
            common / (HEADROOM[self.integers] * output.scale)
            if self._operation == "add"
            else first * second / output.scale
        )
        self.tables = (factors_table(first / common, second / common, last),)
        if len(inputs) == 1:
            nbytes = round_up(self.integers.nbytes(channels), 4)
            self.tables += (Table(nbytes, _addends, (layer, self.integers), self.integers),)

    def forward(self, e: Emitter) -> Source:
        maps, y = [e.values(node) for node in self.inputs], e.output_map(self)
        if len(maps) == 1:
            maps.append(
                View(e.table(self.tables[1]).buffer, 1, 1, self.shape[2], 0, 0, 0, element=self.integers)
            )
        views = (*maps, y)
        is_alike = len(self.inputs) > 1 and all(view.shape == self.shape for view in views)
        is_plain = is_alike and all(view.is_whole for view in views)
        first, second, output = (view.flat() if is_plain else spread(view, self.shape) for view in views)
        if is_alike and y.in_band and all(view.col_stride == view.channels for view in views):
            first, second, output = (view.by_whole_rows() for view in (first, second, output))
        e.emit_shared(
            "integer_combine",
            4 * self.size,
            (y, *maps) if is_plain else (),
            input=first,
            other=second,
            output=output,
            operation=self._operation,
            scalers=e.table(self.tables[0]),
            input_zero=self._operands[0].zero_point,
            other_zero=self._operands[1].zero_point,
            **limits(self),
        )
        return Source(y)


def _addends(layer: Layer, element: Format) -> bytes:
    return element.pack(layer._parameters["bias"].read()).tobytes()


@lowers(Scale, BatchNorm, integer=True)
def _scale(context: Context[Layer]) -> Node:
    quantized, source = context.layer._quantized, context.source
    assert quantized is not None
    if quantized.folded:
        return source if context.unshared[0] else Permute(context.layer, source, source.shape)
    if "addend" in quantized.inner:
        return IntegerCombine(context.layer, [source], quantized.output)
    return IntegerScale(context.layer, source)


@lowers(Add, Multiply, Maximum, integer=True)
def _join(context: Context[Layer]) -> Node:
    joined, quantized = context.source, context.layer._quantized
    assert quantized is not None
    for count, node in enumerate(context.inputs[1:], 2):
        output = (
            quantized.output
            if count == len(context.inputs)
            else quantized.inner.get(f"first {count}", quantized.output)
        )
        joined = context.append(IntegerCombine(context.layer, [joined, node], output))
    return joined
