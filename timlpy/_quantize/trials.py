"""Runs other versions of a float network, inside its arena, and judges them against it."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from timlpy._backends.protocol import Engine
from timlpy._layers.weights import Parameter
from timlpy._model.counts import multiply_adds
from timlpy._quantize.accuracy import Miss, Reference, Verdict
from timlpy._quantize.samples import Piece, run
from timlpy._session.session import Session
from timlpy.layers import Layer

Build = Callable[[list[Layer]], Any]  # makes a Network

# The multiply-adds of a trial, and the fewest samples that it takes all the same: of one that only looks
# for the cause of an error, and of one that weighs a choice.
_SPOT, _ENOUGH = (10**9, 4), (10**10, 16)
_MAP_WORK, _JUDGED_WORK = 20, 500  # as long as so many multiply-adds, for each value of a map or an output
_PARTS, _MOST_TRIALS = 4, 160


class Trials:
    """Whoever uses it holds the locks of the float network's `session`."""

    def __init__(self, session: Session, pieces: Sequence[Piece], reference: Reference) -> None:
        self._session, self.pieces, self.reference = session, pieces, reference
        self._changed = Counter[int]()  # the answers in hasty trials, by each piece's first row

    def judge(self, net: Any, pieces: Sequence[Piece] | None = None, *, hasty: bool = False) -> Verdict:
        """On these pieces, or on all.

        A `hasty` trial ends once it must fail. So it starts with the pieces whose answers changed in others.
        """
        watched = tuple(net[layer.name] for layer in self.reference.watched)
        engine = engine_beside(self._session, net._session, outputs=watched)
        pieces = pieces or self.pieces
        if hasty and not self._are_in_sequence():
            pieces = sorted(pieces, key=lambda piece: -self._changed[piece.rows.start])
        results: Any = run(net._session, engine, pieces, [layer._shape for layer in watched])
        with closing(results):
            verdict = self.reference.judge(pieces, results, hasty=hasty)
        if hasty:
            for piece, count in zip(pieces, verdict.changed, strict=False):
                self._changed[piece.rows.start] += count
        return verdict

    def telling(self, whole: Verdict | None = None) -> Sequence[Piece]:
        """Enough pieces to find the cause of an error: from all over, and half where it was largest."""
        count = self._affordable(*_SPOT)
        if whole is None or count == len(self.pieces):
            return [self.pieces[index] for index in self._spaced(count)]
        half = math.ceil(count / 2)
        worst = heapq.nlargest(half, range(len(self.pieces)), key=whole.by_piece.__getitem__)
        return [self.pieces[index] for index in sorted({*worst, *self._spaced(half)})]

    def enough(self, whole: Verdict) -> Sequence[Piece]:
        """Enough pieces to guess at a verdict. Their errors were like those of all, largest first."""
        count = self._affordable(*_ENOUGH)
        if self._are_in_sequence():
            return self.pieces
        order = sorted(range(len(self.pieces)), key=whole.by_piece.__getitem__, reverse=True)
        return [self.pieces[order[index]] for index in self._spaced(count)]

    def _affordable(self, most_work: int, fewest_samples: int) -> int:
        layers = self._session.by_name
        work = sum(multiply_adds(layer) + _MAP_WORK * math.prod(layer._shape) for layer in layers.values())
        work += _JUDGED_WORK * sum(math.prod(layer._shape) for layer in self.reference.watched)
        count = math.ceil(max(most_work / work, fewest_samples) / self.pieces[0].size)
        return len(self.pieces) if self._are_in_sequence() else min(count, len(self.pieces))

    def _are_in_sequence(self) -> bool:
        return any(piece.goes_on for piece in self.pieces)

    def _spaced(self, count: int) -> list[int]:
        return [(2 * index + 1) * len(self.pieces) // (2 * count) for index in range(count)]


def engine_beside(session: Session, other: Session, **changes: Any) -> Engine:
    """One for the `other`, in the session's arena. Under a budget, it fits there, or as nearly as can be."""
    request = other.request(losses=(), budget=None, **changes)
    plan = other.plan(request)
    if session.options.memory_budget is not None:
        over = plan.transient_bytes - session.plan(session.request()).transient_bytes
        if over > 0:
            plan = other.nearest_plan(replace(request, budget=plan.planned - over))
    return session.engine().beside(plan)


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
