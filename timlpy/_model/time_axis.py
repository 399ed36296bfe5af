"""Follows time through a network: which axis of each map it is, and which steps each layer reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from timlpy._kinds.sound import FrontEnd
from timlpy._model.rewriting import is_channels, is_rows, turned
from timlpy.layers import Concat, Conv, Input, Layer, MicroFrontend, Pad, Pooling, Slice

POSSIBLE_AXES = {1: (0,), 2: (0, 1), 3: (1, 0, 2)}  # by rank, the likeliest first


class Timed(NamedTuple):
    """A map with time along `axis`. Its step i reads `span` steps of its inputs, from i * stride + first on.

    It `slides` if a step that reads no padding depends on nothing else, and in the same way for every i.
    """

    axis: int
    stride: int | Fraction = 1
    first: int = 0
    span: int | Fraction = 1
    slides: bool = True

    def reads(self, steps: range) -> tuple[int | Fraction, int | Fraction]:
        """The start and the stop of the inputs' steps that these come from."""
        return steps.start * self.stride + self.first, (steps.stop - 1) * self.stride + self.first + self.span


def timed_maps(layers: Sequence[Layer]) -> dict[str, Timed]:
    """The maps with a time axis, by name. A vector has one if a layer treats it so, or no other input has."""
    inputs = [layer for layer in layers if isinstance(layer, Input)]
    axes = {layer.name: _evident_axis(layers, layer) for layer in inputs}
    has_time = any(axes[layer.name] is not None or len(layer._shape) > 1 for layer in inputs)
    for layer in inputs:
        shape = layer._shape
        if axes[layer.name] is None and (len(shape) > 1 or not has_time):
            is_channels_last = len(shape) == 3 and shape[2] == 1 < shape[0]
            axes[layer.name] = 0 if is_channels_last else _possible_axes(layer)[0]
    return _followed(layers, {name: axis for name, axis in axes.items() if axis is not None})


def _possible_axes(layer: Input) -> list[int]:
    axes = POSSIBLE_AXES[len(layer._shape)]
    return [axis for axis in axes if layer._shape[axis] > 1] or list(axes)


def _evident_axis(layers: Sequence[Layer], source: Input) -> int | None:
    """The axis along which the network would stream, or else one that a layer slides along as rows."""
    along_rows = []
    for axis in _possible_axes(source):
        timed = _followed(layers, {source.name: axis})
        is_along_rows = pads_the_start = pads_the_end = False
        for layer in layers:
            if not layer.inputs or layer.inputs[0] not in timed:
                continue
            own = timed[layer.inputs[0]].axis
            if layer._traits.stream in ("window", "recurrent"):
                is_along_rows |= _runs_along(layer, own)
            elif isinstance(layer, (FrontEnd, MicroFrontend)):
                is_along_rows |= own == 0
            before, after = _padding(layer, own)
            pads_the_start |= before > 0
            pads_the_end |= after > 0
        if (is_along_rows or pads_the_start) and not pads_the_end:
            return axis
        if is_along_rows:
            along_rows.append(axis)
    return along_rows[0] if along_rows else None


def _runs_along(layer: Layer, axis: int) -> bool:
    return is_rows(axis, len(layer._input_shape))


def _padding(layer: Layer, axis: int) -> tuple[int, int]:
    """Before and after an axis of its input."""
    if isinstance(layer, Pad):
        return layer._sides[axis]
    if isinstance(layer, (Conv, Pooling)) and not is_channels(axis, len(layer._shape)):
        sides = layer._window[3][axis == 2 :]
        return sides[0], sides[2]
    return 0, 0


def _followed(layers: Sequence[Layer], axes: dict[str, int]) -> dict[str, Timed]:
    timed = {name: Timed(axis) for name, axis in axes.items()}
    for layer in layers:
        place = next((place for place, name in enumerate(layer.inputs) if name in timed), None)
        if place is None:
            continue
        axis = timed[layer.inputs[place]].axis
        if layer._traits.stream == "join":
            own = _through_join(layer, place, axis, timed)
        else:
            own = _through(layer, axis) if place == 0 else None
        if own:
            timed[layer.name] = own
    return timed


def _through_join(layer: Layer, place: int, axis: int, timed: dict[str, Timed]) -> Timed | None:
    rank = len(layer._shape)
    if len(layer._source_shapes[place]) != rank:
        return None
    is_aligned = all(
        name in timed
        and (timed[name].axis, len(shape), shape[timed[name].axis]) == (axis, rank, layer._shape[axis])
        for name, shape in zip(layer.inputs, layer._source_shapes, strict=True)
    )
    is_along = isinstance(layer, Concat) and layer._settings.axis == axis + 1
    return Timed(axis, slides=is_aligned and not is_along)


def _through(layer: Layer, axis: int) -> Timed | None:
    """For a layer with one timed input. None where time is gone."""
    traits, rank = layer._traits, len(layer._input_shape)
    if traits.stream == "reshape":
        return _through_reshape(layer, axis)
    if traits.stream == "transpose":
        return Timed(turned(layer, axis))
    if isinstance(layer, Pad):
        return Timed(axis, first=-layer._sides[axis][0])
    if isinstance(layer, Slice):
        params = layer.slice_params
        if params.axis != axis + 1:
            return Timed(axis)
        return Timed(axis, params.step, params.start, slides=params.step > 0)
    if isinstance(layer, MicroFrontend):  # its estimate of the noise starts with the window
        return Timed(0, slides=False) if axis == 0 else None
    if isinstance(layer, FrontEnd):
        frame, hop, back = layer._fields["frame"], layer._fields["hop"], layer._looks_back
        return Timed(0, hop, -back, back + frame) if axis == 0 else None
    if len(layer._shape) != rank or (traits.mixes_channels and is_channels(axis, rank)):
        return None
    if traits.stream == "window" and not is_channels(axis, rank):
        kernel, stride, dilation, before = (each[axis == 2] for each in layer._window)  # type: ignore[attr-defined]
        span = (kernel - 1) * dilation + 1
        return Timed(axis, stride, -before, span, slides=layer._settings.kernel != "global")
    if traits.stream == "reduction":
        return Timed(axis, slides=layer._settings.axis != axis + 1)
    is_local = traits.reach == "value" or (traits.reach != "wider" and not is_channels(axis, rank))
    return Timed(axis, slides=traits.stream == "pointwise" and is_local)


def _through_reshape(layer: Layer, axis: int) -> Timed | None:
    """A Reshape may keep the steps, cut them into frames, or put frames end to end."""
    before, after = layer._input_shape, layer._shape
    axes = [each for each in range(len(after)) if math.prod(after[:each]) == math.prod(before[:axis])]
    if not axes:
        return None
    own = min(
        axes, key=lambda each: (after[each] != before[axis], after[each] == 1, not is_rows(each, len(after)))
    )
    ratio = Fraction(before[axis], after[own])
    return Timed(own, ratio, 0, ratio)
