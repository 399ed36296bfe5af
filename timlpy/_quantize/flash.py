"""Chooses the layers that get 4-bit weights, so that a network's constants fit in so many bytes."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from timlpy._numbers.formats import INT4
from timlpy._quantize.accuracy import Miss, Unmet
from timlpy._quantize.conversion import Converter
from timlpy._quantize.groups import Choice
from timlpy._quantize.trials import Trials, by_error
from timlpy.errors import MemoryBudgetError


class Flash:
    """It may choose among the layers that are `free`."""

    def __init__(self, limit: int, free: Sequence[str], converter: Converter, trials: Trials) -> None:
        self._limit, self._free, self._converter, self._trials = limit, free, converter, trials
        self._sizes: dict[str, int] = {}  # each takes a whole plan

    def network(self, choice: Choice, accurate: Callable[[Choice], tuple[Choice, Any]]) -> Any:
        """One that fits. `accurate` gives a choice with the maps that the tolerance needs, and its network.

        4-bit weights may need wider maps, whose constants may need more 4-bit weights.
        """
        smallest = self._smallest(choice)
        if (least := min(self._size_of(choice), self._size_of(smallest))) > self._limit:
            with suppress(Unmet):
                least = flash_of(accurate(smallest)[1])
        else:
            choice = self._fitted(choice)
            while True:
                widened, net = accurate(choice)
                if (least := flash_of(net)) <= self._limit:
                    return net
                if choice == smallest:
                    break
                self._sizes.clear()  # finishing a network rounds its weights anew
                more = self._fitted(widened).weights
                choice = smallest if more == choice.weights else choice._replace(weights=more)
        raise MemoryBudgetError(
            f"quantize: flash is {self._limit:,} bytes, but the constants need at least {least:,}, with "
            "4-bit weights in every layer that may have them. Raise flash, or make the network smaller",
            least,
        )

    def _size_of(self, choice: Choice) -> int:
        if (key := repr(choice)) not in self._sizes:
            self._sizes[key] = flash_of(self._converter.network(choice))
        return self._sizes[key]

    def _smallest(self, choice: Choice) -> Choice:
        return with_4_bits(choice, [name for name in self._free if name not in choice.in_float])

    def _fitted(self, choice: Choice) -> Choice:
        """With more 4-bit layers if it needs them. If nothing fits, it is the smallest."""

        def fits(more: Sequence[str]) -> bool:
            return self._size_of(with_4_bits(choice, more)) <= self._limit

        if fits(()):
            return choice
        if self._size_of(smallest := self._smallest(choice)) > self._limit:
            return smallest
        order = [name for name in self._order if name in smallest.weights and name not in choice.weights]
        chosen = order[: bisect.bisect_left(range(len(order)), True, key=lambda count: fits(order[:count]))]
        # The last one may have saved so much that some before it are not needed.
        spare = self._limit - self._size_of(with_4_bits(choice, chosen))
        for name in sorted(chosen, key=self._errors.__getitem__, reverse=True):
            others = [each for each in chosen if each != name]
            if self._saving(name) <= spare and fits(others):
                chosen, spare = others, spare - self._saving(name)
        return with_4_bits(choice, chosen)

    @cached_property
    def _order(self) -> list[str]:
        """The least harm for each byte first. The squares of the errors roughly add up."""
        return sorted(self._free, key=lambda name: self._errors[name] ** 2 / self._saving(name))

    @cached_property
    def _errors(self) -> dict[str, float]:
        """What each layer does alone, with maps so fine that only its weights count."""
        groups, pieces = self._converter.groups, self._trials.telling()
        choice = with_4_bits(Choice(in_int16=dict.fromkeys(self._free, "")), self._free)

        def alone(run: Sequence[str]) -> Miss:
            return self._trials.judge(self._converter.network(choice.alone(run, groups)), pieces).error

        runs = by_error(self._free, alone)
        return {name: error.excess / math.sqrt(len(run)) for run, error in runs for name in run}

    def _saving(self, name: str) -> int:
        """In bytes, but for padding."""
        parameters = self._converter.groups.layers[name]._parameters.values()
        return INT4.nbytes(sum(each.count for each in parameters if len(each.shape) > 1))


def flash_of(net: Any) -> int:
    return int(net.memory(target="portable").read_only)


def with_4_bits(choice: Choice, names: Sequence[str]) -> Choice:
    return choice._replace(weights={**choice.weights, **dict.fromkeys(names, INT4)})
