"""A band: a run of nodes that advance together in one loop, each making a few rows at a turn.

Each map inside keeps only the rows that its readers still need. Those slide to the start of its buffer
after each turn, so that kernels find them side by side. The band's output may also overwrite the rows of
its input that are done with.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from timlpy._compiler.lower.node import POINTWISE, Emitter, Node, Reach
from timlpy._compiler.request import Request
from timlpy._ir import Rows, Source, View
from timlpy._support.sizes import ceil_div, round_up


class Liveness:
    """When each map of a graph is last read, and what is held meanwhile, for one sample.

    `live_out` maps are read after the last node. `fixed` ones are never overwritten, or written over others.
    """

    def __init__(
        self, request: Request, nodes: Sequence[Node], live_out: Collection[Node], fixed: Collection[Node]
    ) -> None:
        self.nodes, self.fixed, self.alignment = nodes, fixed, request.alignment
        self.nbytes = {node: (node.element or request.element).nbytes(node.size) for node in nodes}
        self.born = {node: -1 if node.is_given else index for index, node in enumerate(nodes)}
        self.last_read = {node.base: index for index, node in enumerate(nodes)}
        for index, node in enumerate(nodes):
            for source in node.inputs:
                self.last_read[source.base] = max(self.last_read[source.base], index)
        self.last_read |= dict.fromkeys((node.base for node in live_out), len(nodes))
        changes = [0] * (len(nodes) + 2)
        for node, last in self.last_read.items():
            changes[self.born[node] + 1] += self.nbytes[node]
            changes[last + 1] -= self.nbytes[node]
        self.held_before = list(itertools.accumulate(changes))

    def peak_of(self, index: int) -> int:
        """While a node runs on whole maps."""
        node = self.nodes[index]
        spent = (source.base for source in node.inputs if self.last_read[source.base] == index)
        in_place = node.works_in_place and any(self.nbytes[each] == self.nbytes[node] for each in spent)
        return self.held_before[index] + (self.nbytes[node] if makes_a_map(node) and not in_place else 0)


class Overwrite(NamedTuple):
    """`output` starts `lead` bytes before `spent`, which it then never overtakes."""

    spent: Node
    output: Node
    lead: int


@dataclass(frozen=True, eq=False)
class Band:
    """The nodes from `start` up to `stop`. The maps in `kept` hold so many rows besides a turn's own."""

    start: int
    stop: int
    turns: int
    rows: dict[Node, Rows]
    kept: dict[Node, int]
    overwrite: Overwrite | None
    peak: int  # the bytes of all maps meanwhile
    moved: int  # the bytes that it slides in all


class _Edge(NamedTuple):
    source: Node
    reader: Node
    reach: Reach


def makes_a_map(node: Node) -> bool:
    return node.base is node and not node.is_given


def origin_of(node: Node) -> Node:
    """The first node that has the same map in the same shape."""
    while node.base is not node and node.reach == POINTWISE:
        node = node.inputs[0]
    return node


def bands_over(liveness: Liveness, start: int, stop: int, heights: Sequence[int]) -> Iterator[Band]:
    """The bands of these nodes whose shortest step is one of `heights`; none if they can't form one."""
    members = [node for node in liveness.nodes[start:stop] if makes_a_map(node)]
    edges, whole = _edges(liveness.nodes[start:stop], members)
    if edges is None or not (rates := _rates(members, edges)):
        return
    first, low = _leading_rows(edges)
    row_bytes = {node: liveness.nbytes[node] // node.shape[0] for node in rates}
    outside = rates.keys() - members
    spent = [node for node in rates if node in outside and _is_spent(liveness, node, stop, edges, whole)]
    passing = {
        node: max(first[node] - low[node], 0) if node in low else 0
        for node in members
        if liveness.last_read[node] < stop
    }
    maps = [(node, first.get(node, 0), rates[node], node.shape[0]) for node in members]
    on_whole_maps = liveness.held_before[start] + sum(row_bytes[node] * node.shape[0] for node in members)
    for height in heights:
        if all(height * rate >= total for _, _, rate, total in maps):
            return
        early = max(ceil_div(row, height * rate) for _, row, rate, _ in maps)
        rows = {
            node: Rows(row - early * height * rate, height * rate, total) for node, row, rate, total in maps
        }
        turns = max(ceil_div(each.total - each.first, each.count) for each in rows.values())
        kept = {node: count for node, count in passing.items() if count + rows[node].count < node.shape[0]}
        peak = on_whole_maps - sum(
            row_bytes[node] * (node.shape[0] - count - rows[node].count) for node, count in kept.items()
        )
        moved = turns * sum(count * row_bytes[node] for node, count in kept.items())
        yield Band(start, stop, turns, rows, kept, None, peak, moved)

        outputs = [node for node in members if node not in kept and node not in liveness.fixed]
        if outputs and spent:
            source, output = (max(nodes, key=liveness.nbytes.__getitem__) for nodes in (spent, outputs))
            readers = [edge.reader for edge in edges if edge.source is source]
            is_read_first = all(liveness.born[reader] < liveness.born[output] for reader in readers)
            count = height * rates[source]
            lowest = low[source] - early * count
            needed = Rows(lowest + count if is_read_first else lowest, count, source.shape[0])
            lead = round_up(
                _lead(needed, row_bytes[source], rows[output], row_bytes[output]), liveness.alignment
            )
            before, after = liveness.nbytes[source], liveness.nbytes[output]
            if (saved := before + after - max(lead + before, after)) > 0:
                overwrite = Overwrite(source, output, lead)
                yield Band(
                    start, stop, turns, rows, kept, overwrite, peak - saved, moved + before * bool(lead)
                )


def _edges(nodes: Sequence[Node], members: Sequence[Node]) -> tuple[list[_Edge] | None, set[Node]]:
    """What is read row by row, or None if the run can't be a band; and the bases that are read whole."""
    inside, edges, whole = set(members), [], set()
    if not members or any(node.reach is None for node in nodes if node.base in inside):
        return None, set()
    for node in members:
        assert node.reach
        # Only the first input lies under a window.
        reaches = node.reach, *[POINTWISE] * len(node.inputs)
        for source, reach in zip(map(origin_of, node.inputs), reaches, strict=False):
            if reach != POINTWISE or source.shape[0] == node.shape[0]:
                edges.append(_Edge(source, node, reach))
            else:
                whole.add(source.base)
    return None if whole & inside else edges, whole


def _rates(members: Sequence[Node], edges: Sequence[_Edge]) -> dict[Node, int]:
    """The fewest rows of each map that keep them all in step. Empty if they can't be."""
    ratios = [(source, reader, *reach.stride.as_integer_ratio()) for source, reader, reach in edges]
    # This divides by every stride, so whole numbers will do, and those are far quicker than fractions.
    rates, count = {members[0]: math.prod(read * made for _, _, read, made in ratios)}, 0
    while count < len(rates):
        count = len(rates)
        for source, reader, read, made in ratios:
            if source in rates and reader not in rates:
                rates[reader] = rates[source] * made // read
            elif reader in rates and source not in rates:
                rates[source] = rates[reader] * read // made
    if any(node not in rates for node in members):
        return {}
    if any(rates[source] * made != rates[reader] * read for source, reader, read, made in ratios):
        return {}
    common = math.gcd(*rates.values())
    return {node: rate // common for node, rate in rates.items()}


def _leading_rows(edges: Sequence[_Edge]) -> tuple[dict[Node, int], dict[Node, int]]:
    """At the turn that starts the last maps: each map's first new row, and the lowest that is still read.

    Each is made as late as its readers allow.
    """
    first: dict[Node, int] = {}
    low: dict[Node, int] = {}
    for source, reader, (stride, top, extent) in reversed(edges):
        row = first.setdefault(reader, 0)
        highest, lowest = math.floor((row - 1) * stride) - top + extent, math.floor(row * stride) - top
        first[source] = max(first.get(source, highest), highest)
        low[source] = min(low.get(source, lowest), lowest)
    return first, low


def _is_spent(liveness: Liveness, node: Node, stop: int, edges: Sequence[_Edge], whole: set[Node]) -> bool:
    """Whether an input is all of its buffer, which nothing else needs once its rows are read."""
    base = node.base
    return (
        liveness.last_read[base] < stop
        and base not in whole
        and base not in liveness.fixed
        and node.size == base.size
        and not node.is_part
        and all(edge.source is node for edge in edges if edge.source.base is base)
    )


def _lead(needed: Rows, spent_bytes: int, written: Rows, output_bytes: int) -> int:
    """How far the output's end ever gets past the input's first needed row. Both counts are of a row's bytes.

    Between the turns at which either reaches an end of its map, that changes evenly.
    """
    corners = (-needed.first // needed.count, (written.total - written.first) // written.count - 1, 0)
    leads = (
        max(min(written.first + (turn + 1) * written.count, written.total), 0) * output_bytes
        - max(needed.first + turn * needed.count, 0) * spent_bytes
        for turn in (max(corner + step, 0) for corner in corners for step in (0, 1))
    )
    return max(0, *leads)


@contextmanager
def running(e: Emitter, band: Band, nodes: Sequence[Node]) -> Iterator[None]:
    """Opens a band's loop, in which these of its nodes are to run."""
    inputs = dict.fromkeys(each for node in nodes for each in node.inputs if each not in nodes)
    maps = {node: e.new_map(node) for node in band.rows}
    outside = {node: e.dense(node) for node in inputs}
    if band.overwrite:
        spent, output, lead = band.overwrite
        e.layer_name, before = output.name, e.dense(spent)
        nbytes = max(lead + before.buffer.nbytes, maps[output].buffer.nbytes)
        room = replace(
            before.buffer, name=output.name, nbytes=nbytes, follows=before.buffer, is_room=True, pinned=None
        )
        maps[output].buffer.follows, moved = room, before._replace(buffer=room, offset=lead)
        e.emit("slide", input=before, output=moved, bytes=before.buffer.nbytes * bool(lead))
        outside |= {node: moved for node in inputs if origin_of(node) is spent}
    for node, kept in band.kept.items():
        (first, count, _), row = band.rows[node], maps[node].element.nbytes(maps[node].row_stride)
        maps[node].buffer.nbytes = (kept + count) * row
        maps[node] = maps[node]._replace(offset=(kept - first) * row, time_step=-count * row)

    e.know({node: Source(view) for node, view in outside.items()})
    e.band_maps = {node: view._replace(in_band=True) for node, view in maps.items()}
    with e.turns(band.turns):
        yield
        e.rows = None
        for node, kept in band.kept.items():
            if kept:
                e.layer_name, start = node.name, View.dense(maps[node].buffer, (kept, *node.shape[1:]))
                last = start.shifted(band.rows[node].count * start.row_stride)
                e.emit("slide", input=last, output=start, bytes=start.element.nbytes(start.size))
    e.band_maps = {}
    e.know({node: Source(maps[origin_of(node)]) for node in nodes})
