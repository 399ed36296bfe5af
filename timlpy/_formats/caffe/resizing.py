"""Caffe's layers that cut a part from a blob, or resample it."""

from __future__ import annotations

import itertools
from typing import Any

from timlpy._formats.caffe.translation import Translation, finite, translates
from timlpy._formats.caffe.weighted import as_image, axis_of, sample_axis
from timlpy._formats.importing.graph import Step


def _part(graph: Translation, x: Step, axis: int, start: int, stop: int) -> Step:
    if (start, stop) == (0, x.shape[axis - 1]):
        return x
    shape = (*x.shape[: axis - 1], stop - start, *x.shape[axis:])
    return graph.add("Slice", [x], shape, start=start, stop=stop, axis=axis)


@translates("slice")
def slices(graph: Translation, layer: Any, x: Step) -> list[Step]:
    param, count = layer.slice_param, len(layer.top) or 1
    points = list(param.slice_point)
    if points and len(points) != count - 1:
        raise ValueError(f"it has {len(points)} slice points and {count} tops; expected one more top")
    axis = sample_axis(x, param.slice_dim if param.HasField("slice_dim") else param.axis)
    length = x.shape[axis - 1]
    if not points and length % count:
        raise ValueError(f"its {count} tops do not divide the {length} values of axis {axis}")
    edges = [0, *points, length] if points else range(0, length + 1, length // count)
    if any(start >= stop for start, stop in itertools.pairwise(edges)):
        raise ValueError(f"its slice points are {points[:8]}; expected them to rise from 1 to {length - 1}")
    return [_part(graph, x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@translates("crop")
def crop(graph: Translation, layer: Any, x: Step, like: Step) -> Step:
    """`like` gives only the size."""
    param = layer.crop_param
    if len(x.shape) != len(like.shape):
        raise ValueError(f"its bottoms have the shapes {x.shape} and {like.shape}; expected as many axes")
    axes = range(axis_of(x, param.axis), len(x.shape) + 1)
    offsets = list(param.offset) or [0]
    if len(offsets) not in (1, len(axes)):
        raise ValueError(f"it has {len(offsets)} offsets; expected one, or one for each of {len(axes)} axes")
    whole = x.shape
    for axis, offset in zip(axes, itertools.cycle(offsets)):
        if axis == 0 and offset:
            raise ValueError("it has an offset along the batch, which mixes samples")
        if axis and offset + like.shape[axis - 1] > whole[axis - 1]:
            raise ValueError(f"a crop to {like.shape} at the offset {offset} leaves its input of {whole}")
        if axis:
            x = _part(graph, x, axis, offset, offset + like.shape[axis - 1])
    return x


@translates("upsample")
def upsample(graph: Translation, layer: Any, x: Step, *others: Step) -> Step:
    """The layer of the YOLO forks, which repeats each pixel."""
    if others:
        raise ValueError("a second bottom, as in SegNet's unpooling by a mask, is not supported")
    if not layer.upsample_param.HasField("scale"):
        raise ValueError("it has no scale, and Caffe's forks differ in the default; expected one")
    scale = finite("scale", layer.upsample_param.scale)
    if scale < 1 or scale % 1:
        raise ValueError(f"its scale is {scale}; expected a whole number of at least 1")
    x = as_image(graph, x)
    shape = (x.shape[0], x.shape[1] * int(scale), x.shape[2] * int(scale))
    # Centres never lie on a border between two pixels, so no rounding can pick the wrong one.
    settings = {"coordinates": "half_pixel", "rounding": "round_prefer_floor"}
    return graph.add("Resize", [x], shape, scale=scale, **settings)


@translates("interp")
def interp(graph: Translation, layer: Any, x: Step, like: Step | None = None) -> Step:
    """The layer of DeepLab and PSPNet: bilinear, with the corners of input and output aligned."""
    param = layer.interp_param
    has_factor = param.HasField("zoom_factor") or param.HasField("shrink_factor")
    has_size = param.HasField("height") or param.HasField("width")
    if has_factor + has_size + (like is not None) != 1:
        raise ValueError(
            "expected its size in one way: zoom_factor or shrink_factor, height and width, or a second bottom"
        )
    if min(param.zoom_factor, param.shrink_factor) < 1 or (has_size and min(param.height, param.width) < 1):
        raise ValueError("its factors, or its height and width, must each be at least 1")
    if max(param.pad_beg, param.pad_end) > 0:
        raise ValueError("its pad_beg and pad_end can only crop; expected 0 or less")
    x = as_image(graph, x)
    if min(x.shape[1:]) + param.pad_beg + param.pad_end < 1:
        raise ValueError(f"its pad_beg and pad_end leave nothing of its input of {x.shape}")
    for axis in (2, 3):
        x = _part(graph, x, axis, -param.pad_beg, x.shape[axis - 1] + param.pad_end)
    if like is not None:
        size = as_image(graph, like).shape[1:]
    elif has_size:
        size = (param.height, param.width)
    else:
        size = tuple((length - 1) // param.shrink_factor * param.zoom_factor + 1 for length in x.shape[1:])
    return graph.add(
        "Resize", [x], (x.shape[0], *size), size=size, method="linear", coordinates="align_corners"
    )
