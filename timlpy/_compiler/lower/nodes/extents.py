"""Nodes that lengthen or shorten a map's axes: Resize, Pad and ArgMax."""

from __future__ import annotations

from fractions import Fraction

from timlpy._compiler.emit.routes import STORED_AXES, copy, stored_order
from timlpy._compiler.emit.taps import FRACTION_BITS, Bordered, FixedPoint, Sampling, span_of, table_of
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node, Reach
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Shape, Source, View
from timlpy._layers.resampling import Resized
from timlpy._numbers.formats import FLOAT32, Format
from timlpy.layers import ArgMax, Layer, Pad, Resize


class Resample(Node):
    """Weighted sums along rows and cols; or with `by_channel`, along all pixels and their channels."""

    def __init__(
        self, layer: Layer, source: Node, rows: Sampling, cols: Sampling, *, by_channel: bool = False
    ) -> None:
        super().__init__(layer, [source])
        self._by_channel, self._work = by_channel, 2 * self.size * rows.most_taps * cols.most_taps
        self._fraction_bits = 2 * FRACTION_BITS if isinstance(rows, FixedPoint) else 0
        if not by_channel and rows.outputs % rows.inputs == 0:
            self.reach = Reach(Fraction(rows.inputs, rows.outputs), *span_of(rows))
        directions = (False, True) if self.needs_gradient else (False,)
        self.tables = tuple(
            table_of(axis, transposed=back, whole=bool(self.quantization))
            for back in directions
            for axis in (rows, cols)
        )

    def forward(self, e: Emitter) -> Source:
        # In a Concat, its pixels might not be evenly spaced.
        output = e.new_map(self) if self._by_channel else e.output_map(self)
        self._emit(e, e.values(self.inputs[0]), output, 0)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        self._emit(e, gradient, share := e.new_gradient(self.inputs[0]), 2)
        e.add_gradient(self.inputs[0], share)

    def _emit(self, e: Emitter, x: View, y: View, first_table: int) -> None:
        if self._by_channel:
            x, y = _channels_as_cols(x), _channels_as_cols(y)
        rows, cols = map(e.table, self.tables[first_table : first_table + 2])
        bits = {"fraction_bits": self._fraction_bits} if self.quantization else {}
        kind = "integer_resample" if self.quantization else "resample"
        e.emit_shared(kind, self._work, input=x, output=y, row_taps=rows, col_taps=cols, **bits)


def _channels_as_cols(view: View) -> View:
    row = view.as_row()
    return row._replace(rows=row.cols, row_stride=row.col_stride, cols=row.channels, col_stride=1, channels=1)


@lowers(Resize)
def _resize(context: Context[Resize]) -> Node:
    layer = context.layer
    params = layer.resize_params
    rows, cols = (
        Resized(inputs, outputs, scale, params.method, params.coordinates, params.rounding)
        for inputs, outputs, scale in zip(
            context.source.shape, params.size, params.scale or (None, None), strict=False
        )
    )
    if layer._quantized and params.method == "linear":
        return Resample(layer, context.source, FixedPoint(rows), FixedPoint(cols))
    return Resample(layer, context.source, rows, cols)


class Border(Node):
    """A Pad with a constant."""

    def __init__(self, layer: Pad, source: Node, before: Shape, after: Shape) -> None:
        super().__init__(layer, [source])
        self.before, self.after, self.value = before, after, layer._settings.value

    def forward(self, e: Emitter) -> Source:
        output, inside = e.output_map(self), self.inputs[0].shape
        for axis in range(3):
            for start, length in (0, self.before[axis]), (self.before[axis] + inside[axis], self.after[axis]):
                if length:
                    side = output.part(_with((0, 0, 0), axis, start), _with(self.shape, axis, length))
                    e.copy(side.size, output=side, value=self.value)
        copy(e, e.values(self.inputs[0]), output.part(self.before, inside))
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        source = self.inputs[0]
        copy(e, gradient.part(self.before, source.shape), share := e.new_gradient(source))
        e.add_gradient(source, share)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    rows, cols, channels = (size if index == axis else each for index, each in enumerate(shape))
    return rows, cols, channels


@lowers(Pad)
def _pad(context: Context[Pad]) -> Node:
    layer, source = context.layer, context.source
    before, after = (stored_order(sides, 0) for sides in zip(*layer._sides, strict=True))
    mode = layer._settings.mode
    if mode == "constant":
        return Border(layer, source, before, after)
    rows, cols, channels = (
        Bordered(size, first + size + last, first, mode)
        for size, first, last in zip(source.shape, before, after, strict=True)
    )
    if channels.outputs == channels.inputs:
        return Resample(layer, source, rows, cols)
    pixels = rows.inputs * cols.inputs
    return Resample(layer, source, Bordered(pixels, pixels, 0, mode), channels, by_channel=True)


class IndexOfLargest(Node):
    def __init__(self, layer: ArgMax, source: Node) -> None:
        super().__init__(layer, [source])
        if source.needs_gradient:
            raise ValueError(
                f"{layer.name}: no gradient passes an ArgMax; train without it, or give it a loss_weight of 0"
            )
        assert layer._settings.axis is not None
        self._axis = STORED_AXES[len(layer._shape)][layer._settings.axis - 1]
        self.reach = POINTWISE if self._axis else None

    @property
    def element(self) -> Format:
        return FLOAT32  # a half would round an index above 2048

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.new_map(self)
        along = {"count": x.shape[self._axis], "step": x.strides[self._axis]}
        e.emit_shared("arg_max", 2 * x.size, input=x, output=y, **along)
        return Source(y)


@lowers(ArgMax)
def _arg_max(context: Context[ArgMax]) -> Node:
    return IndexOfLargest(context.layer, context.source)
