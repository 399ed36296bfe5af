"""Chooses which maps to compute again in backward, so that fewer are held at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from timlpy._compiler.nodes.base import Node


def saved_bytes(nodes: Sequence[Node]) -> list[int]:
    """What each node holds for backward, for one sample."""
    holders = {saved.holder for node in nodes if node.needs_gradient for saved in node.saves()}
    return [node.notes_bytes + 4 * node.size * (node in holders) for node in nodes]


def nodes_to_drop(nodes: Sequence[Node], keep: float) -> set[Node]:
    """Cuts the nodes into runs, such that the cuts so far and any one run hold about `keep` of the whole.

    The maps that cross a cut stay, and so does the last run. Early cuts are best: less is computed twice.
    """
    before = list(itertools.accumulate(saved_bytes(nodes), initial=0))
    if keep >= 1 or not before[-1]:
        return set()
    last_reader = {source: index for index, node in enumerate(nodes) for source in node.inputs}
    changes = [0] * (len(nodes) + 2)
    for index, node in enumerate(nodes):
        changes[index + 1] += 4 * node.size
        changes[last_reader.get(node, index) + 1] -= 4 * node.size
    across = list(itertools.accumulate(changes))

    limit, held, cuts = keep * before[-1], 0, [0]
    while (
        before[-1] - before[cuts[-1]] > (room := max(limit - held, limit / 4)) and cuts[-1] < len(nodes) - 1
    ):
        start = end = cuts[-1] + 1
        while end < len(nodes) - 1 and before[end + 1] - before[cuts[-1]] <= room:
            end += 1
        final = (i for i in range(start, end + 1) if across[i] + before[-1] - before[i] <= room)
        late = [i for i in range(start, end + 1) if 2 * before[i] >= before[end] + before[cuts[-1]]]
        cuts.append(next(final, None) or min(reversed(late), key=across.__getitem__))
        held += across[cuts[-1]]
    return {
        node
        for start, cut in itertools.pairwise(cuts)
        for node in nodes[start:cut]
        if last_reader.get(node, 0) < cut
    }
