"""Writes a laid-out program as the words that the C runtime replays, by the field tables in csrc/ops.h."""

from __future__ import annotations

import itertools
import math
import struct
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from timlpy._backends.cpu.lending import Lending, in_planes
from timlpy._ir import Buffer, Loop, Op, Step, View
from timlpy._memory.plan import Layout, Place
from timlpy._runtime import ENUMS, GROUPS, OPS

ARENA = "arena"

_SLICE_LOOP, _TIME_LOOP, _BAND, _PART_LOOP = -1, -2, -3, -4
_KINDS = {kind: number for number, kind in enumerate(OPS)}
_ABSENT = (-1, *[0] * (len(GROUPS["view"]) - 1))
_DEFAULT_REALS = {"low": -math.inf, "high": math.inf}
_ELEMENTS = ENUMS["element"]
_NAN_BYTE = 0xFF
_OUTSIDE = Place(0)


class Encoder:
    """`owners` lists what each base stands for: those given, then the others as the ops name them.

    `ops` has each op's first word, the op, and how many times it runs for a sample.
    """

    def __init__(
        self, owners: Sequence[object], first_steps: Mapping[str, int], skipped: Sequence[str] = ()
    ) -> None:
        self.words = array("q")
        self.owners = {owner: base for base, owner in enumerate([*owners, ARENA])}
        self.ops: list[tuple[int, Op, int]] = []
        self.shards = 1
        self._first_steps = first_steps
        self._skipped = skipped
        self._places: Mapping[Buffer, Place] = {}
        self._lending = Lending({}, [], set())

    def add_program(self, layout: Layout, poison: bool, lending: Lending | None = None) -> None:
        self._lending = lending or self._lending
        self._places = layout.places
        if poison:
            self._add_fill(Place(0), layout.size, "forbid")
        self._add_steps(layout.steps, layout if poison else None, 0)

    def add_release(self, nbytes: int) -> None:
        """Takes the sanitizer's marks off an arena."""
        self._add_fill(Place(0), nbytes, "allow")

    def _add_steps(
        self, steps: Sequence[Step], poisoned: Layout | None, turns: int, strand: Place = _OUTSIDE
    ) -> None:
        """Outside time loops `turns` is 0, and steps that one thread runs in a row become one round."""
        births: dict[int, list[tuple[Place, int]]] = {}
        deaths: dict[int, list[tuple[Place, int]]] = {}
        loops: dict[int, tuple[Layout | None, Place]] = {}
        for region in poisoned.regions if poisoned else ():
            if region.inner:
                loops[region.first] = region.inner, Place(region.offset, True, region.inner.size)
            else:
                extent = strand._replace(offset=strand.offset + region.offset), region.nbytes
                births.setdefault(region.first, []).append(extent)
                if (spent := region.nbytes - region.handed_on) > 0:
                    start = extent[0]._replace(offset=extent[0].offset + region.handed_on)
                    deaths.setdefault(region.last, []).append((start, spent))
        runs = itertools.groupby(enumerate(steps), lambda item: turns == 0 and _most_shards(item[1]) == 1)
        for alone, run in runs:
            with self._loop(_TIME_LOOP, 1, 1, 1) if alone else nullcontext():
                for index, step in run:
                    for place, nbytes in births.get(index, ()):
                        self._add_fill(place, nbytes, "allow")
                    self._add_step(step, turns, *loops.get(index, (None, strand)))
                    for place, nbytes in deaths.get(index, ()):
                        self._add_fill(place, nbytes, "forbid")

    def _add_step(self, step: Step, turns: int, poisoned: Layout | None, strand: Place) -> None:
        if isinstance(step, Loop) and step.sliced:
            self.shards = max(self.shards, step.strands * step.team)
            with self._loop(
                _PART_LOOP if step.in_parts else _SLICE_LOOP, step.team, step.count, step.strands
            ):
                self._add_steps(step.body, poisoned, 0, strand)
        elif isinstance(step, Loop):
            with self._loop(_TIME_LOOP, _most_shards(step), step.count, 1):
                self._add_steps(step.body, None, step.count)
        elif step.kind not in self._skipped and not any(step is op for op in self._lending.needless):
            with self._loop(_BAND, step.shards, *step.rows) if step.rows else nullcontext():
                self.ops.append((len(self.words), step, 1 if step.rows else turns or 1))
                self._add_op(step.kind, step.shards, step.arguments)

    @contextmanager
    def _loop(self, kind: int, shards: int, *fields: int) -> Iterator[None]:
        start = len(self.words)
        self.words.extend((kind, 0, shards, *fields))
        yield
        self.words[start + 1] = len(self.words) - start

    def _add_fill(self, place: Place, nbytes: int, guard: str) -> None:
        buffer = Buffer("dead bytes", nbytes, owner=ARENA)
        view = View(buffer, 1, 1, 1, 0, 0, 0, offset=place.offset, strand_step=place.strand_step)
        self._add_op("fill", 1, {"output": view, "bytes": nbytes, "value": _NAN_BYTE, "guard": guard})

    def _add_op(self, kind: str, shards: int, arguments: Mapping[str, Any]) -> None:
        fields = OPS[kind]
        assert arguments.keys() <= {name for name, _ in fields}, kind
        words = [word for name, group in fields for word in self._field(name, group, arguments.get(name))]
        self.words.extend((_KINDS[kind], 3 + len(words), shards, *words))
        self.shards = max(self.shards, shards)

    def _field(self, name: str, group: str, value: Any) -> Iterator[int]:
        if group == "view":
            yield from _ABSENT if value is None else self._view(value)
        elif group in ("int", "flag"):
            yield self._first_steps.get(value, 0) if isinstance(value, str) else int(value or 0)
        elif group in ENUMS:
            yield 0 if value is None else ENUMS[group][value]
        elif group == "real":
            yield from struct.unpack(
                "q", struct.pack("d", _DEFAULT_REALS.get(name, 0) if value is None else value)
            )
        else:
            for part, part_group in GROUPS[group]:
                yield from self._field(part, part_group, getattr(value, part, None))

    def _view(self, view: View) -> tuple[int, ...]:
        buffer = view.buffer
        if buffer in self._lending.planar:
            view = in_planes(view)
        outside = self._lending.owners.get(buffer, buffer.owner)
        owner, place = (ARENA, self._places[buffer]) if outside is None else (outside, _OUTSIDE)
        return (
            self.owners.setdefault(owner, len(self.owners)),
            place.offset + view.offset,
            place.strand_step + view.strand_step,
            buffer.nbytes if buffer.per_sample and not place.local else 0,
            view.time_step,
            _ELEMENTS[view.element.name],
            *view[1:8],
        )


def _most_shards(step: Step) -> int:
    if isinstance(step, Op):
        return step.shards
    return 0 if step.sliced else max(map(_most_shards, step.body))
