"""Picking values along an axis.

Often no layer is needed: the last step of an LSTM is its final output, and a part of a Concat is one of
its inputs. The rest are Slice layers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.views import Run, TensorView

_RECURRENT = ("LSTM", "GRU", "RNN")


def select(allowance: Allowance, x: TensorView, axis: int, indices: range) -> TensorView:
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
    step = _cut(allowance, x.step, size, inner, range(indices[0], indices[0] + count))
    axes = [
        [Run(run.size, run.stride // size * count) if run.stride > inner else run for run in runs]
        for runs in x.axes
    ]
    axes[axis] = [Run(count, inner)]
    return TensorView(step, axes)


def _cut(allowance: Allowance, step: Step, size: int, inner: int, kept: range) -> Step:
    """A step that holds `sample.reshape(-1, size, inner)[:, kept]`, in that order and in any shape."""
    if len(kept) == size:
        return step
    source = step.unshaped()
    outer = math.prod(source.shape) // (size * inner)
    if source.reverses(0) and source.shape == (size, inner) and len(kept) == 1:
        return _cut(allowance, source.inputs[0], size, inner, range(size - kept.stop, size - kept.start))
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
                        allowance, part, stop - start, inner, range(kept.start - start, kept.stop - start)
                    )
        elif sum(rows) == inner and outer == len(kept) == 1 and _is_bidirectional(source):
            parts = tuple(
                _cut(allowance, part, size, row, kept).reshaped((row,))
                for part, row in zip(source.inputs, rows, strict=True)
            )
            return Step("Concat", parts, (inner,), {"axis": 1}).as_its_inputs()
    for whole in (step, source):
        for place, length in enumerate(whole.shape):
            stride = math.prod(whole.shape[place + 1 :])
            if length * stride == size * inner and inner % stride == 0:
                unit = inner // stride
                return whole.sliced(place, range(kept.start * unit, kept.stop * unit))
            if stride == inner and length % size == 0 and len(kept) == 1:  # as ShuffleNet splits its channels
                return whole.sliced(place, range(kept.start, length, size))
    step, place = TensorView.over(step, (outer, size, inner), range(3), None).along(1)
    return step.sliced(place, kept)


def _is_bidirectional(concat: Step) -> bool:
    return [part.unshaped().kind for part in concat.inputs] in ([kind, kind] for kind in _RECURRENT)


def final_state(layer: Step, part: str) -> Step:
    final = Step("FinalState", (layer,), layer.shape[1:], {"part": part}, name=layer.name)
    step: Step = layer.derived.setdefault(part, final.as_its_inputs() if part == "output" else final)
    return step


def sliced(allowance: Allowance, x: Array | TensorView, axis: int, bounds: slice) -> Array | TensorView:
    if isinstance(x, TensorView):
        return select(allowance, x, axis, range(x.shape[axis])[bounds])
    return x[(*[slice(None)] * axis, bounds)]


def split(
    allowance: Allowance, x: Array | TensorView, axis: int, sizes: list[int]
) -> list[Array | TensorView]:
    allowance.count_operands(len(sizes))
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(allowance, x, axis, slice(start, stop)) for start, stop in bounds]


def picked(allowance: Allowance, x: TensorView, axis: int, picks: list[int]) -> TensorView:
    size = x.shape[axis]
    if not picks or not all(-size <= pick < size for pick in picks):
        raise Unsupported(f"indices {picks[:20]} for axis {axis} of a tensor of shape {x}")
    spans = list(_spans([pick % size for pick in picks]))
    allowance.count_operands(len(spans) - 1)
    parts = [select(allowance, x, axis, span) for span in spans]
    return concatenate(parts, axis) if len(parts) > 1 else parts[0]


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
