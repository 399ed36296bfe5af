"""The inputs, outputs and targets of exported C: their order, their types and their places in the arena."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.emit.routes import c_strides, copy, in_c_order, stored_shape, stored_strides, to_c_order
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.inputs import Given, Prepare, QuantizeSample, moves_pixels
from timlpy._compiler.lower.nodes.integer_functions import Mapped, looked_up
from timlpy._compiler.lower.nodes.moves import Permute
from timlpy._compiler.lower.ports import Ports, label_weighting
from timlpy._compiler.request import Request
from timlpy._ir import Shape, View
from timlpy._layers.integers import gains_read_by
from timlpy._model.camera import CHANNELS
from timlpy._model.losses import Loss
from timlpy._numbers.formats import FLOAT32, INT16, INT32, UINT8, Format, Quantization
from timlpy._numbers.raw_samples import bytes_table, int16_division
from timlpy._support.checks import format_shape
from timlpy._support.sizes import round_up
from timlpy.layers import Input, Layer

_MOST_TABLES = 4  # for an input's bytes, with one for each channel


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

    def flattened(self, sample: NDArray[Any]) -> NDArray[Any]:
        """Python's sample, in the order of memory."""
        return (np.moveaxis(sample, 0, -1) if self.is_image else sample).ravel()

    def shaped(self, values: NDArray[Any]) -> NDArray[Any]:
        """The reverse."""
        if self.is_image:
            return np.moveaxis(values.reshape(self.in_memory), -1, 0)
        return values.reshape(self.shape)


class Picture(NamedTuple):
    """An input that a camera fills. Both are by (channel, row, col), wherever its own axes have those."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class ArenaPorts(Ports):
    """With training, inputs and targets are pinned, as both programs must find them in the same place."""

    def __init__(self, request: Request, training: bool) -> None:
        super().__init__(request, training)
        self.has_targets = training
        images = _images(request.layers)
        self.inputs = [_input(layer, layer.name in images, request.input_element) for layer in request.inputs]
        self.outputs = [
            Port(
                layer,
                layer._shape,
                layer.name in images,
                _element_of(layer),
                layer.quantization,
            )
            for layer in request.outputs
        ]
        self.target_losses = [loss for loss in request.losses if loss.takes_targets]
        self.targets = [
            Port(loss.output, _label_shape(loss.output._shape), False, INT32)
            if loss.function == "cross_entropy"
            else Port(loss.output, loss.output._shape, loss.output.name in images, FLOAT32)
            for loss in self.target_losses
        ]
        self.picture = _picture(self.inputs[0], request.layers) if request.camera else None
        self._offsets: list[int | None] = []  # of the targets, and then of the inputs
        end = 0
        for port in (*self.targets, *self.inputs):
            self._offsets.append(end if request.training else None)
            end += round_up(port.element.nbytes(request.batch * port.size), request.alignment)

    def numbered(self) -> Iterator[tuple[str, int, Port]]:
        """Each with its role and its index."""
        for role, ports in ("input", self.inputs), ("output", self.outputs), ("target", self.targets):
            for index, port in enumerate(ports):
                yield role, index, port

    def float_input(self, layer: Input) -> list[Node]:
        nodes, settings = [self._given(layer)], layer._settings
        is_plain = not layer._constants and not settings.mean and settings.scale == 1
        if nodes[0].element == UINT8 and (lookup := self._straight_to_integers(layer, nodes[0])):
            nodes.append(lookup)
        elif nodes[0].element != FLOAT32 or moves_pixels(layer) or not is_plain:
            nodes.append(Prepare(layer, nodes[-1], self.training))
        return self._as_stored(layer, nodes)

    def integer_input(self, layer: Input, quantization: Quantization | None) -> list[Node]:
        assert layer._quantized is not None and layer._quantized.inputs[0] is not None
        given, raw, element = self._given(layer), layer._quantized.inputs[0], _element_of(layer)
        nodes = [given]
        if given.element == UINT8:
            nodes.append(looked_up(layer, given, bytes_table(raw, element)))
        elif given.element == FLOAT32:
            nodes.append(QuantizeSample(layer, given, raw))
        elif self.request.input_element == INT16 and (element, raw) != (INT16, (1, 0)):
            nodes.append(Mapped(layer, given, "quantize_int16", 8, False, **int16_division(raw, element)))
        nodes[-1].quantization = quantization
        if moves_pixels(layer):
            nodes.append(Prepare(layer, nodes[-1], self.training))
        return self._as_stored(layer, nodes)

    def wants_c_order(self, index: int, is_free: bool) -> bool:
        return not self.outputs[index].is_image

    def resident(self, outputs: Sequence[Node]) -> set[Node]:
        return set(outputs)

    def open(self, e: Emitter) -> None:
        """The ops "given", "camera" and "taken" do nothing but keep the caller's tensors alive."""
        offsets = self._offsets[len(self.targets) :]
        e.given = [_pinned(port, port.in_memory, at) for port, at in zip(self.inputs, offsets, strict=True)]
        if self.training:
            e.given += map(_target_view, self.targets, self._offsets)
        e.emit("given", **{str(index): view for index, view in enumerate(e.given)})
        if self.picture:  # its sums are done with before any layer runs, so they seldom add to the arena
            channels, _, cols = self.picture.shape
            sums = View.per_sample("sums of the camera's rows", (1, cols, channels), INT32, kind="scratch")
            e.emit("camera", sums=sums)
        for index, loss in enumerate(self.request.losses if self.training else ()):
            labels = self._given_targets(e, loss) if loss.function == "cross_entropy" else None
            e.layer_name = loss.output.name
            e.emit(
                "loss_scale",
                labels=labels,
                index=index,
                classes=loss.output.channel,
                choices=labels.size if labels else math.prod(loss.output._shape),
                weight=float(loss.weight),
                **label_weighting(loss, index),
            )

    def targets_of(self, e: Emitter, index: int, logits: View) -> dict[str, View]:
        view = self._given_targets(e, self.request.losses[index])
        return {"labels" if view.element == INT32 else "targets": view}

    def close(self, e: Emitter, outputs: Sequence[Node]) -> None:
        e.emit("taken", **{str(index): _in_the_arena(e, node) for index, node in enumerate(outputs)})

    def _given_targets(self, e: Emitter, loss: Loss) -> View:
        return e.given[len(self.inputs) + self.target_losses.index(loss)]

    def _given(self, layer: Input) -> Node:
        index = self.request.inputs.index(layer)
        port = self.inputs[index]
        node = Given(layer, index, port.in_memory, port.element)
        node.quantization = port.quantization
        return node

    def _straight_to_integers(self, layer: Input, given: Node) -> Node | None:
        """One lookup for a float Input's mean and scale, if only layers of the same integers read it."""
        wanted = {
            (reader._quantized.inputs[place], reader._quantized.element)
            if reader._quantized and not gains_read_by(reader, place)
            else (None, FLOAT32)
            for reader in self.request.layers
            for place, name in enumerate(reader.inputs)
            if name == layer.name
        }
        mean, scale = layer._settings.mean, layer._settings.scale
        if len(wanted) != 1 or moves_pixels(layer) or np.ndim(mean) > 1:
            return None
        quantization, element = wanted.pop()
        if not quantization or max(np.size(mean), np.size(scale)) > _MOST_TABLES:
            return None
        node = looked_up(layer, given, bytes_table(quantization, element, 0 if mean is None else mean, scale))
        node.quantization, node.integers = quantization, element
        return node

    def _as_stored(self, layer: Input, nodes: list[Node]) -> list[Node]:
        """Three axes that are no image come in C order. What follows often undoes this, and both go."""
        shape = layer._shape
        if len(shape) < 3 or self.inputs[self.request.inputs.index(layer)].is_image:
            return nodes
        return [*nodes, Permute(layer, nodes[-1], stored_shape(shape), to_c_order(shape).back())]


def _in_the_arena(e: Emitter, node: Node) -> View:
    """An output's map. A stream's state is copied, as the caller may write over an output."""
    view = e.dense(node)
    if not node.base.is_state or view.buffer.owner is None:
        return view
    copy(e, view, output := e.new_map(node))
    return output


def _target_view(port: Port, offset: int | None) -> View:
    """Shaped as its loss reads it."""
    rows, cols, channels = stored_shape(port.layer._shape)
    view = _pinned(port, (rows, cols, 1 if port.element == INT32 else channels), offset, " targets")
    return view if port.is_image or port.element == INT32 else in_c_order(view, port.shape)


def _pinned(port: Port, shape: Shape, offset: int | None, suffix: str = " samples") -> View:
    view = View.per_sample(port.layer.name + suffix, shape, port.element, quantization=port.quantization)
    view.buffer.pinned = offset
    return view


def _input(layer: Input, is_image: bool, element: Format | None) -> Port:
    raw = layer._quantized.inputs[0] if layer._quantized and not element else None
    return Port(layer, layer._raw_shape, is_image, element or _element_of(layer), raw)


def _picture(port: Port, layers: Sequence[Layer]) -> Picture:
    shape = port.shape
    strides = stored_strides(shape) if port.is_image else c_strides(shape)
    if len(shape) == 2:
        return Picture((1, *shape), (0, *strides))
    if len(shape) == 3:
        is_turned = any(each._kind == "transpose" and port.layer.name in each.inputs for each in layers)
        if shape[2] in CHANNELS and (is_turned or shape[0] not in CHANNELS):
            return Picture((shape[2], *shape[:2]), (strides[2], *strides[:2]))
        if shape[0] in CHANNELS:
            return Picture(shape, strides)
    raise ValueError(
        f"{port.layer.name}: a camera gives an image of 1 or 3 channels, "
        f"but this input takes {format_shape(shape)}"
    )


def _element_of(layer: Layer) -> Format:
    return layer._quantized.element if layer._quantized else FLOAT32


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


def _sees_pixels(layer: Input) -> bool:
    settings = layer._settings
    return moves_pixels(layer) or np.ndim(settings.mean) > 0 or np.ndim(settings.scale) > 0
