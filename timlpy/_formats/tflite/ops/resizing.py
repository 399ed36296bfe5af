"""Nearest and linear resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._formats.exporting import samplings
from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.resizing import resized
from timlpy._formats.importing.tensors.selection import picked
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.nodes import TfliteNode, as_image, converts
from timlpy._layers.resampling import Resized

_Flags = tuple[bool, bool]  # align_corners and half_pixel_centers

_LINEAR: dict[_Flags, str] = {
    (False, True): "half_pixel",
    (False, False): "asymmetric",
    (True, False): "align_corners",
}
_NEAREST: dict[_Flags, tuple[str, str]] = {
    (False, False): ("asymmetric", "floor"),
    (False, True): ("tf_half_pixel_for_nn", "floor"),
    (True, False): ("align_corners", "round_prefer_ceil"),
}


def _nearest(inputs: int, outputs: int, flags: _Flags) -> Array:
    """The input that TFLite takes for each output. Its float32 rounding decides the ties."""
    aligns, centres = flags
    ends = int(aligns and outputs > 1)
    places = (np.arange(outputs, dtype=np.float32) + np.float32(centres / 2)) * (
        np.float32(inputs - ends) / np.float32(outputs - ends)
    )
    return np.asarray(np.floor(places.astype(np.float64) + aligns / 2).clip(0, inputs - 1), np.int64)


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", keeps_integers=True)
def _resize(node: TfliteNode) -> TensorView:
    x = node.view(rank=4)
    area = node.integers(1)
    flags = (node.option("AlignCorners"), node.option("HalfPixelCenters"))
    if len(area) != 2 or min(area) < 1 or all(flags):
        raise Unsupported(
            f"the size {area[:20]}" + " with both align_corners and half_pixel_centers" * all(flags)
        )
    node.file.spend([sum(area)], 64)  # the tables
    sizes = {axis: size for axis, size in enumerate(area, 1) if size != x.shape[axis]}
    x.keep_samples_apart(sizes)
    if not sizes:
        return x
    x = as_image(x) if min(area) > 1 else x
    if node.kind == "RESIZE_BILINEAR":
        return node.kept(resized(x, sizes, None, method="linear", coordinates=_LINEAR[flags]))
    coordinates, rounding = _NEAREST[flags]
    for axis, size in list(sizes.items()):
        theirs = _nearest(x.shape[axis], size, flags)
        if not np.array_equal(
            Resized(x.shape[axis], size, None, "nearest", coordinates, rounding).taps()[0].ravel(), theirs
        ):
            x = picked(node.file, x, axis, theirs.tolist())
            del sizes[axis]
    return node.kept(resized(x, sizes, None, coordinates=coordinates, rounding=rounding)) if sizes else x


def _is_alike(ours: Resized, flags: _Flags) -> bool:
    if ours.method == "nearest":
        return np.array_equal(ours.taps()[0].ravel(), _nearest(ours.inputs, ours.outputs, flags))
    return ours.inputs == 1 or ours.stepped == _LINEAR[flags]


@writes("resize")
def _write_resize(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, settings, ours = ctx.image(), ctx.settings, samplings(ctx.layer, ctx.shape)
    if x.is_16_bit and settings.method == "linear":  # which TFLite Micro lacks
        ctx = ctx.dequantized()
        x = ctx.image()
    for flags in _LINEAR:
        if all(_is_alike(each, flags) for each in ours):
            op = "RESIZE_BILINEAR" if settings.method == "linear" else "RESIZE_NEAREST_NEIGHBOR"
            size = (*(each.outputs for each in ours), 1)[:2]
            options: dict[str, Any] = {"AlignCorners": flags[0], "HalfPixelCenters": flags[1]}
            return tfl.op(op, x, tfl.integers("size", size), shape=(1, *size, x.shape[3]), **options)
    if ctx.numbers and settings.method == "linear":
        tfl.inexact.append(tfl.scope)
        x = tfl.converted(x, None)
    for axis, sampling in enumerate(ours, 1):
        indices, weights = sampling.taps()
        x, *others = (tfl.gather(x, axis, column) for column in indices.clip(0, sampling.inputs - 1).T)
        for other in others:
            first, second = (
                tfl.constant("shares", column.reshape(-1, *[1] * (3 - axis))) for column in weights.T
            )
            x = tfl.op("ADD", tfl.op("MUL", x, first), tfl.op("MUL", other, second))
    return tfl.converted(x, ctx.numbers)
