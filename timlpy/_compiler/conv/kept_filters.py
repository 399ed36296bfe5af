"""Winograd's transformed filters, which a small network keeps from one sample's prediction to the next.

They are up to four times their weights, so they save time only while they stay in the cores' own caches.
"""

from __future__ import annotations

from collections.abc import Iterable

from timlpy._compiler.conv.blocking import Problem
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.request import Request
from timlpy._ir import Blocking, Buffer, Op, Outside, Step, View
from timlpy._layers.weights import Parameter

TRANSFORM = "winograd_filters"  # the op, which an engine runs only when the weights have changed

_FEW_TILES = 32  # with more, making the filters is little of the work
_MOST_BYTES = 1 << 20  # of all that a network keeps
_MOST_WEIGHT_BYTES = 4 << 20  # of the whole network


def kept_filters(e: Builder, p: Problem, b: Blocking, weights: View, floats: int) -> View | None:
    """None where the convolution should make them itself, a block at a time."""
    if e.samples > 1 or e.in_a_loop or b.rows > _FEW_TILES or not isinstance(weights.buffer.owner, Parameter):
        return None
    name = weights.buffer.name

    def transform() -> View | None:
        held = sum(op.arguments["output"].buffer.nbytes for op in transforms_in(e.program))
        if held + 4 * floats > _MOST_BYTES:
            return None
        kept = View.dense(
            Buffer(f"{name}, transformed", 4 * floats, owner=Outside("filters", name)), (1, 1, floats)
        )
        shape = {"groups": p.groups, "inputs": p.inputs, "outputs": p.outputs}
        e.emit(TRANSFORM, weights=weights, output=kept, window=p.window, blocking=b, **shape)
        return kept

    return (
        e.once((name, "filters"), transform)
        if e.request.remembered(TRANSFORM, lambda: _may_keep(e.request))
        else None
    )


def transforms_in(program: Iterable[Step]) -> list[Op]:
    return [step for step in program if isinstance(step, Op) and step.kind == TRANSFORM]


def _may_keep(request: Request) -> bool:
    only_predicts = not (request.training or request.inspecting or request.statistics or request.simulation)
    is_wanted = request.target.keeps_filters and request.keeps_filters and only_predicts
    weights = sum(each.nbytes for layer in request.layers for each in layer._parameters.values())
    return is_wanted and weights <= _MOST_WEIGHT_BYTES
