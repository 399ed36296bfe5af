"""Widens maps until a network meets the tolerance: to 16 bits where that will do, and else to float."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from timlpy._numbers.formats import INT4
from timlpy._quantize.accuracy import Miss, Unmet, Verdict
from timlpy._quantize.conversion import Converter
from timlpy._quantize.groups import MEDIUM, NARROW, Choice
from timlpy._quantize.samples import Piece
from timlpy._quantize.search import cheapest
from timlpy._quantize.trials import Trials, by_error

_SLIGHT = 0.3  # of the error that would pass: such a run of groups is not looked into
_ON_TRIAL = "on trial"


class Widening:
    """The search's trials, which move a progress `bar`."""

    def __init__(self, converter: Converter, trials: Trials, tolerance: float, bar: Any) -> None:
        self._converter, self._groups = converter, converter.groups
        self._trials, self._tolerance, self._bar = trials, tolerance, bar

    def widened(self, choice: Choice, first: Verdict) -> Choice:
        """One that passes. `first` is the verdict on the given one, which does not."""
        groups = self._groups
        free = [name for name in groups.members if name not in groups.named]
        in_int16 = _with(choice, "in_int16", dict.fromkeys(free, _ON_TRIAL))
        is_enough = bool(free) and self._judge(in_int16, hasty=True).passes
        if not is_enough and self._judge(in_int16._replace(is_tight=True), hasty=True).passes:
            choice, is_enough = choice._replace(is_tight=True), True
            if (first := self._judge(choice)).passes:
                return choice
        if not is_enough:
            verdict = self._judge(in_int16) if free else first
            may_float = [name for name in free if name not in choice.weights]
            in_float = _with(in_int16, "in_float", dict.fromkeys(may_float, _ON_TRIAL))
            best = self._judge(in_float) if may_float else verdict
            if not best.passes:
                raise Unmet(self._refusal(in_float, best))
            found = self._search(in_int16, "in_float", may_float, verdict)
            choice = _with(choice, "in_float", found)
            free = [name for name in free if name not in found]
            if (first := self._judge(choice)).passes:
                return choice
        return _with(choice, "in_int16", self._search(choice, "in_int16", free, first))

    def _search(self, base: Choice, field: str, free: Sequence[str], first: Verdict) -> dict[str, str]:
        """Those of the `free` groups that must join this field of `base`, on which the verdict is `first`."""
        groups, pieces, enough = self._groups, self._trials.telling(first), self._trials.enough(first)
        narrow = base._replace(weights={})  # no format of a map mends what 4-bit weights lose
        slight = _SLIGHT * min(1, first.error.excess / first.worst.excess)
        errors = {
            name: error.excess / math.sqrt(len(run))
            for run, error in by_error(free, lambda run: self._alone(narrow, run, pieces), slight)
            for name in run
        }

        def having(more: Collection[str]) -> Choice:
            return _with(base, field, dict.fromkeys(more, _ON_TRIAL))

        @cache
        def verdict_on(more: frozenset[str], on_all: bool) -> Verdict:
            return self._judge(having(more), None if on_all else enough, hasty=True)

        found = cheapest(
            errors,
            groups.own_costs,
            check=lambda more: verdict_on(frozenset(more), len(enough) == len(self._trials.pieces)),
            confirm=lambda more: verdict_on(frozenset(more), True),
            cost=lambda more: groups.cost(having(more)),
            narrower=NARROW if field == "in_int16" else MEDIUM,
        )
        # A group that only moves wider values has their format anyway, and needs no reason.
        for name in list(found):
            if groups.elements(having(found.keys() - {name})) == groups.elements(having(found)):
                del found[name]
        return found

    def _alone(self, choice: Choice, run: Sequence[str], pieces: Sequence[Piece]) -> Miss:
        return self._judge(choice.alone(run, self._groups), pieces).error

    def _judge(
        self, choice: Choice, pieces: Sequence[Piece] | None = None, *, hasty: bool = False
    ) -> Verdict:
        verdict = self._trials.judge(self._converter.network(choice), pieces, hasty=hasty)
        if self._bar is not None:
            self._bar.update()
        return verdict

    def _refusal(self, widest: Choice, best: Verdict) -> str:
        figure = f"nothing meets the tolerance of {self._tolerance:g}: at best, {best.worst.words}"
        groups, pieces = self._groups, self._trials.telling(best)
        bound = [name for name in groups.members if name not in widest.in_float]
        for (name, *_), _ in by_error(bound, lambda run: self._alone(widest, run, pieces)):
            if widest.weights.get(name) == INT4:
                return (
                    f"{name}: its weights have 4 bits, so {figure}. Let them have 8, by weights or a larger "
                    "flash; or raise epochs or the tolerance"
                )
            cause = f"maps keeps it {groups.named[name]}" if name in groups.named else "weights keeps it int8"
            return f"{name}: {cause}, so {figure}. Let it be widened, or raise the tolerance"
        return f"{best.worst.layer}: {figure}, though all that can be is float32. Raise the tolerance"


def _with(choice: Choice, field: str, more: Mapping[str, str]) -> Choice:
    changes: dict[str, Any] = {field: {**getattr(choice, field), **more}}
    return choice._replace(**changes)
