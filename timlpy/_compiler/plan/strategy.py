"""The ways to run a graph, from the fastest to the leanest. The list never depends on the budget."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from timlpy._compiler.conv.blocking import MOST_GRADIENT_COPIES
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.lower.node import Node
from timlpy._compiler.lower.nodes.stretches import is_long
from timlpy._compiler.plan.banding import Way, ways_to_band
from timlpy._compiler.plan.bands import Band, Liveness
from timlpy._compiler.plan.checkpoints import Cuts, saved_bytes, ways_to_cut
from timlpy._compiler.request import Request
from timlpy._compiler.target import Costs
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import ceil_div, round_up

_HEAVY_WEIGHTS = 1 << 18
_HEAVY, _RATHER_HEAVY = 12, 4  # weights for each value of a layer's maps
_STRAND_BYTES = 1536 << 10  # what a slice should hold at most, to stay near its core
_TILE_ROWS = 6
_FEW_WEIGHTS = 1 << 17  # twice as many copies of so small a gradient still cost little
_SLICE_COSTS = Costs(op=100_000, weight=20, byte=4)  # slices are sized for a desktop's cache on any target
# A search asks for a graph's ways to band several times. They differ only for one sample and for several.
_WAYS: WeakKeyDictionary[Graph, dict[bool, list[Way]]] = WeakKeyDictionary()


class Strategy(NamedTuple):
    """The first `split` nodes take `slice` samples at a time in each of `strands`; the rest take them all."""

    samples: int
    threads: int
    split: int = 0
    slice: int = 1
    strands: int = 1
    redo_sliced: bool = False  # backward computes the sliced part's maps again
    cuts: Cuts = ()  # where backward takes up the whole-batch part again, or the only part
    lean: bool = False  # small blocks, and no Winograd
    bands: tuple[Band, ...] = ()
    in_parts: bool = False  # the slices are those of `micro_batch`, and each has its own batch statistics
    stretched: bool = False  # backward computes a long sequence's steps again
    spare: tuple[tuple[str, int], ...] = ()  # the bytes that these layers' scratch may grow by

    @property
    def recomputes(self) -> bool:
        return bool(self.cuts or self.redo_sliced or self.stretched)

    def trades(self, fastest: Strategy) -> Iterator[str]:
        if self.split > fastest.split or (self.split and self.slice < fastest.slice):
            yield f"runs the batch in slices of {self.slice}"
        if self.redo_sliced or self.cuts:
            yield "recomputes maps in backward"
        if self.stretched:
            yield "recomputes stretches of steps in backward"
        if self.bands:
            yield "runs layers together, a few rows at a time"
        if self.lean:
            yield "uses small blocks and no Winograd"
        if self.threads < fastest.threads:
            yield "runs on one thread"
        elif self.split and self.strands < fastest.strands:
            yield "has all threads work on one slice"


def crossing(nodes: Sequence[Node], split: int) -> set[Node]:
    """The nodes before `split` that those after it read."""
    return {source for node in nodes[split:] for source in node.inputs}.intersection(nodes[:split])


def for_one_sample(threads: int) -> Iterator[Strategy]:
    yield from dict.fromkeys(
        [Strategy(1, threads), Strategy(1, threads, lean=True), Strategy(1, 1, lean=True)]
    )


def for_training(request: Request, graph: Graph) -> Iterator[Strategy]:
    nodes, batch, threads = graph.nodes, request.batch, request.threads
    if not request.part:
        yield from for_batch(graph, batch, threads)
        return
    yield (fastest := Strategy(batch, threads, len(nodes), request.part, in_parts=True))
    ways = ways_to_cut(nodes, request.part)
    yield from (fastest._replace(cuts=cuts) for cuts in ways)
    for stretched in dict.fromkeys((False, any(map(is_long, nodes)))):
        for cuts in ways[-2:] or [()]:
            leanest = fastest._replace(cuts=cuts, lean=True, stretched=stretched)
            yield from dict.fromkeys((leanest, leanest._replace(threads=1)))
    if not any(node.couples_samples for node in nodes):  # then any slices give the same gradients
        yield from for_batch(graph, batch, threads)


def for_batch(graph: Graph, batch: int, threads: int) -> Iterator[Strategy]:
    nodes = graph.nodes
    coupled = next((i for i, node in enumerate(nodes) if node.couples_samples), len(nodes))
    light = next((i for i, node in enumerate(nodes[:coupled]) if _is_heavy(node)), coupled)
    if light < len(nodes) and graph.training:  # the whole batch's maps are then held in any case
        light = next((i for i, node in enumerate(nodes[:light]) if _is_heavy(node, _RATHER_HEAVY)), light)
    learners = [node for node in nodes[:light] if node.learns]
    if len(learners) == 1 and (light < len(nodes) or _is_small_head(learners[0], batch)):
        # Slicing one layer's backward gains nothing. What needs none is still worth it.
        light = next((i for i, node in enumerate(nodes[:light]) if node.needs_gradient), light)
    if not any(node.weight_count for node in nodes[:light]) and light < len(nodes):
        light = 0

    learned = sum(node.weight_count + 1 for node in nodes[:light] if node.learns)
    copies = MOST_GRADIENT_COPIES * (2 if learned <= _FEW_WEIGHTS else 1)
    strands = _strands(batch, threads, copies if learned else threads)
    yield (
        fastest := Strategy(batch, threads, light, _slice(nodes[:light], ceil_div(batch, strands)), strands)
    )

    longer = (split for split in (coupled, _before_dense_head(nodes[:coupled])) if split > light)
    splits = {light} | {
        split
        for split in longer
        if sum(node.weight_count > 0 for node in nodes[:split]) > 1 or split == len(nodes)
    }
    bases = [fastest._replace(split=split, strands=min(strands, copies)) for split in sorted(splits)]
    options = dict.fromkeys(option for base in bases for option in _leaner(base, nodes, graph.training))
    options.pop(fastest, None)
    flops = list(itertools.accumulate((node.flops for node in nodes), initial=0))
    yield from sorted(options, key=lambda option: _slowdown(option, fastest, flops))


def with_bands(request: Request, graph: Graph, leanest: Strategy) -> list[tuple[Strategy, Way]]:
    """The leanest strategy on whole maps, with bands among the nodes that no gradient reaches."""
    if leanest.in_parts:
        return []
    nodes, samples = graph.nodes, leanest.samples
    count = next((i for i, node in enumerate(nodes) if node.needs_gradient), len(nodes))
    if samples == 1:  # a slice loop gains nothing, and a band in it could not overwrite the input
        shift = leanest.split % len(nodes)
        leanest = leanest._replace(split=0, redo_sliced=False, cuts=tuple(shift + at for at in leanest.cuts))
    elif leanest.split < count:
        leanest = leanest._replace(split=count, cuts=())
    known, has_several = _WAYS.setdefault(graph, {}), samples > 1
    if has_several not in known:
        known[has_several] = _ways(request, graph, count, has_several)
    return [(leanest._replace(slice=1, strands=1, bands=way.bands), way) for way in known[has_several]]


def _ways(request: Request, graph: Graph, count: int, has_several: bool) -> list[Way]:
    nodes = graph.nodes
    # Backward reads these, and with several samples the ones that outlast a slice hold them all.
    handed_on = {node.base for node in crossing(nodes, count)}
    fixed = set(handed_on) if has_several else set()
    fixed |= {
        node
        for node in nodes
        if node.is_given and (has_several or (request.training and len(request.inputs) > 1))
    }
    fixed |= {node for node in nodes if node.is_state}
    results = graph.ports.resident([node for node, _ in graph.outputs])
    return ways_to_band(Liveness(request, nodes, handed_on | results, fixed), count, request.target.costs)


def _leaner(base: Strategy, nodes: Sequence[Node], training: bool) -> Iterator[Strategy]:
    is_split = 0 < base.split < len(nodes) and any(node.needs_gradient for node in nodes[: base.split])
    for redo in (False, True) if is_split else (False,):
        yield (small := base._replace(redo_sliced=redo))
        while small.split and small.slice > 1:
            yield (small := small._replace(slice=small.slice // 2))
    yield small._replace(lean=True)
    whole = nodes[base.split :]
    ways = ways_to_cut(whole or nodes, base.samples if whole else 1) if training else []
    yield from (small._replace(cuts=cuts) for cuts in ways[:: 1 if whole else -3])
    for cuts in ways[-2:] or [()]:
        yield small._replace(cuts=cuts, lean=True, strands=1)
        yield small._replace(cuts=cuts, lean=True, strands=1, threads=1)
    if any(map(is_long, nodes)):
        yield from (each._replace(stretched=True) for each in (base, small))
        for cuts in dict.fromkeys([(), *ways[-1:]]):
            leanest = small._replace(cuts=cuts, lean=True, strands=1, stretched=True)
            yield from (leanest, leanest._replace(threads=1))


def _slowdown(option: Strategy, fastest: Strategy, flops_before: Sequence[int]) -> float:
    """A rough figure, only for ordering the options."""
    start = option.split % (len(flops_before) - 1)
    again = flops_before[option.split] * option.redo_sliced
    again += flops_before[start + option.cuts[-1]] - flops_before[start] if option.cuts else 0
    return (
        0.04 * fastest.slice / option.slice
        + 0.33 * again / flops_before[-1]
        + 0.33 * option.stretched
        + 0.3 * (option.split > fastest.split)
        + 0.6 * option.lean
        + 0.3 * (option.strands < fastest.strands)
        + 2 * (option.threads < fastest.threads)
    )


def _is_small_head(node: Node, batch: int) -> bool:
    """Whether a Linear layer's input for the whole batch is smaller than two strands' gradients."""
    return node.layer._kind == "linear" and node.shape[0] == 1 and batch <= 2 * round_up(node.size, PANEL)


def _before_dense_head(nodes: Sequence[Node]) -> int:
    """Where maps have shrunk to a pixel: the whole batch costs little from there, and gradients much."""
    return next((i for i, node in enumerate(nodes) if _is_heavy(node) and node.shape[:2] == (1, 1)), 0)


def _is_heavy(node: Node, weights_for_a_value: int = _HEAVY) -> bool:
    """Whether reading the weights for every slice would cost more than holding the whole batch's maps."""
    maps = node.size + sum(source.size for source in node.inputs) + node.extra_saved_bytes // 4
    return node.weight_count > max(_HEAVY_WEIGHTS, weights_for_a_value * maps)


def _strands(batch: int, threads: int, most: int) -> int:
    def usefulness(strands: int) -> float:
        team = threads // strands
        return float(batch / ceil_div(batch, strands) * team**0.75)

    return max(range(1, min(batch, threads, most) + 1), key=usefulness)


def _slice(nodes: Sequence[Node], most: int) -> int:
    """The fewest samples that pay for starting each op and reading each weight, as far as cache allows."""
    if not nodes:
        return 1
    turns = [node.steps for node in nodes]
    overhead = sum(
        n * (_SLICE_COSTS.op + _SLICE_COSTS.weight * node.weight_count)
        for n, node in zip(turns, nodes, strict=True)
    )
    wanted = ceil_div(25 * int(overhead), max(sum(node.flops for node in nodes), 1))
    largest = max(node.size for node in nodes)
    sample_bytes = sum(saved_bytes(nodes)) + 8 * largest
    room = max(_STRAND_BYTES, 8 * sum(node.weight_count for node in nodes))
    # However long a sequence is, each of its steps should fill a register tile.
    least = _TILE_ROWS if max(turns) > 1 else 1
    if any(node.layer._kind == "linear" and node.weight_count >= largest for node in nodes):
        least = max(least, 2)  # or else weights would be half of all that is read
    size = max(1, min(wanted, max(room // sample_bytes, least), most))
    return ceil_div(most, ceil_div(most, size))
