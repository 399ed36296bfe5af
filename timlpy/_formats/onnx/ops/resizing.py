"""Resize and Upsample, and the ops that trade channels for pixels."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.exporting import samplings
from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.moves import shuffled
from timlpy._formats.importing.tensors.resizing import resized
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, channels_first, writes
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, integer_list
from timlpy._layers.resampling import Resized

_IN_OUR_OPSET = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")


def _scaled(size: int, scale: float) -> int:
    """Runtimes multiply in float32, so that 10 * 0.7 is 7."""
    return math.floor(np.float32(size) * np.float32(scale))


def _targets(node: OnnxNode, x: TensorView, is_old: bool) -> tuple[dict[int, int], dict[int, float] | None]:
    """The new size of each axis that changes, and its scale if the node gives scales."""
    axes = [axis_of(axis, x.ndim) for axis in node.attributes.get("axes", range(x.ndim))]
    if node.has(3) and node.constant(3).size:
        sizes = dict(zip(axes, node.integers("sizes", 3), strict=True))
        if x.batch and sizes.get(x.batch.axis) == x.sizes[x.batch.axis]:
            node.file.names_batch_of_one = True
        return {axis: size for axis, size in sizes.items() if size != x.shape[axis]}, None
    given = node.attributes.get("scales") or node.floats(1 if is_old else 2, [len(axes)])
    scales = {axis: float(scale) for axis, scale in zip(axes, given, strict=True) if scale != 1}
    sizes = {axis: _scaled(x.shape[axis], scale) for axis, scale in scales.items()}
    for axis, size in sizes.items():
        if math.floor(x.shape[axis] * scales[axis]) != size:  # the layer multiplies in float64
            scales[axis] = math.nextafter(size / x.shape[axis], math.inf)
    return sizes, scales


@converts("Upsample", mode=("nearest", "linear", "bilinear"), scales=list)
@converts(
    "Resize",
    antialias=FLAG,
    axes=integer_list,
    coordinate_transformation_mode=(*_IN_OUR_OPSET, "half_pixel_symmetric", "tf_half_pixel_for_nn"),
    cubic_coeff_a=float,  # this and the next two change nothing in the modes that we read
    exclude_outside=FLAG,
    extrapolation_value=float,
    keep_aspect_ratio_policy=("stretch",),
    mode=("nearest", "linear"),
    nearest_mode=("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
)
def _resize(node: OnnxNode) -> TensorView:
    x, get = node.view(), node.attributes.get
    is_old = node.opset < 11 or node.proto.op_type == "Upsample"
    sizes, scales = _targets(node, x, is_old)
    if all(size == x.shape[axis] for axis, size in sizes.items()):
        return x
    x.keep_samples_apart(sizes)
    if min(sizes.values()) < 1:
        raise Unsupported(f"it leaves nothing of a tensor of shape {x}")
    node.file.spend([sum(sizes.values())], 24)  # the tables
    method = "nearest" if get("mode", "nearest") == "nearest" else "linear"
    coordinates = get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    shrinks = {axis: size < x.shape[axis] for axis, size in sizes.items()}
    if get("antialias") and method == "linear" and any(shrinks.values()):
        raise Unsupported("antialias=1 where it shrinks; export the model with antialias off")
    uneven = any(not math.isclose(x.shape[a] * s, sizes[a], rel_tol=1e-6) for a, s in (scales or {}).items())
    if coordinates == "align_corners" and uneven and node.file.model.producer_name != "pytorch":
        raise Unsupported("align_corners with scales that give a fractional size, on which runtimes disagree")
    groups: dict[str | None, list[int]] = {}  # the axes, by their rounding
    for axis in sorted(sizes):
        rounding = ("ceil" if shrinks[axis] else "floor") if is_old else "round_prefer_floor"
        groups.setdefault(get("nearest_mode", rounding) if method == "nearest" else None, []).append(axis)
    for mode, axes in groups.items():
        if coordinates == "tf_half_pixel_for_nn" and mode not in ("floor", "round_prefer_floor"):
            raise Unsupported(f"tf_half_pixel_for_nn with {mode or method}; expected nearest_mode=floor")
        for start in range(0, len(axes), 2):
            pair = {axis: sizes[axis] for axis in axes[start : start + 2]}
            x = resized(x, pair, scales, method=method, coordinates=coordinates, rounding=mode)
    return x


@converts("DepthToSpace", blocksize=int, mode=("DCR", "CRD"))
def _depth_to_space(node: OnnxNode) -> TensorView:
    x, block = node.view(), node.attributes["blocksize"]
    _, depth, rows, cols = x.shape
    channel = depth // block**2
    shape = channel, rows * block, cols * block
    if node.attributes.get("mode") == "CRD":
        return shuffled(x, (channel, block, block, rows, cols), (1, 4, 2, 5, 3), shape)
    return shuffled(x, (block, block, channel, rows, cols), (3, 4, 1, 5, 2), shape)


@converts("SpaceToDepth", blocksize=int, mode=("DCR", "CRD"))
def _space_to_depth(node: OnnxNode) -> TensorView:
    x, block = node.view(), node.attributes["blocksize"]
    channel, rows, cols = x.shape[1], x.shape[2] // block, x.shape[3] // block
    order = (1, 3, 5, 2, 4) if node.attributes.get("mode") == "CRD" else (3, 5, 1, 2, 4)
    return shuffled(x, (channel, rows, block, cols, block), order, (channel * block**2, rows, cols))


def _alike(ours: Resized, theirs: Resized) -> bool:
    """Whether both take the same inputs. A runtime also leaves alone an axis whose length stays."""
    if ours.inputs == ours.outputs:
        theirs = theirs._replace(scale=None)
    (indices, weights), (their_indices, their_weights) = ours.taps(), theirs.taps()
    return np.allclose((indices * weights).sum(1), (their_indices * their_weights).sum(1), 0, 1e-6)


@writes("resize")
@channels_first
def _write_resize(onx: Builder, ctx: LayerContext) -> str:
    ours, method = samplings(ctx.layer, ctx.shape), ctx.settings.method
    coordinates = ctx.settings.coordinates
    if coordinates not in _IN_OUR_OPSET:
        coordinates = "asymmetric" if method == "nearest" and not coordinates else "half_pixel"
    options = {"mode": method, "coordinate_transformation_mode": coordinates}
    if method == "nearest":
        options["nearest_mode"] = ctx.settings.rounding or "floor"
    theirs = [each._replace(coordinates=coordinates) for each in ours]
    scales = [1 if each.inputs == each.outputs else each.scale or 0 for each in ours]
    fit = all(  # ONNX's checker multiplies in float64
        _scaled(each.inputs, scale) == math.floor(each.inputs * float(np.float32(scale))) == each.outputs
        for each, scale in zip(ours, scales, strict=True)
    )
    if fit and coordinates != "align_corners" and all(map(_alike, ours, theirs)):
        return onx.node("Resize", ctx.x, "", onx.constant("scales", [1, 1, *scales]), **options)
    if all(map(_alike, ours, (each._replace(scale=None) for each in theirs))):
        lengths = onx.integers("size", [each.outputs for each in ours])
        sizes = onx.node("Concat", onx.node("Shape", ctx.x, end=2), lengths, axis=0)
        return onx.node("Resize", ctx.x, "", "", sizes, **options)
    x = ctx.x
    for axis, sampling in enumerate(ours, 2):
        x = _gathered(onx, x, axis, sampling, len(ctx.shape) - axis)
    return x


def _gathered(onx: Builder, x: str, axis: int, sampling: Resized, later_axes: int) -> str:
    """Spells out a sampling that the opset's Resize lacks, or that it would round another way."""
    indices, weights = sampling.taps()
    taps = [
        onx.node("Gather", x, onx.constant("indices", column, np.int64), axis=axis)
        for column in indices.clip(0, sampling.inputs - 1).T
    ]
    if len(taps) == 1:
        return taps[0]
    shares = (onx.constant("shares", column.reshape(-1, *[1] * later_axes)) for column in weights.T)
    return onx.node("Add", *(onx.node("Mul", tap, share) for tap, share in zip(taps, shares, strict=True)))
