"""Pad, which goes into the next window where it can."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from timlpy._formats.onnx.export import Builder, Site, writes
from timlpy._formats.onnx.nodes import Node, Pending, Value, axis_of, converts, integer_list
from timlpy._formats.onnx.ops.joining import concatenate
from timlpy._formats.onnx.ops.selection import select
from timlpy._formats.onnx.storage import Storage, Unsupported
from timlpy._formats.onnx.views import View


@dataclasses.dataclass
class Padded(Pending):
    source: View
    pads: list[tuple[int, int]]  # before and after, for each axis
    mode: str
    value: float

    def __post_init__(self) -> None:
        self.shape = tuple(size + sum(pair) for size, pair in zip(self.source.shape, self.pads, strict=True))

    def transpose(self, order: Sequence[int]) -> Padded:
        source = self.source.transpose(order)
        return dataclasses.replace(self, source=source, pads=[self.pads[axis] for axis in order])

    def with_unit_axes(self, shape: Sequence[int]) -> Padded | None:
        """The padding of this tensor reshaped, if that only adds or drops axes of size 1."""
        wide = [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in wide] != [size for size in shape if size != 1]:
            return None
        remaining = iter(wide)
        pads = [(0, 0) if size == 1 else self.pads[next(remaining)] for size in shape]
        source = self.source.reshape([size - sum(pair) for size, pair in zip(shape, pads, strict=True)])
        return dataclasses.replace(self, source=source, pads=pads)

    def force(self, storage: Storage) -> View:
        if not math.isfinite(self.value):
            raise Unsupported(f"its input is padded with {self.value}; only MaxPool can read such padding")
        x, sides = self.source, {axis: pair for axis, pair in enumerate(self.pads) if any(pair)}
        storage.count_operands(len(sides))
        if x.ndim == 4 and x.sizes[0] == 1 and not x.places(sides):
            x = View.over(x.lay(range(4), x.sizes[1:]), x.sizes, range(4), x.batch)
        if self.mode != "wrap" and (places := x.places(sides)):
            step = x.lay(x.stored_order(), x.step.shape)
            step = step.padded({places[axis]: pair for axis, pair in sides.items()}, self.mode, self.value)
            return x.resized(step, {axis: self.shape[axis] for axis in sides})
        for axis, (before, after) in sides.items():
            if self.mode == "wrap":
                size = x.shape[axis]
                parts = filter(None, (range(size - before, size), range(size), range(after)))
                x = concatenate([select(storage, x, axis, part) for part in parts], axis)
            else:
                step, place = x.along(axis)
                step = step.padded({place: (before, after)}, self.mode, self.value)
                x = x.resized(step, {axis: self.shape[axis]})
        return x


@converts("Pad", mode=("constant", "reflect", "edge", "wrap"), pads=integer_list, value=float)
def _pad(node: Node) -> Value:
    x, amounts = node.view(), node.integers("pads", 1)
    axes = [axis_of(axis, x.ndim) for axis in node.integers("axes", 3, range(x.ndim))]
    if len(amounts) != 2 * len(axes) or len(set(axes)) != len(axes):
        raise Unsupported(f"pads {amounts[:20]} for axes {axes[:20]}; expected two for each axis")
    pads = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        x = select(node.storage, x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
        pads[axis] = max(before, 0), max(after, 0)
    if not any(map(any, pads)):
        return x
    x.keep_samples_apart(axis for axis, pair in enumerate(pads) if any(pair))
    mode = node.attributes.get("mode", "constant")
    node.storage.spend([sum(map(sum, pads))], 16)  # a border has a table
    longest = {"reflect": -1, "wrap": 0}.get(mode, math.inf)
    if any(max(pair) > size + longest for size, pair in zip(x.shape, pads, strict=True)):
        raise Unsupported(f"pads {amounts[:20]} that {mode} more than once around a tensor of shape {x}")
    return Padded(x, pads, mode, node.number("value", 2, 0.0) if mode == "constant" else 0.0)


@writes("pad")
def _write_pad(onx: Builder, site: Site) -> str:
    before, after = zip(*site.layer._sides, strict=True)
    inputs = [site.x, onx.integers("pads", [0, *before, 0, *after])]
    if site.settings["value"]:
        inputs.append(onx.constant("value", site.settings["value"]))
    return onx.node("Pad", *inputs, mode=site.settings["mode"])
