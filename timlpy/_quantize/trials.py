"""Runs other versions of a float network, inside its arena, and judges them against it."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from timlpy._compiler import Plan
from timlpy._layers.weights import Parameter
from timlpy._model.counts import multiply_adds
from timlpy._quantize.accuracy import Miss, Reference, Verdict
from timlpy._quantize.samples import Piece, run
from timlpy._session.session import Session
from timlpy.layers import Layer

Build = Callable[[list[Layer]], Any]  # makes a Network

# A trial that only looks for the cause takes as many samples as this many multiply-adds allow, or this many.
_SPOT_WORK, _FEWEST_SPOT_SAMPLES = 10**9, 4
_PARTS, _MOST_TRIALS = 4, 160


class Trials:
    """Whoever uses it holds the locks of the float network's `session`."""

    def __init__(self, session: Session, pieces: Sequence[Piece], reference: Reference) -> None:
        self._session, self.pieces, self.reference = session, pieces, reference

    def judge(self, net: Any, pieces: Sequence[Piece] | None = None, *, hasty: bool = False) -> Verdict:
        """On these pieces, or on all."""
        watched = tuple(net[layer.name] for layer in self.reference.watched)
        engine = self._session.engine().beside(self._plan(net._session, watched))
        results: Any = run(net._session, engine, pieces or self.pieces, [layer._shape for layer in watched])
        with closing(results):
            return self.reference.judge(results, hasty=hasty)

    def telling(self, whole: Verdict) -> Sequence[Piece]:
        """Enough pieces to find the cause of an error: half where it was largest, and half from all over."""
        layers = self._session.by_name
        work = sum(multiply_adds(layer) + math.prod(layer._shape) for layer in layers.values())
        half = math.ceil(max(_SPOT_WORK / work, _FEWEST_SPOT_SAMPLES) / 2 / self.pieces[0].size)
        if 2 * half >= len(self.pieces) or any(piece.goes_on for piece in self.pieces):
            return self.pieces
        worst = heapq.nlargest(half, range(len(self.pieces)), key=whole.by_piece.__getitem__)
        spaced = (index * len(self.pieces) // half for index in range(half))
        return [self.pieces[index] for index in sorted({*worst, *spaced})]

    def _plan(self, other: Session, outputs: tuple[Layer, ...]) -> Plan:
        """Under a budget, one that fits the float network's arena, or comes as near as it can."""
        request = other.request(outputs=outputs, losses=(), budget=None)
        plan = other.plan(request)
        if self._session.options.memory_budget is None:
            return plan
        over = plan.transient_bytes - self._session.plan(self._session.request()).transient_bytes
        return plan if over <= 0 else other.nearest_plan(replace(request, budget=plan.planned - over))


def lend(layer: Layer, parameters: Mapping[str, Parameter], *, copies: bool = False) -> None:
    """Gives a live layer these weights themselves where it can, or else copies."""
    for key, parameter in parameters.items():
        own = layer._parameters[key]
        if copies or own.element != parameter.element:
            own.recipe = None  # drawing random weights first would be wasted
            own.copy_from(parameter)
        else:
            layer._parameters[key] = parameter


def by_error(
    groups: Sequence[str], error_of: Callable[[Sequence[str]], Miss], slight: float = 0
) -> Iterator[tuple[Sequence[str], Miss]]:
    """The groups with the error that each makes when it alone rounds, the largest first.

    It tries runs of groups, and divides the worst. A run stays whole if its error is `slight`, or if the
    trials have run out.
    """
    runs: list[tuple[float, int, int, Miss]] = []
    trials = 0

    def divide(start: int, stop: int) -> int:
        size = math.ceil((stop - start) / _PARTS)
        for first in range(start, stop, size):
            last = min(first + size, stop)
            error = error_of(groups[first:last])
            heapq.heappush(runs, (-error.excess, first, last, error))
        return math.ceil((stop - start) / size)

    if groups:
        trials += divide(0, len(groups))
    while runs:
        _, start, stop, error = heapq.heappop(runs)
        if stop - start > 1 and error.excess > slight and trials < _MOST_TRIALS:
            trials += divide(start, stop)
        else:
            yield groups[start:stop], error
