"""Ops that pick, repeat or pad values along an axis.

No layer does that as such. Usually none is needed: the last step of an LSTM is its final output, a part of
a Concat is one of its inputs, and padding goes into the next window. The rest is a frozen matrix of 0 and 1.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from timlpy._formats.graph import Step
from timlpy._formats.onnx.nodes import Node, Pending, Value, axis_of, converts, integer_list
from timlpy._formats.onnx.ops.dense import linear
from timlpy._formats.onnx.storage import Array, Storage, Unsupported, check_rank
from timlpy._formats.onnx.views import Run, View

_FILL = -1  # an index that picks nothing


def select(storage: Storage, x: View, axis: int, indices: range) -> View:
    size = x.shape[axis]
    if indices == range(size):
        return x
    x.keep_samples_apart([axis])
    if not indices:
        raise Unsupported(f"it selects nothing from axis {axis} of a tensor of shape {x}")
    if len(x.axes[axis]) != 1 or (indices.step != 1 and len(indices) > 1):
        return _by_matrix(storage, x, axis, indices)
    inner, count = x.axes[axis][0].stride, len(indices)
    step = _cut(storage, x.step, size, inner, range(indices[0], indices[0] + count))
    axes = [
        [Run(run.size, run.stride // size * count) if run.stride > inner else run for run in runs]
        for runs in x.axes
    ]
    axes[axis] = [Run(count, inner)]
    return View(step, axes)


def _cut(storage: Storage, step: Step, size: int, inner: int, kept: range) -> Step:
    """A step that holds `sample.reshape(-1, size, inner)[:, kept]`, in that order and in any shape."""
    if len(kept) == size:
        return step
    source = step.unshaped()
    outer = math.prod(source.shape) // (size * inner)
    if source.kind == "LSTM" and source.shape == (size, inner):
        last = 0 if source.settings["reverse"] else size - 1
        if kept == range(last, last + 1):
            return final_output(source)
    if source.kind == "Concat":
        place = source.settings["axis"] - 1
        rows = [math.prod(part.shape[place:]) for part in source.inputs]
        if sum(rows) == size * inner:
            for part, row, end in zip(source.inputs, rows, itertools.accumulate(rows), strict=True):
                start, stop = (end - row) // inner, end // inner
                if row % inner == end % inner == 0 and start <= kept.start and kept.stop <= stop:
                    return _cut(
                        storage, part, stop - start, inner, range(kept.start - start, kept.stop - start)
                    )
        elif sum(rows) == inner and outer == len(kept) == 1 and _is_bidirectional(source):
            parts = tuple(
                _cut(storage, part, size, row, kept).reshaped((row,))
                for part, row in zip(source.inputs, rows, strict=True)
            )
            return Step("Concat", parts, (inner,), {"axis": 1})
    picked = _by_matrix(storage, View.over(step, (outer, size, inner), range(3), None), 1, kept)
    if len(picked.sample_runs) <= 1:
        return picked.step
    return picked.lay(range(3), picked.sizes)


def _is_bidirectional(concat: Step) -> bool:
    return [part.unshaped().kind for part in concat.inputs] == ["LSTM", "LSTM"]


def final_output(lstm: Step) -> Step:
    """The twin of an LSTM that gives every step: the one that gives only the step it computes last."""
    twin = Step(
        "LSTM", lstm.inputs, lstm.shape[1:], lstm.settings | {"sequence": False}, lstm.weights, lstm.name
    )
    step: Step = lstm.derived.setdefault("final", twin)
    return step


def _by_matrix(
    storage: Storage, x: View, axis: int, indices: Sequence[int] | Array, fill: float = 0.0
) -> View:
    x.keep_samples_apart([axis])
    storage.spend([len(indices), x.shape[axis] + 8])
    picks = np.asarray(indices)
    y = linear(x, axis, (picks[:, np.newaxis] == np.arange(x.shape[axis])).astype(np.float32))
    y.step.frozen = True
    if fill:
        y.step.settings["bias"] = True
        y.step.weights["bias"] = np.where(picks == _FILL, fill, 0).astype(np.float32)
    return y


def _sliced(storage: Storage, x: Array | View, axis: int, bounds: slice) -> Array | View:
    if isinstance(x, View):
        return select(storage, x, axis, range(x.shape[axis])[bounds])
    return x[(*[slice(None)] * axis, bounds)]


def slices(node: Node) -> dict[int, slice]:
    """What a Slice node keeps, by axis."""
    shape = node.value(0).shape
    starts, ends = node.integers("starts", 1), node.integers("ends", 2)
    axes, steps = node.integers("axes", 3, range(len(starts))), node.integers("steps", 4, [1] * len(starts))
    return {
        axis_of(axis, len(shape)): slice(max(start, -shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }


@converts("Slice", starts=integer_list, ends=integer_list, axes=integer_list)
def _slice(node: Node) -> Value:
    x = node.tensor()
    for axis, bounds in slices(node).items():
        x = _sliced(node.storage, x, axis, bounds)
    return x


@converts("Split", axis=int, split=integer_list, num_outputs=int)
def _split(node: Node) -> list[Value]:
    x, count = node.tensor(), len(node.proto.output)
    axis = axis_of(node.attributes.get("axis", 0), x.ndim)
    each = -(-x.shape[axis] // count)
    sizes = node.integers("split", 1, [each] * (count - 1) + [x.shape[axis] - each * (count - 1)])
    if len(sizes) != count or sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise Unsupported(f"parts of {sizes[:20]}; expected {count} that add up to {x.shape[axis]}")
    node.storage.count_operands(count)
    ends = itertools.accumulate(sizes)
    return [
        _sliced(node.storage, x, axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)
    ]


@converts("Gather", axis=int)
def _gather(node: Node) -> View:
    x, picks = node.view(), node.integers("indices", 1)
    axis = axis_of(node.attributes.get("axis", 0), x.ndim)
    size = x.shape[axis]
    if not picks or not all(-size <= pick < size for pick in picks):
        raise Unsupported(f"indices {picks[:20]} for axis {axis} of a tensor of shape {x}")
    picks = [pick % size for pick in picks]
    span = range(picks[0], picks[0] + len(picks))
    y = (
        select(node.storage, x, axis, span)
        if picks == list(span)
        else _by_matrix(node.storage, x, axis, picks)
    )
    return y.reshape(x.shape[:axis] + node.constant(1).shape + x.shape[axis + 1 :])


@converts("Tile")
def _tile(node: Node) -> View:
    x, repeats = node.view(), node.integers("repeats", 1)
    if len(repeats) != x.ndim or min(repeats, default=1) < 1:
        raise Unsupported(f"repeats {repeats[:20]} for a tensor of shape {x}; expected one count an axis")
    for axis, count in enumerate(repeats):
        if count > 1:
            node.storage.spend([count, x.shape[axis]], 8)
            x = _by_matrix(node.storage, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


@converts("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(node: Node) -> View:
    x, axis = node.view(), node.attributes.get("time_axis", 0)
    require_whole_sequences(node, 1, x.shape[axis])
    return select(node.storage, x, axis, range(x.shape[axis])[::-1])


def require_whole_sequences(node: Node, index: int, steps: int) -> None:
    if not node.is_constant(index) or (node.floats(index) != steps).any():
        raise Unsupported(f"sequence_lens; expected every sequence to have all {steps} steps")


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
        x = self.source
        for axis, pair in enumerate(self.pads):
            if any(pair):
                storage.spend([self.shape[axis]], 16)
                options = {"constant_values": _FILL} if self.mode == "constant" else {}
                indices = np.pad(np.arange(x.shape[axis]), pair, self.mode, **options)  # type: ignore[call-overload]
                x = _by_matrix(storage, x, axis, indices, self.value)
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
    return Padded(x, pads, mode, node.number("value", 2, 0.0) if mode == "constant" else 0.0)


@dataclasses.dataclass
class Expanded(Pending):
    """A tensor that is broadcast to `shape`, which Add and Multiply do by themselves."""

    source: View
    shape: tuple[int, ...]

    def force(self, storage: Storage) -> View:
        x = self.source.reshape((1,) * (len(self.shape) - self.source.ndim) + self.source.shape)
        for axis, size in enumerate(self.shape):
            if size != x.shape[axis]:
                storage.spend([size], 8)
                x = _by_matrix(storage, x, axis, np.zeros(size, np.int64))
        return x


@converts("Expand")
def _expand(node: Node) -> Value:
    x, wanted = node.tensor(), node.integers("shape", 1)
    check_rank(wanted)
    shape = np.broadcast_shapes(x.shape, tuple(wanted))
    if isinstance(x, View):
        return x if shape == x.shape else Expanded(x, shape)
    node.storage.spend(shape, x.itemsize)
    return np.broadcast_to(x, shape)
