"""Padding, and the trade between pixels and the batch with which TensorFlow spells a dilation."""

from __future__ import annotations

import math

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.nodes import TfliteNode, as_image, converts
from timlpy._support.checks import FLOAT32_MAX


def _pairs(node: TfliteNode, index: int, count: int) -> list[tuple[int, int]]:
    amounts = node.integers(index)
    if len(amounts) != 2 * count or min(amounts, default=0) < 0:
        raise Unsupported(f"the amounts {amounts[:20]}; expected two for each of {count} axes, none negative")
    node.file.spend([sum(amounts)], 16)  # a border has a table
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def _padded(
    node: TfliteNode, x: TensorView, pads: list[tuple[int, int]], mode: str = "constant", value: float = 0
) -> TensorView:
    axes = {axis for axis, pair in enumerate(pads) if any(pair)}
    x.keep_samples_apart(axes)
    if not axes:
        return x
    if x.ndim == 4 and axes <= {1, 2} and min(x.shape[1:3]) > 1:
        x = as_image(x)  # so that a Conv can take the padding in
    return Padded(x, pads, mode, value).force(node.file)


@converts("PAD", "PADV2", keeps_integers=True)
def _pad(node: TfliteNode) -> TensorView:
    """An infinite border, as before a maximum, becomes the largest float."""
    x, value = node.view(), float(node.floats(2).item()) if node.has(2) else 0
    return _padded(node, x, _pairs(node, 1, x.ndim), value=min(max(value, -FLOAT32_MAX), FLOAT32_MAX))


@converts("MIRROR_PAD", keeps_integers=True)
def _mirror_pad(node: TfliteNode) -> TensorView:
    x, reflects = node.view(), node.option("Mode") == tflite.MirrorPadMode.REFLECT
    pads = _pairs(node, 1, x.ndim)
    if any(max(pair) > size - reflects for size, pair in zip(x.shape, pads, strict=True)):
        raise Unsupported(f"the amounts {pads}, which are more than a tensor of shape {x} can mirror")
    if reflects or max(map(max, pads), default=0) <= 1:
        return _padded(node, x, pads, "reflect" if reflects else "edge")
    for axis, (before, after) in enumerate(pads):
        size = x.shape[axis]
        spans = filter(None, (range(before)[::-1], range(size), range(size - after, size)[::-1]))
        x = concatenate([select(node.file, x, axis, span) for span in spans], axis) if before or after else x
    return x


def _blocks(node: TfliteNode, x: TensorView) -> list[int]:
    blocks = node.integers(1)
    if len(blocks) != x.ndim - 2 or len(blocks) not in (1, 2) or min(blocks) < 1:
        raise Unsupported(f"blocks of {blocks[:20]} for a tensor of shape {x}")
    return blocks


@converts("SPACE_TO_BATCH_ND", keeps_integers=True)
def _space_to_batch(node: TfliteNode) -> TensorView:
    x = node.operand()
    blocks = _blocks(node, x)
    x, count = _padded(node, x, [(0, 0), *_pairs(node, 2, len(blocks)), (0, 0)]), len(blocks)
    area = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    split = x.reshape(
        (x.shape[0], *(size for pair in zip(area, blocks, strict=True) for size in pair), x.shape[-1])
    )
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return split.transpose(order).reshape((math.prod(blocks) * x.shape[0], *area, x.shape[-1]))


@converts("BATCH_TO_SPACE_ND", keeps_integers=True)
def _batch_to_space(node: TfliteNode) -> TensorView:
    x = node.view()
    blocks = _blocks(node, x)
    count, batch = len(blocks), x.shape[0] // math.prod(blocks)
    order = (count, *(axis for place in range(count) for axis in (count + 1 + place, place)), 2 * count + 1)
    area = [size * block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    y = x.reshape((*blocks, batch, *x.shape[1:])).transpose(order).reshape((batch, *area, x.shape[-1]))
    for axis, (before, after) in enumerate(_pairs(node, 2, count), 1):
        y = select(node.file, y, axis, range(before, y.shape[axis] - after))
    return y


@writes("pad")
def _write_pad(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, mode = ctx.input(), ctx.settings.mode
    sides = {ctx.axis(axis): pair for axis, pair in enumerate(ctx.layer._sides, 1)}
    if mode != "edge":
        return tfl.pad(x, sides, ctx.settings.value, reflect=mode == "reflect")
    for axis, (before, after) in sides.items():
        x = tfl.gather(x, axis, np.arange(-before, x.shape[axis] + after).clip(0, x.shape[axis] - 1))
    return x
