"""Finds the copies that a prediction can do without, by working in the caller's own arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from timlpy._ir import Buffer, Op, Outside, Sink, Source, Step, View, ops_of
from timlpy._numbers.formats import FLOAT32
from timlpy._runtime import SOFTMAX_PLANES
from timlpy.layers import Input

SCORING = ("loss", "total", "tally")  # the ops that a prediction leaves out
_MOST_STAGED_PLANES = 4  # more are quicker to turn all at once


class Lending(NamedTuple):
    """The caller's array that stands for each of some buffers, and the copies that are then needless."""

    owners: dict[Buffer, Outside]
    needless: list[Op]
    planar: set[Buffer]  # those of the buffers whose array has a plane for each channel

    @property
    def inputs(self) -> list[int]:
        return [int(owner.key) for owner in self.owners.values() if owner.role == "input"]


def lending_of(steps: Sequence[Step], inputs: Sequence[Input]) -> Lending:
    """For the outputs; and for the network's `inputs`, which are given only if they come as dense floats."""
    lending = Lending({}, [], set())
    ops = [op for step in steps for op in ops_of(step) if op.kind not in SCORING]
    if any(op.rows for op in ops):  # a band moves its maps about
        return lending
    lending.needless.extend(_conversions_for_scoring(ops))
    written = [_written(op) for op in ops if op.kind != "input"]
    for op in ops:
        if op.kind == "input" and inputs and _only_copies(op):
            own, callers = op.arguments["output"], op.arguments["raw"]
            planes = own.channels if _turns(op, inputs) else 0
            if own.buffer in written:
                continue
        elif op.kind == "copy" and (planes := _planes_given(op)) is not None:
            own, callers = op.arguments["input"], op.arguments["output"]
        else:
            continue
        buffer = own.buffer
        is_all = buffer.nbytes == 4 * own.size and own.element == FLOAT32
        if not is_all or buffer.owner is not None or buffer in lending.owners:
            continue
        if planes:
            if not all(_takes_planes(other, buffer, planes) for other in ops if other is not op):
                continue
            lending.planar.add(buffer)
        lending.owners[buffer] = callers.buffer.owner
        lending.needless.append(op)
    return lending


def _conversions_for_scoring(ops: Sequence[Op]) -> list[Op]:
    """A loss reads the floats of an integer output, from a map that no other op may need."""
    uses = Counter(buffer for op in ops for buffer in op.buffers())
    made = ((op, op.arguments["output"].buffer) for op in ops if op.kind == "convert")
    return [op for op, buffer in made if buffer.owner is None and uses[buffer] == 1]


def in_planes(view: View) -> View:
    """The same view of a dense map that has a plane for each channel."""
    channels = view.channels
    return view._replace(
        row_stride=view.row_stride // channels, col_stride=1, channel_stride=view.size // channels
    )


def _takes_planes(op: Op, buffer: Buffer, channels: int) -> bool:
    """Whether an op has nothing to do with a map, or can use it in planes."""
    if not (uses := list(op.buffers()).count(buffer)):
        return True
    for name in ("input", "output"):
        end = op.arguments.get(name)
        view = end.map if isinstance(end, Source | Sink) else end
        if view and view.buffer is buffer:
            is_all = 4 * view.size == buffer.nbytes and view.channels == view.col_stride == channels
            is_plain = not isinstance(end, Source) or end.plain
            return uses == 1 and is_all and is_plain and _has_a_way(op, name, view)
    return False


def _has_a_way(op: Op, name: str, view: View) -> bool:
    if op.kind == "softmax":
        return view.channels <= SOFTMAX_PLANES
    if op.kind == "pool" and name == "input":
        window = op.arguments["window"]
        return (window.rows, window.cols) == view.shape[:2] and not window.padded
    if op.kind in ("conv", "narrow_conv") and name == "input":
        is_staged = "staged" in op.arguments and op.arguments["groups"] == 1
        return is_staged and view.channels <= _MOST_STAGED_PLANES and view.cols > 1
    return op.kind in ("planar_conv", "planar_depthwise")


def _written(op: Op) -> Buffer | None:
    output = op.arguments.get("output")
    return output.map.buffer if isinstance(output, Sink) else output.buffer if output else None


def _only_copies(op: Op) -> bool:
    given = op.arguments
    is_plain = given.get("mean") == 0 and given.get("scale") == 1 and not given["border"].padded
    return is_plain and given["raw"].shape == given["output"].shape


def _turns(op: Op, inputs: Sequence[Input]) -> bool:
    """An image comes with its channels first, so most need turning."""
    raw = op.arguments["raw"]
    is_image = len(inputs[raw.buffer.owner.key]._shape) == 3 and not op.arguments.get("in_c_order")
    return is_image and 1 < raw.channels < raw.size


def _planes_given(op: Op) -> int | None:
    """How many planes a copy makes of a map for the caller: 0 if it keeps the order, None if neither."""
    own, callers = op.arguments["input"], op.arguments["output"]
    owner = callers.buffer.owner
    if not (isinstance(owner, Outside) and owner.role == "output" and callers.buffer.nbytes == 4 * own.size):
        return None
    steps = zip(own.strides, callers.strides, own.shape, strict=True)
    axes = sorted(axis for axis in steps if axis[2] > 1)
    if not axes or axes == [(1, 1, own.size)]:
        return 0
    channels = axes[0][2]
    pixels = own.size // channels
    return channels if axes == [(1, pixels, channels), (channels, 1, pixels)] else None
