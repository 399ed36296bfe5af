"""Timing in alternating rounds, so that a machine's drift falls on every contestant alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from statistics import median

Turn = Callable[[], list[float]]

_TURN_SECONDS = 0.15
_FULL_ROUNDS = 2  # after these, a peer that is far behind the best peer takes no more turns
_FAR_BEHIND = 1.3


def take_turn(step: Callable[[], object]) -> list[float]:
    """The seconds of each step in one turn. A step that is longer than the turn runs once."""
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(time.perf_counter() - start)
    return times


def alternate(
    turns: Mapping[str, Turn], rounds: int, peers: Collection[str] = ()
) -> dict[str, dict[str, float]]:
    """Each contestant's median and best time. Only the best of `peers` matters, so stragglers stop early."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for number in range(rounds):
        resting = set()
        if peers and number >= _FULL_ROUNDS:
            leader = min(median(times[name]) for name in peers)
            resting = {name for name in peers if min(times[name]) > _FAR_BEHIND * leader}
        for name, turn in turns.items():
            if name not in resting:
                times[name] += turn()
    return {name: {"seconds": median(values), "best_seconds": min(values)} for name, values in times.items()}
