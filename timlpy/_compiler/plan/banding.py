"""Chooses which runs of nodes become bands: for each of a few peaks, the way that costs least time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from timlpy._compiler.plan.bands import Band, Liveness, bands_over, makes_a_map
from timlpy._compiler.target import Costs
from timlpy._support.sizes import ceil_div

_HEIGHTS = (1, 2, 4, 8, 16)
_SHORT_RUN = 8  # nodes; a longer band starts and ends only at one of a few places
_FEW_PLACES = 12
_STEP = 0.94  # each way's peak is at most this share of the one before


class Way(NamedTuple):
    bands: tuple[Band, ...]
    peak: int
    slowdown: float  # a rough share of the time on whole maps


def ways_to_band(liveness: Liveness, count: int, costs: Costs) -> list[Way]:
    """For the first `count` nodes, from the fastest way to the leanest."""
    nodes, peaks = liveness.nodes[:count], [liveness.peak_of(index) for index in range(count)]
    floor = max((peak for peak, node in zip(peaks, nodes, strict=True) if node.reach is None), default=0)
    total = sum(node.flops + costs.op for node in liveness.nodes)
    ending: list[list[tuple[Band, float]]] = [[] for _ in range(count + 1)]
    for start, stop in _runs(liveness, count):
        if (plain := max(peaks[start:stop])) > floor:
            bands = bands_over(liveness, start, stop, _HEIGHTS)
            ending[stop] += [(band, _cost(band, costs) / total) for band in bands if band.peak < plain]

    least = [0]
    for stop in range(1, count + 1):
        banded = (max(least[band.start], band.peak) for band, _ in ending[stop])
        least.append(min([max(least[-1], peaks[stop - 1]), *banded]))
    ways, limit = [], max(peaks, default=0)
    while limit > least[-1]:
        ways.append(_fastest(max(int(limit * _STEP), least[-1]), peaks, ending))
        limit = ways[-1].peak
    return ways


def _runs(liveness: Liveness, count: int) -> Iterator[tuple[int, int]]:
    """Runs of nodes that may all work by rows. Each starts and ends with one that makes a map."""
    stretch: list[int] = []
    for index, node in enumerate([*liveness.nodes[:count], None]):
        if node is not None and (node.reach or not makes_a_map(node)):
            if makes_a_map(node):
                stretch.append(index)
            continue
        step = ceil_div(len(stretch), _FEW_PLACES) or 1
        groups = [stretch[at : at + step] for at in range(0, len(stretch), step)]
        starts = {*stretch[:1], *(min(group, key=lambda at: liveness.held_before[at]) for group in groups)}
        lasts = {
            *stretch[-1:],
            *(min(group, key=lambda at: liveness.held_before[at + 1]) for group in groups),
        }
        for place, start in enumerate(stretch):
            for length, last in enumerate(
                stretch[place:] if start in starts else stretch[place : place + _SHORT_RUN]
            ):
                if length < _SHORT_RUN or last in lasts:
                    yield start, _after_views(liveness, last + 1, index)
        stretch = []


def _after_views(liveness: Liveness, stop: int, end: int) -> int:
    """A band also takes in the nodes that only hand its maps on, so that those need not be whole."""
    while stop < end and not makes_a_map(liveness.nodes[stop]) and liveness.nodes[stop].reach:
        stop += 1
    return stop


def _cost(band: Band, costs: Costs) -> float:
    calls = ((node, ceil_div(rows.total, rows.count)) for node, rows in band.rows.items())
    again = sum((count - 1) * (costs.op + costs.weight * node.weight_count) for node, count in calls)
    return again + costs.byte * band.moved


def _fastest(limit: int, peaks: list[int], ending: list[list[tuple[Band, float]]]) -> Way:
    best: list[Way | None] = [Way((), 0, 0)]
    for stop, peak in enumerate(peaks, 1):
        way = best[-1]._replace(peak=max(best[-1].peak, peak)) if best[-1] and peak <= limit else None
        for band, cost in ending[stop]:
            before = best[band.start]
            if before and band.peak <= limit and (way is None or before.slowdown + cost < way.slowdown):
                way = Way((*before.bands, band), max(before.peak, band.peak), before.slowdown + cost)
        best.append(way)
    assert best[-1]
    return best[-1]
