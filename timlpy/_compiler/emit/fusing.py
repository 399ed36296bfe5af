"""Lets one op of a training step do the work of its neighbour, which would only wait for memory.

A buffer is written once, so a node can look back for the op that made the map or gradient that it was
given. It may then have that op add up its channels, or take the op back and do its work while reading.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from timlpy._compiler.emit.builder import Builder
from timlpy._ir import UNCLAMPED, Op, Sink, Source, View
from timlpy._numbers.formats import FLOAT32

_KEEP_TOTALS = ("conv", "winograd", "depthwise", "depthwise_backward", "scaled_activation_backward")
_FARTHEST = 64  # steps to look back
_MOST_PIXELS = 2**31 - 1  # that the kernels count


def is_dense(view: View) -> bool:
    return view.is_whole and view.element == FLOAT32


def writer_of(e: Builder, view: View) -> Op | None:
    """The op that wrote all of a dense map a moment ago, if no other has read it since."""
    if not e.fuses or e.rows or not is_dense(view):
        return None
    for step in itertools.islice(reversed(e.steps), _FARTHEST):
        if view.buffer in step.buffers():
            output = _output_of(step) if isinstance(step, Op) else None
            is_all = output and output.buffer is view.buffer and output.size == view.size
            return step if is_all and isinstance(step, Op) else None
    return None


def _output_of(op: Op) -> View | None:
    output = op.arguments.get("output")
    return output.map if isinstance(output, Sink) else output


def totalling(e: Builder, view: View, saved: Source | None = None) -> Op | None:
    """The op that wrote a map, if it can add up the channels too, and for a gradient read `saved`."""
    op = writer_of(e, view)
    if not op or op.kind not in _KEEP_TOTALS or "totals" in op.arguments or not _has_channels(op, view):
        return None
    if e.samples * view.rows * view.cols > _MOST_PIXELS or (saved and not is_dense(saved.map)):
        return None
    if saved and op.kind != "scaled_activation_backward" and e.freed < 2 * view.size:
        return None  # a convolution's maps and scratch may be the plan's peak
    # Anything but an update might be what computes `saved` again.
    later = itertools.takewhile(lambda step: step is not op, reversed(e.steps))
    return op if all(isinstance(step, Op) and step.phase == "update" for step in later) else None


def _has_channels(op: Op, view: View) -> bool:
    output = _output_of(op)
    return output is not None and output.channels == view.channels


def scaling_back(e: Builder, gradient: View) -> Op | None:
    """The op that passed a gradient back through a BatchNorm or a Scale of the same channels."""
    op = writer_of(e, gradient)
    if not op or op.kind != "affine_backward" or not _has_channels(op, gradient):
        return None
    source = op.arguments["input"]
    return op if source.scale and is_dense(source.map) and is_dense(op.arguments["gradient"]) else None


def take_back(e: Builder, *ops: Op) -> None:
    for op in ops:
        del e.steps[next(at for at in reversed(range(len(e.steps))) if e.steps[at] is op)]


class Gated(NamedTuple):
    """A map's gradient is gradient * factor, plus its share of the gradient of the map's `mean`."""

    gradient: View
    factor: View | None = None
    mean: View | None = None


def ungated(e: Builder, gradient: View, others: Iterable[View]) -> Gated:
    """Takes back the three passes that make the gradient of a squeeze-and-excite gate's input.

    `others` are the gradients that still wait for their nodes.
    """
    awaited = {view.buffer for view in others}
    join = _combining(e, gradient, "add")
    if not join or gradient.buffer in awaited:
        return Gated(gradient)
    shares = [View.dense(join.arguments[key].map.buffer, gradient.shape) for key in ("input", "other")]
    at = next(at for at in reversed(range(len(e.steps))) if e.steps[at] is join)
    del e.steps[at]  # or it would hide the writers of what it reads
    product, pool = _combining(e, shares[0], "multiply"), writer_of(e, shares[1])
    is_gate = product and pool and _spreads_a_pixel(product, gradient) and _is_global_mean(pool, gradient)
    if not (product and pool and is_gate) or any(share.buffer in awaited for share in shares):
        e.steps.insert(at, join)
        return Gated(gradient)
    take_back(e, product, pool)
    whole = View.dense(product.arguments["input"].map.buffer, gradient.shape)
    return Gated(whole, product.arguments["other"].map, pool.arguments["gradient"])


def _combining(e: Builder, view: View, operation: str) -> Op | None:
    """The op that wrote a map, if it did nothing but combine a dense one with another."""
    op = writer_of(e, view)
    if (
        not op
        or op.kind != "combine"
        or op.arguments["operation"] != operation
        or "other" not in op.arguments
    ):
        return None
    first, second = op.arguments["input"], op.arguments["other"]
    is_plain = first.plain and second.plain and (op.arguments["low"], op.arguments["high"]) == UNCLAMPED
    return op if is_plain and is_dense(first.map) and second.map.element == FLOAT32 else None


def _spreads_a_pixel(product: Op, view: View) -> bool:
    gate = product.arguments["other"].map
    return bool((gate.rows, gate.channels, gate.col_stride, gate.channel_stride) == (1, view.channels, 0, 1))


def _is_global_mean(pool: Op, view: View) -> bool:
    if pool.kind != "pool_backward" or not pool.arguments["mean"] or pool.arguments["window"].padded:
        return False
    window = pool.arguments["window"]
    return bool((window.rows, window.cols, pool.arguments["gradient"].channels) == view.shape)
