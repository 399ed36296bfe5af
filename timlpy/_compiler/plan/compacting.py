"""For `compact`: maps that are saved for backward are stored as float16. Kernels still work on floats."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from timlpy._compiler.emit.builder import VALUES_FOR_A_SHARD
from timlpy._ir import Buffer, Loop, Op, Program, Source, View, ops_of, with_views
from timlpy._numbers.formats import FLOAT16, FLOAT32

_LARGEST_HALF = 65504.0
_LEAST_BYTES = 1024  # for a sample; fewer are not worth two ops


class _Place(NamedTuple):
    """An op or a time loop, at `position` among the `steps` that run on `samples` with `threads`."""

    steps: Program
    position: int
    samples: int
    threads: int


def compact(program: Program, maps: Collection[Buffer], samples: int, threads: int) -> None:
    """Narrows each of `maps` after its last use in forward, and widens it before its first in backward."""
    places = list(_places(program, samples, threads))
    ops = [list(ops_of(place.steps[place.position])) for place in places]
    forward: dict[Buffer, int] = {}
    backward: dict[Buffer, list[int]] = {}
    for index, op in ((index, op) for index, group in enumerate(ops) for op in group):
        for buffer in op.buffers():
            if op.phase == "forward":
                forward[buffer] = index
            else:
                backward.setdefault(buffer, []).append(index)
    widened: dict[Buffer, Buffer] = {}
    added: list[tuple[int, Op]] = []  # before the step at 2 * place, or after it at 2 * place + 1
    for buffer, readers in backward.items():
        last = forward.get(buffer, math.inf)
        is_plain = buffer.element == FLOAT32 and buffer.follows is None and buffer.nbytes >= _LEAST_BYTES
        if buffer not in maps or not is_plain or readers[0] <= last + 1:
            continue
        if not all(_keeps_its_limits(op, buffer) for index in set(readers) for op in ops[index]):
            continue
        last, shape = int(last), (1, 1, buffer.nbytes // 4)
        halves, widened[buffer] = View.per_sample(buffer.name, shape, FLOAT16), replace(buffer)
        limited = {"input": Source(View.dense(buffer, shape)), "low": -_LARGEST_HALF, "high": _LARGEST_HALF}
        added += [
            (2 * last + 1, _op("combine", places[last], ops[last][0], output=halves, **limited)),
            (
                2 * readers[0],
                _op(
                    "copy",
                    places[readers[0]],
                    ops[readers[0]][0],
                    output=View.dense(widened[buffer], shape),
                    input=halves,
                ),
            ),
        ]
    for op in (op for group in ops for op in group if op.phase != "forward"):
        op.arguments = with_views(
            op.arguments, lambda view: view._replace(buffer=widened.get(view.buffer, view.buffer))
        )
        op.in_place = tuple(widened.get(buffer, buffer) for buffer in op.in_place)
    for where, op in sorted(added, key=lambda each: -each[0]):
        place = places[where // 2]
        place.steps.insert(place.position + where % 2, op)


def _places(steps: Program, samples: int, threads: int) -> Iterator[_Place]:
    for position, step in enumerate(steps):
        if isinstance(step, Loop) and step.sliced:
            yield from _places(step.body, step.count, step.team)
        else:
            yield _Place(steps, position, samples, threads)


def _keeps_its_limits(op: Op, buffer: Buffer) -> bool:
    """Backward knows a clamped value by its being at the limit, so rounding must leave the limit alone."""
    limits = [op.arguments.get("clip", 0.0)]
    for source in op.arguments.values():
        if type(source) is Source and source.map.buffer is buffer and source.scale is None:
            limits += source.low, source.high
    with np.errstate(all="ignore"):
        return all(np.float16(limit) == np.float32(limit) for limit in limits)


def _op(kind: str, place: _Place, neighbour: Op, *, output: View, **arguments: Any) -> Op:
    shards = max(1, min(place.threads, output.size * place.samples // VALUES_FOR_A_SHARD))
    return Op(kind, neighbour.layer, {"output": output, **arguments}, shards, phase=neighbour.phase)
