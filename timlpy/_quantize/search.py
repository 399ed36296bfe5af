"""Finds the cheapest groups to widen. It knows what passes and what that costs, and nothing of formats."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence

from timlpy._quantize.accuracy import Verdict

Check = Callable[[Collection[str]], Verdict]
Cost = Callable[[Collection[str]], int]

_MOST_TRIALS, _MOST_FAILURES = 120, 8  # to narrow groups again; the latter in a row
_IN_A_RUN = "converting to {} and back would cost more than it saves"
_ADDS_UP = "its rounding is among the largest errors"


def cheapest(
    errors: Mapping[str, float],
    own_costs: Mapping[str, int],
    *,
    check: Check,
    confirm: Check,
    cost: Cost,
    narrower: str,
) -> dict[str, str]:
    """The groups to widen, each with the reason. The others keep the `narrower` format.

    `confirm` fails with none of them wide, and passes with all. `check` is a quick guess at its verdict.
    `errors` has what each group does when it alone rounds. Their squares roughly add up.
    """

    def harm(group: str) -> float:
        return errors[group] ** 2 / own_costs[group]

    orders = [sorted(errors, key=key, reverse=True) for key in (errors.__getitem__, harm)]
    wide = set(min((_shortest_start(order, check) for order in orders), key=cost))
    between = {group for group in errors if group not in wide and cost({*wide, group}) < cost(wide)}
    if between and check(wide | between).passes:
        wide |= between
    found = _narrowed(sorted(filter(wide.__contains__, errors), key=harm), check, cost, narrower)
    if not confirm(found).passes:
        rest = [group for group in orders[0] if group not in found]
        found |= dict.fromkeys(_shortest_start(rest, lambda more: confirm({*found, *more})), _ADDS_UP)
    return found


def _shortest_start(order: Sequence[str], check: Check) -> Sequence[str]:
    failing, passing = 0, 1
    while passing < len(order) and not check(order[:passing]).passes:
        failing, passing = passing, min(2 * passing, len(order))
    shorter = range(passing - 1, failing, -1)
    spare = bisect.bisect_left(shorter, True, key=lambda length: not check(order[:length]).passes)
    return order[: passing - spare]


def _narrowed(order: Sequence[str], check: Check, cost: Cost, narrower: str) -> dict[str, str]:
    """Takes back, in this order, each wide group that is not needed. Later ones are more likely needed."""
    wide, waiting = dict.fromkeys(order, _ADDS_UP), list(order)
    failures = 0
    for _ in range(_MOST_TRIALS):
        present = cost(wide)
        group = next((each for each in waiting if cost(wide.keys() - {each}) < present), None)
        if group is None:
            return wide | dict.fromkeys(waiting, _IN_A_RUN.format(narrower))
        waiting.remove(group)
        verdict = check(wide.keys() - {group})
        if verdict.passes:
            del wide[group]
            failures = 0
        else:
            wide[group] = f"in {narrower}, {verdict.worst.words}"
            if (failures := failures + 1) == _MOST_FAILURES:
                break
    return wide
