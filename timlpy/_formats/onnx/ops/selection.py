"""Ops that pick values along an axis.

Often no layer is needed: the last step of an LSTM is its final output, and a part of a Concat is one of
its inputs. The rest are Slice layers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from timlpy._formats.graph import Step
from timlpy._formats.onnx.export import Builder, Site, writes
from timlpy._formats.onnx.nodes import Node, Value, axis_of, converts, integer_list
from timlpy._formats.onnx.ops.joining import concatenate
from timlpy._formats.onnx.storage import Array, Storage, Unsupported
from timlpy._formats.onnx.views import Run, View

_RECURRENT = ("LSTM", "GRU")


def select(storage: Storage, x: View, axis: int, indices: range) -> View:
    size = x.shape[axis]
    if indices == range(size):
        return x
    x.keep_samples_apart([axis])
    if not indices:
        raise Unsupported(f"it selects nothing from axis {axis} of a tensor of shape {x}")
    if len(x.axes[axis]) != 1 or (indices.step != 1 and len(indices) > 1):
        step, place = x.along(axis)
        return x.resized(step.sliced(place, indices), {axis: len(indices)})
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
    if source.kind in _RECURRENT and source.shape == (size, inner):
        last = 0 if source.settings["reverse"] else size - 1
        if kept == range(last, last + 1):
            return final_state(source, "output")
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
    for whole in (step, source):
        for place, length in enumerate(whole.shape):
            stride = math.prod(whole.shape[place + 1 :])
            if length * stride == size * inner and inner % stride == 0:
                unit = inner // stride
                return whole.sliced(place, range(kept.start * unit, kept.stop * unit))
            if stride == inner and length % size == 0 and len(kept) == 1:  # as ShuffleNet splits its channels
                return whole.sliced(place, range(kept.start, length, size))
    step, place = View.over(step, (outer, size, inner), range(3), None).along(1)
    return step.sliced(place, kept)


def _is_bidirectional(concat: Step) -> bool:
    return [part.unshaped().kind for part in concat.inputs] in ([kind, kind] for kind in _RECURRENT)


def final_state(layer: Step, part: str) -> Step:
    final = Step("FinalState", (layer,), layer.shape[1:], {"part": part}, name=layer.name)
    step: Step = layer.derived.setdefault(part, final)
    return step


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
    if node.is_constant(0):
        raise Unsupported("an embedding, whose indices come from the model's input; expected constant ones")
    x, picks = node.view(), node.integers("indices", 1)
    axis = axis_of(node.attributes.get("axis", 0), x.ndim)
    size = x.shape[axis]
    if not picks or not all(-size <= pick < size for pick in picks):
        raise Unsupported(f"indices {picks[:20]} for axis {axis} of a tensor of shape {x}")
    spans = list(_spans([pick % size for pick in picks]))
    node.storage.count_operands(len(spans) - 1)
    parts = [select(node.storage, x, axis, span) for span in spans]
    y = concatenate(parts, axis) if len(parts) > 1 else parts[0]
    return y.reshape(x.shape[:axis] + node.constant(1).shape + x.shape[axis + 1 :])


def _spans(picks: list[int]) -> Iterator[range]:
    """Evenly spaced ranges that hold the picks, in order."""
    span = range(picks[0], picks[0] + 1)
    for pick in picks[1:]:
        step = pick - span[-1]
        if step and (len(span) == 1 or step == span.step):
            span = range(span.start, pick + step, step)
        else:
            yield span
            span = range(pick, pick + 1)
    yield span


@converts("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(node: Node) -> View:
    x, axis = node.view(), node.attributes.get("time_axis", 0)
    require_whole_sequences(node, 1, x.shape[axis])
    return select(node.storage, x, axis, range(x.shape[axis])[::-1])


def require_whole_sequences(node: Node, index: int, steps: int) -> None:
    if not node.is_constant(index) or (node.floats(index) != steps).any():
        raise Unsupported(f"sequence_lens; expected every sequence to have all {steps} steps")


@writes("slice")
def _write_slice(onx: Builder, site: Site) -> str:
    settings = site.settings
    axis = axis_of(settings["axis"], len(site.shape) + 1)
    size = site.shape[axis - 1]
    kept = range(size)[settings["start"] : settings["stop"] : settings["step"]]
    end = kept.stop if kept.stop >= 0 else -size - 1
    bounds = {"starts": kept.start, "ends": end, "axes": axis, "steps": max(-size, min(kept.step, size))}
    return onx.node("Slice", site.x, *(onx.integers(key, [value]) for key, value in bounds.items()))
