"""Finds the cheapest groups to widen. It knows what passes and what that costs, and nothing of formats."""

from __future__ import annotations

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

    by_size, by_harm = (sorted(errors, key=key, reverse=True) for key in (errors.__getitem__, harm))
    first = _shortest_start(by_size, check, len(errors))
    to_beat = cost(first)
    most = next((length for length in range(len(errors), 0, -1) if cost(by_harm[:length]) < to_beat), 0)
    wide = set(min(first, _shortest_start(by_harm, check, most), key=cost))
    between = {group for group in errors if group not in wide and cost({*wide, group}) < cost(wide)}
    if between and check(wide | between).passes:
        wide |= between
    found = _narrowed(sorted(filter(wide.__contains__, errors), key=harm), check, cost, narrower)
    if not confirm(found).passes:
        rest = [group for group in by_size if group not in found]
        added = _shortest_start(rest, lambda more: confirm({*found, *more}), len(rest))
        found |= dict.fromkeys(added, _ADDS_UP)
    return found


def _shortest_start(order: Sequence[str], check: Check, most: int) -> Sequence[str]:
    """That passes. Once it is sure to be longer than `most`, the search ends with the whole order."""
    failing, passing = 0, len(order)
    while passing - failing > 1:
        if failing >= most:
            return order
        length = max(2 * failing, 1) if 2 * failing < passing else (failing + passing) // 2
        if check(order[:length]).passes:
            passing = length
        else:
            failing = length
    return order[:passing]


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
