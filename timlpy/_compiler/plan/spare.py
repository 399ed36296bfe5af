"""Hands the bytes that an arena has free at each moment to the ops that are faster with more scratch."""

from __future__ import annotations

from collections.abc import Callable

from timlpy._compiler.plan.strategy import Strategy
from timlpy._ir import Op, View
from timlpy._memory.plan import Layout
from timlpy._support.sizes import round_up

_SHARES = (1, 0.97, 0.9, 0.75, 0.5, 0.25)  # of what is free, since that may lie in pieces


def with_spare(
    option: Strategy, limit: int, lay_out: Callable[[Strategy], Layout], alignment: int
) -> Strategy:
    """The same with as much more scratch as leaves its arena within `limit`."""
    free: dict[str, int] = {}
    for op, live in lay_out(option).live_bytes_by_op():
        spare = limit - live + _unused_scratch(op, alignment) - 2 * alignment
        if op.flops:
            free[op.layer] = max(min(free.get(op.layer, spare), spare), 0)
    for share in _SHARES if any(free.values()) else ():
        richer = option._replace(spare=tuple((name, int(share * nbytes)) for name, nbytes in free.items()))
        if (layout := lay_out(richer)).peak <= limit and layout.size <= limit:
            return richer
    return option


def _unused_scratch(op: Op, alignment: int) -> int:
    """In a band, all ops share the scratch of the one that needs most."""
    views = [each for each in op.arguments.values() if type(each) is View and each.buffer.kind == "scratch"]
    held = sum(buffer.nbytes for buffer in {view.buffer for view in views})
    return max(held - sum(round_up(4 * view.channels, alignment) for view in views), 0)
