"""The nodes of an Input: one that reads the caller's array, and those for a sample that lies in the arena."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.emit.elementwise import flattened
from timlpy._compiler.emit.routes import Route, stored_shape, to_c_order
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node, Reach
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import POINT, Buffer, Outside, Shape, Source, View
from timlpy._numbers.formats import FLOAT32, Format, Quantization
from timlpy.layers import Input


class Read(Node):
    """The Input: pads, crops, mirrors and scales the caller's array."""

    layer: Input
    reach = POINTWISE

    def __init__(self, layer: Input, training: bool, *, any_order: bool) -> None:
        super().__init__(layer, [])
        self.training, self._any_order, self._in_c_order = training, any_order, False

    def spares(self, route: Route) -> bool:
        """Keeps a channels-last image in the caller's order, if its only reader would put it back so."""
        shape = self.layer._shape
        is_whole = (
            len(shape) == 3 and shape == self.layer._raw_shape and not any(self.layer.input_params.padding)
        )
        joined = (
            is_whole
            and not (self.layer.input_params.mirror or self.layer._constants)
            and to_c_order(shape).back().then(route)
        )
        if self._any_order and joined and joined.stays and not self._in_c_order:
            self._in_c_order, self.shape = True, (shape[0], shape[1], shape[2])
            return True
        return False

    def forward(self, e: Emitter) -> Source:
        params, raw = self.layer.input_params, samples_of(e, self.layer)
        turned = {"raw": View.dense(raw.buffer, self.shape), "in_c_order": True} if self._in_c_order else {}
        e.emit_shared(
            "input",
            4 * self.size,
            output=(output := e.new_map(self)),
            border=POINT.with_padding(*params.padding),
            random_crop=self.training and params.crop is not None,
            random_mirror=self.training and params.mirror,
            **{"raw": raw} | _preprocessing(self.layer, raw) | turned,
        )
        return Source(output)


def samples_of(e: Emitter, layer: Input) -> View:
    owner = Outside("input", e.request.inputs.index(layer))
    return View.per_sample(f"{layer.name} samples", stored_shape(layer._raw_shape), owner=owner)


def _preprocessing(layer: Input, raw: View) -> dict[str, Any]:
    if layer._quantized:  # the raw sample is quantised, and the mean and the scale come after that
        return {"scale": 1.0, "quantization": layer._quantized.inputs[0]}
    arguments: dict[str, Any] = {}
    for key, value in ("mean", layer._settings.mean), ("scale", layer._settings.scale):
        if (constant := layer._constants.get(key)) is None:
            arguments[key] = float(value or 0)
            continue
        view = View.dense(Buffer(constant.label, constant.nbytes, owner=constant), raw.shape)
        arguments[f"{key}s"] = view if len(constant.shape) == 3 else view._replace(row_stride=0, col_stride=0)
    return arguments


def moves_pixels(layer: Input) -> bool:
    params = layer.input_params
    return bool(params.crop is not None or params.mirror or any(params.padding))


class Given(Node):
    """A sample that lies in the arena already."""

    is_given = True

    def __init__(self, layer: Input, index: int, shape: Shape, element: Format) -> None:
        super().__init__(layer, [], shape=shape)
        self.flops, self._index, self._element = 0, index, element

    @property
    def element(self) -> Format:
        return self._element

    def forward(self, e: Emitter) -> Source:
        view = e.given[self._index]
        view.buffer.quantization = self.quantization
        return Source(view)


class QuantizeSample(Node):
    """Floats as an integer Input's raw integers. Its own `quantization` may include the Input's scale."""

    reach = POINTWISE

    def __init__(self, layer: Input, source: Node, raw: Quantization) -> None:
        super().__init__(layer, [source], shape=source.shape)
        self._raw = raw

    def forward(self, e: Emitter) -> Source:
        maps = flattened(input=e.values(self.inputs[0]), output=(output := e.new_map(self)))
        e.emit("convert", quantization=self._raw, **maps)
        return Source(output)


class Prepare(Node):
    """Pads, crops and mirrors. For floats, it then applies the mean and the scale."""

    layer: Input

    def __init__(self, layer: Input, source: Node, training: bool) -> None:
        super().__init__(layer, [source], shape=None if moves_pixels(layer) else source.shape)
        self.quantization, params = source.quantization, layer.input_params
        self._border = POINT.with_padding(*params.padding)
        draws = {"random_crop": params.crop is not None, "random_mirror": params.mirror}
        self._draws = draws if training and any(draws.values()) else {}
        spare = self._border.top + source.shape[0] + self._border.bottom - self.shape[0]
        self.reach = Reach(1, self._border.top, spare + 1)
        self.works_in_place = not moves_pixels(layer) and source.element == FLOAT32

    def forward(self, e: Emitter) -> Source:
        raw, output = e.values(self.inputs[0]), e.new_map(self)
        values = (
            {"padding": self.quantization.zero_point}
            if self.quantization
            else _preprocessing(self.layer, raw)
        )
        in_place = (output, raw) if self.works_in_place else ()
        kind = "augment" if self._draws else "prepare"
        e.emit(kind, 1, in_place, raw=raw, output=output, border=self._border, **self._draws, **values)
        return Source(output)


@lowers(Input)
def _input(context: Context[Input]) -> Node:
    return context.append(*context.ports.float_input(context.layer))
