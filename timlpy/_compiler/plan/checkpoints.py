"""Chooses which maps to compute again in backward, so that fewer are held at once.

Cuts divide the nodes into runs. The maps that cross a cut are kept, and so is the whole last run.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from timlpy._compiler.lower.node import Node

Cuts = tuple[int, ...]

_MOST_PLACES = 128
_LEVELS = (0.85, 0.7, 0.55, 0.4, 0.3, 0.2, 0.1, 0.04, 0)  # between the least peak and that with no cut


def saved_bytes(nodes: Sequence[Node]) -> list[int]:
    """What each node holds for backward, for one sample."""
    bases = {saved.base for node in nodes if node.needs_gradient for saved in node.saved_maps()}
    return [node.extra_saved_bytes + 4 * node.size * (node in bases) for node in nodes]


def nodes_to_drop(nodes: Sequence[Node], cuts: Cuts) -> set[Node]:
    last_reader = {source: index for index, node in enumerate(nodes) for source in node.inputs}
    return {
        node
        for start, cut in itertools.pairwise((0, *cuts))
        for node in nodes[start:cut]
        if last_reader.get(node, 0) < cut
    }


def ways_to_cut(nodes: Sequence[Node], samples: int) -> list[Cuts]:
    """From the one that recomputes least to the one that holds least."""
    model = _Model(nodes, samples)
    infeasible, least = 0, model.uncut_peak
    while least - infeasible > least // 200 + 1:
        middle = (infeasible + least) // 2
        infeasible, least = (middle, least) if model.cuts_within(middle) is None else (infeasible, middle)
    ways = (model.cuts_within(least + int(level * (model.uncut_peak - least))) for level in _LEVELS)
    return [cuts for cuts in dict.fromkeys(ways) if cuts]


class _Model:
    """A sample's bytes during backward, at the places where a cut is cheapest."""

    def __init__(self, nodes: Sequence[Node], samples: int) -> None:
        self._before = list(itertools.accumulate(saved_bytes(nodes), initial=0))
        last_use = {source.base: index for index, node in enumerate(nodes) for source in node.inputs}
        changes = [0] * (len(nodes) + 2)
        for index, node in enumerate(nodes):
            changes[index + 1] += 4 * node.size
            changes[last_use.get(node, index) + 1] -= 4 * node.size
        self._across = list(itertools.accumulate(changes))
        step = len(nodes) // _MOST_PLACES + 1
        stretches = (range(start, min(start + step, len(nodes))) for start in range(1, len(nodes), step))
        self._places = [0, *(min(stretch, key=self._across.__getitem__) for stretch in stretches), len(nodes)]
        # With nothing dropped: all that is saved up to a node, the gradients on either side of it, and
        # its weights' gradient with about as much scratch.
        needs = [
            self._before[index + 1]
            + self._across[index + 1]
            + self._across[index] * (node.base is node)
            + 8 * node.weight_count // samples
            for index, node in enumerate(nodes)
        ]
        self._needs = [max(needs[start:end]) for start, end in itertools.pairwise(self._places)]
        self.uncut_peak = max(self._needs)

    def cuts_within(self, limit: int) -> Cuts | None:
        """The cuts whose last comes earliest, or None where none keep to the limit."""
        cheapest: dict[int, tuple[int, Cuts]] = {0: (0, ())}  # bytes that the cuts up to a place hold
        for first, start in enumerate(self._places[:-1]):
            if start not in cheapest:
                continue
            held, cuts = cheapest[start]
            for need, end in zip(self._needs[first:], self._places[first + 1 :], strict=True):
                if held + need - self._before[start] > limit:
                    break
                if end not in cheapest or held + self._across[end] < cheapest[end][0]:
                    cheapest[end] = held + self._across[end], (*cuts, end)
            else:
                return cuts
        return None
