"""A program's cycles: how often its kernels do each thing, times the cycles that each was measured to take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from timlpy._ir import Op, Step
from timlpy._targets.costs import integer_products
from timlpy._targets.costs.calls import Arguments, Counts, calls_of
from timlpy._targets.costs.table import table

COUNTERS = integer_products.COUNTERS


class Board(NamedTuple):
    """The core of a target, with the memory and the clock of the board that it is estimated on."""

    target: str
    megahertz: int

    def counts(self, steps: Sequence[Step], samples: int, most: bool) -> Iterator[tuple[Op, Counts, int]]:
        """An op may come several times. The last number says how often it makes such a call."""
        for op, call, times in calls_of(steps, samples, self == M4, most):
            counter = COUNTERS.get(op.kind)
            yield op, {"calls": 1, **(counter(Arguments(op.arguments), call) if counter else {})}, times

    def cycles_by_op(
        self, steps: Sequence[Step], samples: int, most: bool, uses: Counter[str]
    ) -> Iterator[tuple[Op, float]]:
        """`uses` counts the file's ops of each kind. The compiler specialises a kernel that has only one."""
        for op, counts, times in self.counts(steps, samples, most):
            yield op, times * self.cycles(op.kind, counts, uses[op.kind] == 1)

    def cycles(self, kind: str, counts: Counts, is_alone: bool = False) -> float:
        costs = table("cycles")[self.target].get(kind, {})
        return float(sum(count * costs[name][is_alone] for name, count in counts.items() if name in costs))

    def cycles_of(self, steps: Sequence[Step], samples: int = 1, most: bool = False) -> float:
        """By which to compare plans: for usual values, or for those that take the `most`."""
        return sum(cycles for _, cycles in self.cycles_by_op(steps, samples, most, Counter()))


M4, M0PLUS = Board("cortex-m4", 120), Board("cortex-m0plus", 64)
