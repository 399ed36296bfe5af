"""Finds the outputs that have a target for each pixel, and how those follow a random crop and mirror."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from timlpy._model.imported import leading_to
from timlpy._model.losses import Loss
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


def movement_of(layers: Sequence[Layer], loss: Loss) -> Movement | None:
    """None where the output's targets stay as they are. Refuses targets that should move, and can't."""
    output = loss.output
    if not loss.takes_targets:
        _require_moving_together(layers, output)
        return None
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


class _Motion(NamedTuple):
    """What training does at random along one axis of an Input. Equal ones get the same draws."""

    spare: int = 0
    flips: bool = False
    size: int = 0  # of a crop that moves


def _motion(source: Input, axis: int) -> _Motion:
    params = source.input_params
    top, left, bottom, right = params.padding
    padded = top + params.row + bottom if axis == _ROWS else left + params.col + right
    size = source.row if axis == _ROWS else source.col
    flips = bool(params.mirror) and axis == _COLS and size > 1
    return _Motion(padded - size, flips, size if padded > size else 0)


def _require_moving_together(layers: Sequence[Layer], output: Layer) -> None:
    """A loss made of layers has its mask as an Input, which needs the image's own crop and mirror."""
    layers = leading_to(layers, [output])
    sources = [layer for layer in layers if isinstance(layer, Input)]
    for source, axis in itertools.product(sources, (_ROWS, _COLS)):
        motion = _motion(source, axis)
        if motion == _Motion():
            continue
        for join, other in _joined_by_place(layers, source, axis):
            if _motion(other, axis) != motion:
                raise ValueError(
                    f"{join.name}: the random {'crop' if motion.spare else 'mirror'} of {source.name} moves "
                    f"its pixels away from those of {other.name}; give those inputs the same size, padding, "
                    "crop and mirror, or augment them together yourself"
                )


def _joined_by_place(layers: Sequence[Layer], source: Input, axis: int) -> Iterator[tuple[Layer, Input]]:
    """Each other Input that has values along an axis of `source`, after the layer where the two meet."""
    by_name, traced = {layer.name: layer for layer in layers}, _traced(layers, source, axis)
    for join in (layer for layer in layers if layer.name in traced):
        for part in (by_name[name] for name in join.inputs if name not in traced):
            shape = part._shape
            if len(shape) != len(join._shape) or all(shape[each] == 1 for each in traced[join.name].axes):
                continue
            for other in leading_to(layers, [part]):
                # A short vector that is spread over the image has no places.
                if isinstance(other, Input) and (
                    other.row * other.col > 1 or other.channel >= part.row * part.col
                ):
                    yield join, other


def _following(layers: Sequence[Layer], source: Input, output: Layer) -> Movement | None:
    spares, zooms, mirrors = {}, {_ROWS: 0, _COLS: 0}, False
    for axis in _ROWS, _COLS:
        spare, flips, _ = _motion(source, axis)
        spares[axis] = spare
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
