"""Finds the fastest plan within a budget."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from timlpy._compiler.conv.kept_filters import transforms_in
from timlpy._compiler.emit.learning import Exchange, learned_parameters
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.plan import schedule, strategy
from timlpy._compiler.plan.refusal import refusal
from timlpy._compiler.plan.strategy import Strategy
from timlpy._compiler.request import Request
from timlpy._ir import Op, Program
from timlpy._memory.plan import PARTS, Layout, Placement, lay_out
from timlpy._model.state import moments_bytes
from timlpy._model.stored import stored_blocks
from timlpy._numbers.tables import Table
from timlpy._runtime import SANITIZED
from timlpy._support.blocks import aligned

_MOST_BUFFERS_TO_TRY_ALL = 10_000
_WAYS_FOR_THE_LEAST = 3  # of those with bands, whose peaks leave scratch out
_LITTLE_TIME = 0.06


class Held(NamedTuple):
    """A block that lasts as long as the plan, or longer."""

    name: str
    kind: str
    nbytes: int


class Chosen(NamedTuple):
    layout: Layout
    trades: tuple[str, ...]
    option: Strategy


@dataclass(frozen=True)
class Plan:
    """The programs by name, "train", "one" (sample) and "many", which take turns in one arena."""

    request: Request
    layouts: dict[str, Layout]
    held: tuple[Held, ...]
    learned: tuple[str, ...]
    trades: tuple[str, ...]
    tables: tuple[Table, ...] = field(default=(), kw_only=True)

    @property
    def transient_bytes(self) -> int:
        return self._largest.size

    @property
    def arena_bytes(self) -> int:
        """What an engine allocates itself."""
        blocks = *_engine_blocks(self.request, self.tables), *_filter_blocks(self.layouts)
        return self.transient_bytes + sum(block.nbytes for block in blocks)

    @property
    def filter_ops(self) -> list[Op]:
        """Those that an engine runs only when the weights have changed."""
        return _filter_ops(self.layouts)

    @property
    def planned(self) -> int:
        return self.transient_bytes + sum(block.nbytes for block in self.held)

    @property
    def parts(self) -> dict[str, int]:
        """Gaps between buffers count as activations."""
        parts = dict.fromkeys(PARTS, 0)
        for _, kind, nbytes in self.blocks_at_peak():
            parts[kind] += nbytes
        parts["activations"] += self.planned - sum(parts.values())
        return parts

    @property
    def placements(self) -> tuple[Placement, ...]:
        """The held blocks, stacked by kind, and above them the arena."""
        arena = tuple(self._largest.placements(self.planned - self.transient_bytes))
        last, offset, below = max(placement.last for placement in arena), 0, []
        for name, kind, nbytes in sorted(self.held, key=lambda block: PARTS.index(block.kind)):
            below.append(Placement(name, kind, offset, nbytes, 0, last))
            offset += nbytes
        return (*below, *arena)

    @property
    def layer_peaks(self) -> dict[str, int]:
        """The most bytes that are alive while each layer runs. One with no op has those of its last input."""
        held, most = self.planned - self.transient_bytes, dict[str, int]()
        for op, nbytes in self._largest.live_bytes_by_op():
            if op.kind != "total":  # it has an output's name, but only adds up the scores
                most[op.layer] = max(most.get(op.layer, 0), held + nbytes)
        order = {layer.name: index for index, layer in enumerate(self.request.layers)}
        peaks: dict[str, int] = {}
        for layer in self.request.layers:
            last = max(layer.inputs, key=order.__getitem__, default=None)
            # No layer owns the op that takes exported C's inputs.
            peaks[layer.name] = most.get(layer.name, peaks[last] if last else most.get("", held))
        return peaks

    def blocks_at_peak(self) -> Iterator[Held]:
        yield from self.held
        yield from (Held(buffer.name, buffer.kind, nbytes) for buffer, nbytes in self._largest.at_peak())

    @property
    def _largest(self) -> Layout:
        return max(self.layouts.values(), key=lambda layout: layout.size)


def poisons() -> bool:
    """Whether dead bytes are filled with NaN, for tests."""
    return SANITIZED or os.environ.get("TIMLPY_POISON") == "1"


def make_plan(request: Request) -> Plan:
    """Allocates no tensor. Raises MemoryBudgetError where nothing fits."""
    graphs = [Graph(request, training) for training in (True, False) if request.training or not training]
    tables = tuple(dict.fromkeys(table for graph in graphs for node in graph.nodes for table in node.tables))
    if request.simulation:
        tables += tuple(dict.fromkeys(steps.scales for steps in request.simulation.weights.values()))
    held = (*_network_blocks(request), *_engine_blocks(request, tables))
    room = None if request.budget is None else request.budget - sum(block.nbytes for block in held)
    chosen: dict[str, Chosen] = {}
    for name, graph, options in _programs(request, graphs):
        chosen[name] = choose(request, graph, options, room)
        if room is not None:  # once one program does not fit, the others need only be as small as that one
            room = max(room, chosen[name].layout.size)
    layouts = {name: choice.layout for name, choice in chosen.items()}
    plan = Plan(
        request,
        layouts,
        (*held, *_filter_blocks(layouts)),
        tuple(learned_parameters(request)),
        chosen["train"].trades
        if request.training
        else tuple(dict.fromkeys(t for c in chosen.values() for t in c.trades)),
        tables=tables,
    )
    if request.budget is not None and plan.planned > request.budget:
        if plan.filter_ops:
            return make_plan(replace(request, keeps_filters=False))
        raise refusal(request, _plan_within, request.budget, plan.planned, plan.blocks_at_peak())
    return plan


def _plan_within(request: Request, budget: int) -> Plan:
    return make_plan(replace(request, budget=budget))


def lower_whole_batch(request: Request) -> Program:
    """The inference ops with no slices, algorithms or scratch, for a back end that chooses its own."""
    return schedule.inference(request, Graph(request, False), Strategy(request.batch, 1))


def _programs(request: Request, graphs: list[Graph]) -> Iterator[tuple[str, Graph, Iterator[Strategy]]]:
    if request.training:
        yield "train", graphs[0], strategy.for_training(request, graphs[0])
    if request.batch > 1:
        yield "many", graphs[-1], strategy.for_batch(graphs[-1], request.batch, request.threads)
    yield "one", graphs[-1], strategy.for_one_sample(request.threads)


def choose(request: Request, graph: Graph, options: Iterator[Strategy], room: int | None) -> Chosen:
    """The first option that fits, or else the smallest. In a large program, only the leanest compete."""
    first = next(options)
    attempt = partial(attempted, request, graph, first)

    def fits(choice: Chosen) -> bool:
        # Offsets take long to assign, and the peak rules most options out without them.
        return room is None or (choice.layout.peak <= room and choice.layout.size <= room)

    if fits(fastest := attempt(first)):
        return fastest
    assert room is not None
    others = list(options)
    is_large = sum(1 for step in fastest.layout.steps for _ in step.buffers()) > _MOST_BUFFERS_TO_TRY_ALL
    leanest = [option for option in reversed(others) if not is_large or (option.lean and option.threads == 1)]
    smallest, base = None, first
    for option in (*leanest, first):
        if fits(choice := fastest if option is first else attempt(option)):
            return _first_to_fit(others, attempt, fits, is_large) or choice
        if smallest is None or _is_smaller(choice, smallest):
            smallest, base = choice, option
    assert smallest

    ways = strategy.with_bands(request, graph, base._replace(lean=True, threads=1))
    for option, way in reversed(ways[-_WAYS_FOR_THE_LEAST:]):
        if way.peak < smallest.layout.size and _is_smaller(choice := attempt(option), smallest):
            smallest = choice
    if not fits(smallest):
        return smallest
    banded = (
        option._replace(threads=threads)
        for threads in dict.fromkeys((first.threads, 1))
        for option, way in ways
        if way.peak <= room
    )
    return next(filter(fits, map(attempt, banded)), smallest)


def _first_to_fit(
    options: Sequence[Strategy],
    attempt: Callable[[Strategy], Chosen],
    fits: Callable[[Chosen], bool],
    is_large: bool,
) -> Chosen | None:
    """Options that differ only in their cuts mostly hold ever less, so in a large program those are bisected.

    That may miss one that fits.
    """
    for _, group in itertools.groupby(options, lambda each: each._replace(cuts=()) if is_large else each):
        alike, found = list(group), None
        while alike:
            # The leanest goes first, so that one attempt rules out a group that is far too large.
            middle = len(alike) // 2 if found else len(alike) - 1
            if fits(choice := attempt(alike[middle])):
                alike, found = alike[:middle], choice
            else:
                alike = alike[middle + 1 :]
        if found:
            return found
    return None


def choose_cheaply(request: Request, graph: Graph, options: Iterator[Strategy]) -> Chosen:
    """The smallest of the options that cost little time."""
    is_tiled = request.target.convolutions.is_tiled
    cheap = [each for each in options if not (each.recomputes or (each.lean and is_tiled))]
    attempt = partial(attempted, request, graph, cheap[0])
    smallest, base = min(((attempt(each), each) for each in cheap), key=lambda pair: pair[0].layout.size)
    banded = [each for each, way in strategy.with_bands(request, graph, base) if way.slowdown <= _LITTLE_TIME]
    return min([smallest, *map(attempt, banded[-_WAYS_FOR_THE_LEAST:])], key=lambda each: each.layout.size)


def attempted(request: Request, graph: Graph, first: Strategy, option: Strategy) -> Chosen:
    program = (schedule.training if graph.training else schedule.inference)(request, graph, option)
    guard, retries = request.target.guard, request.target.layout_retries
    layout = lay_out(program, option.samples, alignment=request.alignment, guard=guard, retries=retries)
    return Chosen(layout, tuple(option.trades(first)), option)


def _is_smaller(choice: Chosen, other: Chosen) -> bool:
    return choice.layout.peak < other.layout.size and choice.layout.size < other.layout.size


def _network_blocks(request: Request) -> Iterator[Held]:
    for name, kind, block in stored_blocks(request.unnarrowed.layers, with_shared=False):
        yield Held(name, kind, block.nbytes)
    for key, parameter in learned_parameters(request).items() if request.slots else ():
        nbytes = moments_bytes(parameter, request.slots, request.compact)
        yield Held(f"{key} moments", "optimizer_state", nbytes)


def _filter_ops(layouts: dict[str, Layout]) -> list[Op]:
    return transforms_in(layouts["one"].steps) if "one" in layouts else []


def _filter_blocks(layouts: dict[str, Layout]) -> Iterator[Held]:
    for buffer in (op.arguments["output"].buffer for op in _filter_ops(layouts)):
        yield Held(buffer.name, "parameters", buffer.nbytes)


def _engine_blocks(request: Request, tables: tuple[Table, ...]) -> Iterator[Held]:
    yield from (Held(f"{each.label}, narrowed", "parameters", each.nbytes) for each in request.copies)
    yield from (Held("tables", "parameters", aligned(table.nbytes)) for table in tables)
    for loss in request.losses:
        if loss.class_weight:
            yield Held("class weights", "parameters", aligned(4 * len(loss.class_weight)))
    if request.exchange:
        yield Held("exchanged gradients", "gradients", 4 * Exchange(request).floats)
