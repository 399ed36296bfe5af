"""Pad, which goes into the next window where it can."""

from __future__ import annotations

import math

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import Value, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts, integer_list


@converts("Pad", mode=("constant", "reflect", "edge", "wrap"), pads=integer_list, value=float)
def _pad(node: OnnxNode) -> Value:
    x, amounts = node.view(), node.integers("pads", 1)
    axes = [axis_of(axis, x.ndim) for axis in node.integers("axes", 3, range(x.ndim))]
    if len(amounts) != 2 * len(axes) or len(set(axes)) != len(axes):
        raise Unsupported(f"pads {amounts[:20]} for axes {axes[:20]}; expected two for each axis")
    pads = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        x = select(node.file, x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
        pads[axis] = max(before, 0), max(after, 0)
    if not any(map(any, pads)):
        return x
    x.keep_samples_apart(axis for axis, pair in enumerate(pads) if any(pair))
    mode = node.attributes.get("mode", "constant")
    node.file.spend([sum(map(sum, pads))], 16)  # a border has a table
    longest = {"reflect": -1, "wrap": 0}.get(mode, math.inf)
    if any(max(pair) > size + longest for size, pair in zip(x.shape, pads, strict=True)):
        raise Unsupported(f"pads {amounts[:20]} that {mode} more than once around a tensor of shape {x}")
    return Padded(x, pads, mode, node.number("value", 2, 0.0) if mode == "constant" else 0.0)


@writes("pad")
def _write_pad(onx: Builder, ctx: LayerContext) -> str:
    before, after = zip(*ctx.layer._sides, strict=True)
    inputs = [ctx.x, onx.integers("pads", [0, *before, 0, *after])]
    if ctx.settings.value:
        inputs.append(onx.constant("value", ctx.settings.value))
    return onx.node("Pad", *inputs, mode=ctx.settings.mode)
