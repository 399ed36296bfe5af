"""The inputs, outputs and targets of exported C: their order, their types and their places in the arena."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from timlpy._compiler.emit.routes import in_c_order, stored_shape
from timlpy._compiler.request import Request
from timlpy._ir import Shape, View
from timlpy._numbers.formats import FLOAT32, INT8, INT32, Format, Quantization
from timlpy._support.sizes import round_up
from timlpy.layers import Input, Layer


class Port(NamedTuple):
    """One sample's tensor, of `shape` as Python has it. An image lies as (row, col, channel)."""

    layer: Layer
    shape: tuple[int, ...]
    is_image: bool
    element: Format
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_memory(self) -> Shape:
        if len(self.shape) == 3 and not self.is_image:
            return self.shape[0], self.shape[1], self.shape[2]
        return stored_shape(self.shape)


class Ports:
    """With training, inputs and targets are pinned, as both programs must find them in the same place."""

    def __init__(self, request: Request) -> None:
        images = _images(request.layers)
        self.inputs = [_input(layer, layer.name in images, request.input_element) for layer in request.inputs]
        self.outputs = [
            Port(
                layer,
                layer._shape,
                layer.name in images,
                INT8 if layer.quantization else FLOAT32,
                layer.quantization,
            )
            for layer in request.outputs
        ]
        self.targets = [
            Port(loss.output, _label_shape(loss.output._shape), False, INT32)
            if loss.function == "cross_entropy"
            else Port(loss.output, loss.output._shape, loss.output.name in images, FLOAT32)
            for loss in request.losses
        ]
        self._offsets: list[int | None] = []  # of the targets, and then of the inputs
        end = 0
        for port in (*self.targets, *self.inputs):
            self._offsets.append(end if request.training else None)
            end += round_up(request.batch * port.size * port.element.size, request.alignment)

    def numbered(self) -> Iterator[tuple[str, int, Port]]:
        """Each with its role and its index."""
        for role, ports in ("input", self.inputs), ("output", self.outputs), ("target", self.targets):
            for index, port in enumerate(ports):
                yield role, index, port

    def input_views(self) -> list[View]:
        """New buffers, for one program."""
        offsets = self._offsets[len(self.targets) :]
        return [_pinned(port, port.in_memory, at) for port, at in zip(self.inputs, offsets, strict=True)]

    def target_views(self) -> list[View]:
        """The same, each shaped as its loss reads it."""
        views = []
        for port, offset in zip(self.targets, self._offsets, strict=False):
            rows, cols, channels = stored_shape(port.layer._shape)
            view = _pinned(port, (rows, cols, 1 if port.element == INT32 else channels), offset, " targets")
            views.append(view if port.is_image or port.element == INT32 else in_c_order(view, port.shape))
        return views


def _pinned(port: Port, shape: Shape, offset: int | None, suffix: str = " samples") -> View:
    view = View.per_sample(port.layer.name + suffix, shape, port.element, quantization=port.quantization)
    view.buffer.pinned = offset
    return view


def _input(layer: Input, is_image: bool, element: Format | None) -> Port:
    raw = layer._quantized.inputs[0] if layer._quantized and not element else None
    return Port(layer, layer._raw_shape, is_image, element or (INT8 if raw else FLOAT32), raw)


def _label_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) == 3 else shape[:-1]


def _images(layers: Sequence[Layer]) -> set[str]:
    """The layers whose output of three axes some layer treats as an image."""
    neighbours: dict[str, set[str]] = {layer.name: set() for layer in layers}
    waiting = []
    for layer in layers:
        if layer._traits.layout == "follows":
            for name in layer.inputs:
                neighbours[name].add(layer.name)
                neighbours[layer.name].add(name)
        elif layer._traits.layout == "image" or (isinstance(layer, Input) and _sees_pixels(layer)):
            waiting += [layer.name, *layer.inputs]
    found = set(waiting)
    while waiting:
        fresh = neighbours[waiting.pop()] - found
        found |= fresh
        waiting += fresh
    return {layer.name for layer in layers if layer.name in found and len(layer._shape) == 3}


def moves_pixels(layer: Input) -> bool:
    params = layer.input_params
    return bool(params.crop is not None or params.mirror or any(params.padding))


def _sees_pixels(layer: Input) -> bool:
    settings = layer._arguments()
    return moves_pixels(layer) or any(getattr(settings[key], "ndim", 0) for key in ("mean", "scale"))
