"""The ways to run a graph, from the fastest to the leanest. The list never depends on the budget."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from timlpy._compiler.blocking import MOST_GRADIENT_COPIES, ceil_div
from timlpy._compiler.checkpoints import saved_bytes
from timlpy._compiler.graph import Graph
from timlpy._compiler.nodes.base import Node
from timlpy._compiler.nodes.lstm import Recurrent

_HEAVY_WEIGHTS = 1 << 18
_LANE_BYTES = 1536 << 10  # what a slice should hold at most, to stay near its core
_FLOPS_FOR_AN_OP = 100_000  # take about as long as starting one
_FLOPS_FOR_A_WEIGHT = 20  # and as fetching and packing one
_KEEPS = (0.8, 0.65, 0.55, 0.47, 0.4, 0.3, 0.2, 0.1)


class Strategy(NamedTuple):
    """The first `split` nodes take `slice` samples at a time in each of `lanes`; the rest take them all."""

    samples: int
    threads: int
    split: int = 0
    slice: int = 1
    lanes: int = 1
    redo_sliced: bool = False  # backward computes the sliced part's maps again
    keep: float = 1.0  # the share of the other saved maps that is held at once
    lean: bool = False  # small blocks, and no Winograd

    def trades(self, fastest: Strategy) -> Iterator[str]:
        if self.split > fastest.split or (self.split and self.slice < fastest.slice):
            yield f"runs the batch in slices of {self.slice}"
        if self.redo_sliced or self.keep < 1:
            yield "recomputes maps in backward"
        if self.lean:
            yield "uses small blocks and no Winograd"
        if self.threads < fastest.threads:
            yield "runs on one thread"
        elif self.split and self.lanes < fastest.lanes:
            yield "has all threads work on one slice"


def crossing(nodes: Sequence[Node], split: int) -> set[Node]:
    """The nodes before `split` that those after it read."""
    return {source for node in nodes[split:] for source in node.inputs}.intersection(nodes[:split])


def for_one_sample(threads: int) -> list[Strategy]:
    return _distinct([Strategy(1, threads), Strategy(1, threads, lean=True), Strategy(1, 1, lean=True)])


def for_batch(graph: Graph, batch: int, threads: int) -> list[Strategy]:
    nodes = graph.nodes
    coupled = next((i for i, node in enumerate(nodes) if node.couples_samples), len(nodes))
    light = next((i for i, node in enumerate(nodes[:coupled]) if _is_heavy(node)), coupled)
    if graph.training and light < len(nodes) and sum(node.learns for node in nodes[:light]) < 2:
        # Slicing one layer's backward gains nothing. What needs none is still worth it.
        light = next((i for i, node in enumerate(nodes[:light]) if node.needs_gradient), light)
    if not any(node.weight_count for node in nodes[:light]) and light < len(nodes):
        light = 0

    lanes = _lanes(batch, threads, MOST_GRADIENT_COPIES if any(n.learns for n in nodes[:light]) else threads)
    fastest = Strategy(batch, threads, light, _slice(nodes[:light], ceil_div(batch, lanes)), lanes)
    options = [fastest]
    for split in (light, coupled) if light < coupled else (light,):
        options += _leaner(fastest._replace(split=split), nodes)
    return _distinct(sorted(options, key=lambda option: (option != fastest, _slowdown(option, fastest))))


def _leaner(base: Strategy, nodes: Sequence[Node]) -> Iterator[Strategy]:
    is_split = 0 < base.split < len(nodes) and any(node.needs_gradient for node in nodes[: base.split])
    recomputes = sum(map(bool, saved_bytes(nodes[base.split :] or nodes))) > 2
    yield base
    for redo in (False, True) if is_split else (False,):
        small = base._replace(redo_sliced=redo)
        yield small
        while small.split and small.slice > 1:
            yield (small := small._replace(slice=small.slice // 2))
    yield small._replace(lean=True)
    for keep in _KEEPS[:: 3 if base.split == len(nodes) else 1] if recomputes else ():
        yield small._replace(keep=keep)
    for keep in (1.0, 0.3, 0.1) if recomputes else (1.0,):
        yield small._replace(keep=keep, lean=True, lanes=1)
        yield small._replace(keep=keep, lean=True, lanes=1, threads=1)


def _slowdown(option: Strategy, fastest: Strategy) -> float:
    """A rough figure, only for ordering the options."""
    slices = 0.04 * fastest.slice / option.slice + 0.3 * (option.split > fastest.split)
    recomputing = 0.3 * option.redo_sliced + 0.4 * (1 - option.keep)
    return (
        slices
        + recomputing
        + 0.6 * option.lean
        + 0.3 * (option.lanes < fastest.lanes)
        + 2 * (option.threads < fastest.threads)
    )


def _distinct(options: list[Strategy]) -> list[Strategy]:
    return list(dict.fromkeys(options))


def _is_heavy(node: Node) -> bool:
    """Whether reading the weights for every slice would cost more than holding the whole batch's maps."""
    maps = node.size + sum(source.size for source in node.inputs) + node.notes_bytes // 4
    return node.weight_count > max(_HEAVY_WEIGHTS, 12 * maps)


def _lanes(batch: int, threads: int, most: int) -> int:
    def usefulness(lanes: int) -> float:
        team = threads // lanes
        return float(batch / ceil_div(batch, lanes) * team**0.75)

    return max(range(1, min(batch, threads, most) + 1), key=usefulness)


def _slice(nodes: Sequence[Node], most: int) -> int:
    """The fewest samples that pay for starting each op and reading each weight, as far as cache allows."""
    if not nodes:
        return 1
    turns = [node.steps if isinstance(node, Recurrent) else 1 for node in nodes]
    overhead = sum(
        n * (_FLOPS_FOR_AN_OP + _FLOPS_FOR_A_WEIGHT * node.weight_count)
        for n, node in zip(turns, nodes, strict=True)
    )
    wanted = ceil_div(25 * overhead, max(sum(node.flops for node in nodes), 1))
    sample_bytes = sum(saved_bytes(nodes)) + 8 * max(node.size for node in nodes)
    room = max(_LANE_BYTES, 8 * sum(node.weight_count for node in nodes))
    size = max(1, min(wanted, room // sample_bytes, most))
    return ceil_div(most, ceil_div(most, size))
