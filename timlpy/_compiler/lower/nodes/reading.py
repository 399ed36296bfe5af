"""The Input, which reads the caller's array."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.emit.routes import Route, stored_shape, to_c_order
from timlpy._compiler.lower.node import POINTWISE, Emitter, Node
from timlpy._ir import POINT, Buffer, Outside, Source, View, Window
from timlpy.layers import Input

_VALUES_AT_ONCE = 4  # are looked at in the time that moving one takes


class Read(Node):
    """The Input: pads, crops, mirrors and scales the caller's array."""

    layer: Input
    reach = POINTWISE

    def __init__(self, layer: Input, training: bool) -> None:
        super().__init__(layer, [])
        self.training, self._in_c_order = training, False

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
        if joined and joined.stays and not self._in_c_order:
            self._in_c_order, self.shape = True, (shape[0], shape[1], shape[2])
            return True
        return False

    def forward(self, e: Emitter) -> Source:
        params, raw = self.layer.input_params, _samples_of(e, self.layer)
        turned = {"raw": View.dense(raw.buffer, self.shape), "in_c_order": True} if self._in_c_order else {}
        e.emit_shared(
            "input",
            4 * self.size,
            output=(output := e.new_map(self)),
            border=Window(*POINT[:6], *params.padding),
            random_crop=self.training and params.crop is not None,
            random_mirror=self.training and params.mirror,
            **{"raw": raw} | self._preprocessing(raw) | turned,
        )
        return Source(output)

    def _preprocessing(self, raw: View) -> dict[str, Any]:
        return preprocessing_arguments(self.layer, raw)


def _samples_of(e: Emitter, layer: Input) -> View:
    owner = Outside("input", e.request.inputs.index(layer))
    return View.per_sample(f"{layer.name} samples", stored_shape(layer._raw_shape), owner=owner)


def screen_samples(e: Emitter) -> None:
    """An int8 layer would take a NaN for zero, and float layers before it may make one of an infinity."""
    request = e.request
    if not request.screens or request.observed or request.target:
        return
    if any(layer._quantized for layer in request.layers):
        for layer in request.inputs:
            e.layer_name, raw = layer.name, _samples_of(e, layer)
            e.emit_shared(
                "screen", raw.size // _VALUES_AT_ONCE, raw=raw, takes_infinity=bool(layer._quantized)
            )


def preprocessing_arguments(layer: Input, raw: View) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for key in ("mean", "scale"):
        if (constant := layer._constants.get(key)) is None:
            arguments[key] = float(layer._arguments()[key] or 0)
            continue
        view = View.dense(Buffer(constant.label, constant.nbytes, owner=constant), raw.shape)
        arguments[f"{key}s"] = view if len(constant.shape) == 3 else view._replace(row_stride=0, col_stride=0)
    return arguments


class IntegerRead(Read):
    """Quantises the raw sample. The mean and the scale come after it."""

    def __init__(self, layer: Input, training: bool) -> None:
        super().__init__(layer, training)
        assert layer._quantized is not None
        self.quantization = self._raw = layer._quantized.inputs[0]

    def _preprocessing(self, raw: View) -> dict[str, Any]:
        return {"scale": 1.0, "quantization": self._raw}
