"""Finds the copies that a prediction can do without, by working in the caller's own arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from timlpy._ir import Buffer, Op, Outside, Sink, Step, View, ops_of
from timlpy._numbers.formats import FLOAT32
from timlpy.layers import Input


class Lending(NamedTuple):
    """The caller's array that stands for each of some buffers, and the copies that are then needless."""

    owners: dict[Buffer, Outside]
    needless: list[Op]

    @property
    def inputs(self) -> list[int]:
        return [int(owner.key) for owner in self.owners.values() if owner.role == "input"]


def lending_of(steps: Sequence[Step], inputs: Sequence[Input]) -> Lending:
    """For the outputs; and for the network's `inputs`, which are given only if they come as dense floats."""
    lending, ops = Lending({}, []), [op for step in steps for op in ops_of(step)]
    if any(op.rows for op in ops):  # a band moves its maps about
        return lending
    written = [_written(op) for op in ops if op.kind != "input"]
    for op in ops:
        if op.kind == "input" and inputs and _only_copies(op, inputs):
            own, callers = op.arguments["output"], op.arguments["raw"]
            if own.buffer in written:
                continue
        elif op.kind == "copy" and _gives_as_it_lies(op):
            own, callers = op.arguments["input"], op.arguments["output"]
        else:
            continue
        if (
            own.is_whole
            and own.element == FLOAT32
            and own.buffer.owner is None
            and own.buffer not in lending.owners
        ):
            lending.owners[own.buffer] = callers.buffer.owner
            lending.needless.append(op)
    return lending


def _written(op: Op) -> Buffer | None:
    output = op.arguments.get("output")
    return output.map.buffer if isinstance(output, Sink) else output.buffer if output else None


def _only_copies(op: Op, inputs: Sequence[Input]) -> bool:
    """An image comes with its channels first, so most need turning."""
    given, raw = op.arguments, op.arguments["raw"]
    is_plain = given.get("mean") == 0 and given.get("scale") == 1 and not given["border"].padded
    is_image = len(inputs[raw.buffer.owner.key]._shape) == 3 and not given.get("in_c_order")
    return is_plain and raw.shape == given["output"].shape and not (is_image and 1 < raw.channels < raw.size)


def _gives_as_it_lies(op: Op) -> bool:
    views: list[View] = [op.arguments["input"], op.arguments["output"]]
    owner = views[1].buffer.owner
    is_output = isinstance(owner, Outside) and owner.role == "output"
    return is_output and all(v.buffer.nbytes == 4 * v.channels and v.channel_stride == 1 for v in views)
