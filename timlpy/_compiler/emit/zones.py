"""Keeps each thread's scratch at the same addresses from op to op.

Left to the planner, one thread's scratch would often be what another has just written, and a cache line
takes longer to change cores than to come from memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from timlpy._ir import Buffer, Loop, Op, Program, View
from timlpy._support.blocks import ALIGNMENT
from timlpy._support.sizes import round_up


def spaced(nbytes: int, copies: int) -> int:
    """The distance between threads' copies. Hardware prefetches past the end of one, into the next."""
    return nbytes + min(max(nbytes, 128), 4096) * (copies > 1)


def gather_scratch(program: Program, least_shards: int = 2, alignment: int = ALIGNMENT) -> Program:
    """Moves the private scratch of ops that run on several threads into one buffer, a zone for each."""
    zones, zone_bytes, shards = Buffer("scratch of each thread", 0, "scratch"), 0, 0
    moves: list[tuple[Op, str, int]] = []
    for op in _shared_ops(program, least_shards):
        offset = 0
        for name, view in op.arguments.items():
            if type(view) is View and view.buffer.private:
                moves.append((op, name, offset))
                offset += round_up(4 * view.channels, alignment)
        zone_bytes, shards = max(zone_bytes, spaced(offset, op.shards)), max(shards, op.shards * bool(offset))
    zones.nbytes = zone_bytes * shards
    for op, name, offset in moves:
        op.arguments[name] = op.arguments[name]._replace(
            buffer=zones, offset=offset, sample_stride=zone_bytes // 4
        )
    return program


def _shared_ops(program: Program, least_shards: int) -> Iterator[Op]:
    for step in program:
        if isinstance(step, Loop) and step.sliced:
            gather_scratch(step.body)
        elif isinstance(step, Loop):
            yield from _shared_ops(step.body, least_shards)
        elif step.shards >= least_shards:
            yield step
