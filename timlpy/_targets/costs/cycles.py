"""A program's cycles: how often its kernels do each thing, times the measured cycles of each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from timlpy._ir import Op, Step
from timlpy._targets.costs import float_products, integer_products, maps, sound
from timlpy._targets.costs.calls import Arguments, Counts, calls_of
from timlpy._targets.costs.table import table

COUNTERS = integer_products.COUNTERS | float_products.COUNTERS | maps.COUNTERS | sound.COUNTERS
_COSTS_LIKE = {"sum_copies": "blend"}  # in exported C, it only copies a part's statistics


class Board(NamedTuple):
    """The core of a target, with the memory and the clock of the board that it is estimated on."""

    target: str
    megahertz: int

    def counts(self, steps: Sequence[Step], samples: int, most: bool) -> Iterator[tuple[Op, Counts, int]]:
        """An op may come several times. The last number says how often it makes such a call."""
        for op, call, times in calls_of(steps, samples, self == M4, most):
            yield op, {"calls": 1, **COUNTERS[op.kind](Arguments(op.arguments), call)}, times

    def cycles(self, kind: str, counts: Counts, is_alone: bool = False) -> float:
        """The compiler specialises the kernel of an op that is alone of its kind, which changes its costs."""
        costs = table("cycles")[self.target].get(_COSTS_LIKE.get(kind, kind), {})
        return float(sum(count * costs[name][is_alone] for name, count in counts.items() if name in costs))

    def cycles_by_op(
        self, steps: Sequence[Step], samples: int, most: bool, alone: Collection[str]
    ) -> Iterator[tuple[Op, float]]:
        for op, counts, times in self.counts(steps, samples, most):
            yield op, times * self.cycles(op.kind, counts, op.kind in alone)

    def cycles_of(self, steps: Sequence[Step], samples: int = 1, most: bool = False) -> float:
        """By which to compare plans: for usual values, or for those that take the `most`."""
        return sum(cycles for _, cycles in self.cycles_by_op(steps, samples, most, ()))


M4, M0PLUS = Board("cortex-m4", 120), Board("cortex-m0plus", 64)
BOARDS = {board.target: board for board in (M4, M0PLUS)}
