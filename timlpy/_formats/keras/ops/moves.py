"""The layers that only move, repeat or resample values."""

from __future__ import annotations

import math

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.moves import Expanded, completed
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.resizing import resized
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.file.calls import FOLD, UNFOLD
from timlpy._formats.keras.nodes import KerasNode, converts, is_integer, rank_of


@converts("Identity")
def _identity(node: KerasNode) -> TensorView:
    return node.view()


@converts("Flatten")
def _flatten(node: KerasNode) -> TensorView:
    x = node.view()
    if node.is_channels_first and x.ndim > 2:  # it flattens with the channels last
        x = x.transpose([0, *range(2, x.ndim), 1])
    return x.reshape((x.shape[0], math.prod(x.shape[1:])))


@converts("Reshape")
def _reshape(node: KerasNode) -> TensorView:
    x = node.view()
    return x.reshape((x.shape[0], *completed(node.integers("target_shape", least=-1), x.shape[1:])))


@converts("Permute")
def _permute(node: KerasNode) -> TensorView:
    x = node.view()
    return x.transpose([0, *node.integers("dims", x.ndim - 1)])


@converts("RepeatVector")
def _repeat_vector(node: KerasNode) -> TensorView:
    batch, features = node.view(rank=2).shape
    x = node.view().by_channel([1]).reshape((batch, 1, features))
    if x.sizes[0] == 1:  # as a sequence of one step, it repeats as an upsampling does
        x = x.of(x.step.reshaped((1, features)))
    return Expanded(x, (batch, node.integer("n"), features)).force(node.file)


def _sides(node: KerasNode, key: str) -> dict[int, tuple[int, int]]:
    """So many values before and after, by axis."""
    rank, given = rank_of(node), node.get(key)
    by_axis = given if rank == 2 and isinstance(given, list) else [given] * rank
    pairs = [each if isinstance(each, list) else [each, each] for each in by_axis]
    if len(pairs) != rank or not all(
        len(pair) == 2 and is_integer(pair[0], 0) and is_integer(pair[1], 0) for pair in pairs
    ):
        raise node.refusal(key, "two sizes for each axis")
    return {axis: (before, after) for axis, (before, after) in zip(node.area(rank), pairs, strict=True)}


@converts("ZeroPadding1D", "ZeroPadding2D")
def _zero_padding(node: KerasNode) -> Padded:
    x, sides = node.view(rank=rank_of(node) + 2), _sides(node, "padding")
    return Padded(x, [sides.get(axis, (0, 0)) for axis in range(x.ndim)], "constant", 0.0)


@converts("Cropping1D", "Cropping2D")
def _cropping(node: KerasNode) -> TensorView:
    x = node.view(rank=rank_of(node) + 2)
    for axis, (before, after) in _sides(node, "cropping").items():
        x = select(node.file, x, axis, range(before, x.shape[axis] - after))
    return x


@converts("UpSampling1D", "UpSampling2D")
def _upsampling(node: KerasNode) -> TensorView:
    rank = rank_of(node)
    x, factors = node.view(rank=rank + 2), node.integers("size", rank)
    sizes = {axis: x.shape[axis] * factor for axis, factor in zip(node.area(rank), factors, strict=True)}
    node.file.spend([sum(sizes.values())], 16)  # its tables
    if node.choice("interpolation", ("nearest", "bilinear")) == "nearest":
        return resized(x, sizes, None, coordinates="asymmetric")
    return resized(x, sizes, None, method="linear", coordinates=_bilinear_coordinates(node))


@converts("Resizing", ignores=["fill_mode", "fill_value"])
def _resizing(node: KerasNode) -> TensorView:
    x, sizes = node.view(rank=4), _height_and_width(node)
    node.file.spend([sum(sizes.values())], 16)  # its tables
    if node.choice("interpolation", ("bilinear", "nearest")) == "nearest":
        return resized(x, sizes, None, coordinates="half_pixel", rounding="round_prefer_ceil")
    return resized(x, sizes, None, method="linear", coordinates="half_pixel")


@converts("CenterCrop")
def _center_crop(node: KerasNode) -> TensorView:
    x = node.view(rank=4)
    for axis, size in _height_and_width(node).items():
        if size > x.shape[axis]:
            raise Unsupported(f"a crop that is larger than its input of shape {node.view()}")
        start = (x.shape[axis] - size) // 2
        x = select(node.file, x, axis, range(start, start + size))
    return x


def _height_and_width(node: KerasNode) -> dict[int, int]:
    return dict(zip(node.area(2), (node.integer("height"), node.integer("width")), strict=True))


def _bilinear_coordinates(node: KerasNode) -> str:
    """TensorFlow 2 samples at the pixels' centres. Keras called TensorFlow 1's function until 2.4."""
    version = node.file.version
    if version.text == "2.2.4-tf":
        raise Unsupported(
            "bilinear interpolation from Keras 2.2.4-tf, which TensorFlow 1 and 2 compute differently; "
            "save the model again with a later Keras"
        )
    return "asymmetric" if version[:2] < (2, 4) and not version.text.endswith("-tf") else "half_pixel"


@converts(FOLD, ignores=["layer"])
def _fold_steps(node: KerasNode) -> TensorView:
    x = node.view()
    if x.ndim < 3:
        raise Unsupported(f"an input of shape {x}; expected steps and features")
    return x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))


@converts(UNFOLD, inputs=2, ignores=["layer"])
def _unfold_steps(node: KerasNode) -> TensorView:
    y = node.view()
    return y.reshape((*node.value(1).shape[:2], *y.shape[1:]))
