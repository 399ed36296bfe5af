"""Finds the outputs that have a target for each pixel, and how those follow a random crop and mirror."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from timlpy.layers import Conv, ConvTranspose, Input, Layer, Pad, Pooling, Slice

_ROWS, _COLS = 1, 2  # among an image's axes


class Movement(NamedTuple):
    """The arguments that the op "moved_loss" has beside those of "loss"."""

    spare_rows: int
    spare_cols: int
    row_zoom: int
    col_zoom: int
    random_mirror: bool


class _Direction(NamedTuple):
    """Where the input image's rows, or its cols, lie in a map."""

    axes: frozenset[int]  # those of the map that they run along; none once they are summed up
    step: Fraction | None = None  # the input's pixels for each of the map's, where that is known
    off_centre: str = ""  # the layer that cut or padded more on one side
    reordered: str = ""  # the layer that reversed them, or joined others on


def movement_of(layers: Sequence[Layer], output: Layer) -> Movement | None:
    """None where the output's targets stay as they are. Refuses targets that should move, and can't."""
    found: dict[Movement, str] = {}
    for source in layers:
        if isinstance(source, Input) and (movement := _following(layers, source, output)):
            found[movement] = source.name
    if len(found) > 1:
        raise ValueError(
            f"{output.name}: its targets can't move with both {' and '.join(list(found.values())[:2])}, "
            "which are cropped or mirrored differently; give those inputs the same size, crop and mirror"
        )
    return next(iter(found), None)


def _following(layers: Sequence[Layer], source: Input, output: Layer) -> Movement | None:
    params = source.input_params
    top, left, bottom, right = params.padding
    spares = {
        _ROWS: top + params.row + bottom - source.row,
        _COLS: left + params.col + right - source.col,
    }
    zooms, mirrors = {_ROWS: 0, _COLS: 0}, False
    for axis, spare in spares.items():
        flips = params.mirror and axis == _COLS and source.col > 1
        direction = _traced(layers, source, axis).get(output.name) if spare or flips else None
        if direction is None:
            continue
        if not direction.axes and output._shape[1:] == source._shape[1:] and output._shape[axis] > 1:
            direction = _Direction(frozenset({axis}))  # a picture that a Linear layer draws
        if not direction.axes:
            continue
        if fault := _fault(source, output, axis, direction, shifts=spare > 0, flips=flips):
            raise ValueError(
                f"{output.name}: it has a target for each place in the image, and these can't move with the "
                f"random {'crop' if spare else 'mirror'} of {source.name}, as {fault}; leave that out of the "
                "Input, and augment the samples and their targets together"
            )
        zooms[axis] = _zoom(source, output, axis, direction) if spare else 0
        mirrors = mirrors or flips
    if not (mirrors or any(zooms.values())):
        return None
    return Movement(spares[_ROWS], spares[_COLS], zooms[_ROWS], zooms[_COLS], mirrors)


def _fault(
    source: Input, output: Layer, axis: int, direction: _Direction, *, shifts: bool, flips: bool
) -> str:
    if len(output._shape) != 3 or axis not in direction.axes:
        return "the output does not have the image's rows and cols as its last two axes"
    if direction.reordered:
        return f"{direction.reordered} puts the pixels in another order"
    if shifts and not _zoom(source, output, axis, direction):
        return "a shift of one pixel in the image is no whole number of pixels in the output"
    covers = output._shape[axis] * (direction.step or 1) == source._shape[axis]
    if flips and direction.off_centre and not covers:
        return f"{direction.off_centre} moves the output off the image's centre"
    return ""


def _zoom(source: Input, output: Layer, axis: int, direction: _Direction) -> int:
    """The output's pixels for each of the input's, or 0 if that is no whole number."""
    by_size = Fraction(output._shape[axis], source._shape[axis])
    zoom = 1 / direction.step if direction.step and by_size.denominator > 1 else by_size
    return int(zoom) if zoom.denominator == 1 else 0


def _traced(layers: Sequence[Layer], source: Input, axis: int) -> dict[str, _Direction]:
    """One axis of an input, in each layer that depends on that input."""
    shapes = {layer.name: layer._shape for layer in layers}
    traced = {source.name: _Direction(frozenset({axis}), Fraction(1))}
    for layer in layers:
        given = [_through(layer, shapes[name], traced[name], axis) for name in layer.inputs if name in traced]
        if given:
            axes = frozenset(each for way in given for each in way.axes if layer._shape[each] > 1)
            clearest = max(given, key=lambda way: (bool(way.axes), bool(way.step)))
            traced[layer.name] = clearest._replace(axes=axes)
    return traced


def _through(layer: Layer, before: tuple[int, ...], direction: _Direction, own: int) -> _Direction:
    """From a map of the shape `before` to the layer's output. In an image, it belongs on the axis `own`."""
    axes, after = direction.axes, layer._shape
    if layer._kind == "reshape":
        return direction._replace(axes=_reshaped(axes, before, after), step=None)
    if layer._kind == "transpose":
        order = layer._settings.axes
        return direction._replace(axes=frozenset(order.index(axis + 1) - 1 for axis in axes))
    if len(before) != len(after):
        return _Direction(frozenset())
    if layer._traits.mixes_channels:
        axes -= {0 if len(before) == 3 else len(before) - 1}
    if not axes:  # a decoder makes a picture of its own
        return _Direction(frozenset({own} if layer._traits.draws_images and len(after) == 3 else ()))
    direction = direction._replace(axes=axes)
    return _along(layer, before[own], direction, own) if len(after) == 3 and own in axes else direction


def _along(layer: Layer, size: int, direction: _Direction, axis: int) -> _Direction:
    """What a layer does to an axis of an image, which had that size."""
    stride: Fraction | int = 1
    first = last = 0  # the pixels that it cuts off or adds at each end
    if isinstance(layer, (Conv, Pooling)):
        stride = layer._window[1][axis - 1]
    elif isinstance(layer, ConvTranspose):
        stride = Fraction(1, layer._window[1][axis - 1])
    elif layer._kind == "resize":
        stride = Fraction(size, layer._shape[axis])
    elif isinstance(layer, Pad):
        first, last = layer._sides[axis]
    elif isinstance(layer, Slice) and layer.slice_params.axis == axis + 1:
        stride, first = layer.slice_params.step, layer.slice_params.start
        last = size - first - stride * layer._shape[axis]
    if stride < 0 or (layer._kind == "concat" and layer._shape[axis] != size):
        return direction._replace(reordered=layer.name)
    if abs(first - last) > 1:
        direction = direction._replace(off_centre=layer.name)
    return direction._replace(step=direction.step and direction.step * stride)


def _reshaped(axes: frozenset[int], before: tuple[int, ...], after: tuple[int, ...]) -> frozenset[int]:
    """The axes of the new shape whose strides, in C order, overlap those of `axes` in the old one."""
    return frozenset(
        new
        for new in range(len(after))
        for old in axes
        if max(math.prod(before[old + 1 :]), math.prod(after[new + 1 :]))
        < min(math.prod(before[old:]), math.prod(after[new:]))
    )
