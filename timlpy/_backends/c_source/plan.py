"""What an exported file holds: its programs, its constants in flash, and the parts of its arena.

The arena is the learned bytes, then the recurrent state, then the room in which the programs take turns.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from timlpy._backends.c_source.learned import Learned
from timlpy._compiler import Plan, Request
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.plan import schedule, strategy
from timlpy._compiler.plan.refusal import refusal
from timlpy._compiler.plan.search import Held
from timlpy._compiler.plan.trading import choose_for_export
from timlpy._ir import MARKS, Buffer, Op, Outside, Step, View
from timlpy._layers.weights import RecurrentState
from timlpy._support.sizes import format_size, round_up
from timlpy._targets.arena_ports import ArenaPorts

_MOST_BYTES = 2**30  # some offsets have 30 bits


class Spot(NamedTuple):
    """Where a buffer's owner lies, in flash or in the arena."""

    buffer: Buffer
    offset: int
    nbytes: int


@dataclass(frozen=True)
class Export:
    """`plan` has the programs "run" and "train". `flash` and `state` go by a buffer's owner."""

    plan: Plan
    graphs: dict[str, Graph]
    learned: Learned
    state: dict[object, Spot]
    flash: dict[object, Spot]

    @cached_property
    def ports(self) -> ArenaPorts:
        return ArenaPorts(self.plan.request, self.plan.request.training)

    @cached_property
    def members(self) -> dict[object, str]:
        """Each constant's name in flash, by its owner."""
        return {
            owner: f"c{index}_" + "_".join(re.findall("[A-Za-z0-9]+", spot.buffer.name))[-40:]
            for index, (owner, spot) in enumerate(self.flash.items())
        }

    @cached_property
    def start(self) -> int:
        """Of the programs' room."""
        return self.learned.nbytes + sum(spot.nbytes for spot in self.state.values())

    @property
    def working(self) -> int:
        return self.start + self.plan.transient_bytes

    @property
    def read_only(self) -> int:
        return sum(spot.nbytes for spot in self.flash.values())

    def offset_of(self, view: View, program: str) -> int:
        """In the arena, of a transient view."""
        return self.start + self.plan.layouts[program].places[view.buffer].offset + view.offset

    def port_offsets(self, program: str) -> dict[str, list[int]]:
        """Of the inputs and then the targets that are "given", and of the outputs that are "taken"."""
        return {
            step.kind: [self.offset_of(view, program) for view in step.arguments.values()]
            for step in self.plan.layouts[program].steps
            if isinstance(step, Op) and step.kind in MARKS
        }


def plan_export(request: Request, ram: int | None) -> Export:
    """The fastest whose arena fits `ram`; or without it, a lean one that costs little time."""
    graphs = {"run": Graph(request, False)} | ({"train": Graph(request, True)} if request.training else {})
    learned, whole = Learned(request), schedule.inference(request, graphs["run"], strategy.Strategy(1, 1))
    state = _spots(filter(_is_state, _owned(whole)), learned.nbytes, request.alignment)
    start = learned.nbytes + sum(spot.nbytes for spot in state.values())
    chosen = {name: choose_for_export(request, graph, start, ram) for name, graph in graphs.items()}

    read = (buffer for choice in chosen.values() for buffer in _owned(choice.layout.steps))
    constants = (
        buffer for buffer in read if buffer.owner not in state and buffer.owner not in learned.offsets
    )
    flash = _spots([*learned.first_values, *constants], 0, request.alignment)
    held = (
        *(Held(spot.buffer.name, "parameters", spot.nbytes) for spot in flash.values()),
        *learned.blocks(),
        *(Held(spot.buffer.name, "activations", spot.nbytes) for spot in state.values()),
    )
    layouts = {name: choice.layout for name, choice in chosen.items()}
    plan = Plan(request, layouts, held, (), chosen["train" if request.training else "run"].trades)
    export = Export(plan, graphs, learned, state, flash)
    _check_size(export, ram)
    return export


def _owned(steps: Sequence[Step]) -> Iterator[Buffer]:
    return (buffer for step in steps for buffer in step.buffers() if buffer.owner is not None)


def _is_state(buffer: Buffer) -> bool:
    owner = buffer.owner
    return isinstance(owner, RecurrentState) or (isinstance(owner, Outside) and owner.role == "state")


def _spots(buffers: Iterable[Buffer], offset: int, alignment: int) -> dict[object, Spot]:
    spots: dict[object, Spot] = {}
    for buffer in buffers:
        if buffer.owner not in spots:
            spots[buffer.owner] = spot = Spot(buffer, offset, round_up(buffer.nbytes, alignment))
            offset += spot.nbytes
    return spots


def _check_size(export: Export, ram: int | None) -> None:
    request = export.plan.request
    job = f"training at batch {request.batch}" if request.training else "inference"
    if ram is not None and export.working > ram:
        in_ram = itertools.islice(export.plan.blocks_at_peak(), len(export.flash), None)
        raise refusal(request, plan_export, ram, export.working, in_ram)
    if (most := max(export.working, export.read_only)) > _MOST_BYTES:
        raise ValueError(
            f"{job} on {request.target.name} needs {format_size(most)}, but exported C addresses 1 GiB"
        )
