"""Gives every transient buffer of a program its offset in one arena, from the steps at which it is live."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from timlpy._ir import Buffer, Loop, Op, Step, ops_of
from timlpy._memory.taken import Taken

PARTS = ("parameters", "gradients", "optimizer_state", "activations", "scratch")
_LEAST_CENTRED_BYTES = 64 << 10


class Placement(NamedTuple):
    """`size` bytes at `offset`, in use from op `first` to op `last`."""

    name: str
    kind: str
    offset: int
    size: int
    first: int
    last: int


class Place(NamedTuple):
    """A buffer's address. One that is `local` to a slice loop holds a slice's samples for each strand."""

    offset: int
    local: bool = False
    strand_step: int = 0


@dataclass(eq=False, slots=True)
class Region:
    """Bytes that buffers hand on in place, or the strands of one slice loop, laid out as `inner`."""

    nbytes: int
    first: int
    last: int
    buffers: list[Buffer] = field(default_factory=list)
    inner: Layout | None = None
    strands: int = 1
    offset: int = 0
    leader: Region | None = None  # the first of the regions that follow one another at its offset
    handed_on: int = 0  # the bytes of the one that follows it

    @property
    def pinned(self) -> int | None:
        return self.buffers[0].pinned if self.buffers else None


class Layout:
    """The buffers of `steps` for `samples` at a time. Offsets are worked out when first asked for."""

    def __init__(
        self,
        steps: Sequence[Step],
        samples: int,
        alignment: int,
        guard: int,
        own: set[Buffer] | None = None,
        retries: int = 0,
    ) -> None:
        self.steps = steps
        self._alignment = alignment
        self._guard = guard
        self._retries = retries
        self._centring = (True, False) if samples == 1 and own is None else (False,)
        lives = _lifetimes(steps, own)
        self.regions: list[Region] = []
        for index, step in enumerate(steps):
            if isinstance(step, Loop) and step.sliced:
                local = {buffer for buffer, life in lives.items() if life[0] == life[1] == index}
                lives = {buffer: life for buffer, life in lives.items() if buffer not in local}
                inner = Layout(step.body, step.count, alignment, guard, local, retries)
                self.regions.append(Region(0, index, index, inner=inner, strands=step.strands))
        self.regions += _merge_in_place(steps, lives, samples)
        _link_followers(self.regions)

    @cached_property
    def peak(self) -> int:
        """The most bytes that are live at once, which no choice of offsets can beat."""
        return max(self._live_bytes(), default=0)

    @cached_property
    def size(self) -> int:
        """The arena's bytes."""
        sizes = [
            region.inner.size * region.strands if region.inner else self._padded(region)
            for region in self.regions
        ]
        ways = [_assign_offsets(self.regions, sizes, self._alignment, centred) for centred in self._centring]
        early: list[int] = []
        while len(early) < self._retries and ways[-1][0] > self.peak:
            # The region that found no room below the others goes before them.
            ends = list(map(operator.add, ways[-1][1], sizes))
            early.insert(0, ends.index(max(ends)))
            ways.append(_assign_offsets(self.regions, sizes, self._alignment, False, early))
        total, offsets = min(ways, key=lambda way: way[0])
        for region, offset in zip(self.regions, offsets, strict=True):
            region.offset = offset
        return total

    @cached_property
    def places(self) -> dict[Buffer, Place]:
        places: dict[Buffer, Place] = {}
        for region in self.regions if self.size else ():
            places.update(dict.fromkeys(region.buffers, Place(region.offset)))
            if region.inner:
                for buffer, place in region.inner.places.items():
                    places[buffer] = Place(region.offset + place.offset, True, region.inner.size)
        return places

    def at_peak(self) -> Iterator[tuple[Buffer, int]]:
        """The buffers that are live at the peak, each with its bytes."""
        moment = self._live_bytes().index(self.peak) if self.regions else 0
        for region in self.regions:
            if region.first <= moment <= region.last:
                if region.inner:
                    yield from ((buffer, size * region.strands) for buffer, size in region.inner.at_peak())
                else:
                    yield region.buffers[0], region.nbytes

    def live_bytes_by_op(self) -> Iterator[tuple[Op, int]]:
        """Each op, with the bytes that are live while it runs. Strands count as if they kept in step."""
        loops = {region.first: (region.inner, region.strands) for region in self.regions if region.inner}
        for index, (step, live) in enumerate(zip(self.steps, self._live_bytes(), strict=False)):
            if index in loops:
                inner, strands = loops[index]
                yield from ((op, live - strands * (inner.peak - own)) for op, own in inner.live_bytes_by_op())
            else:
                yield from ((op, live) for op in ops_of(step))

    def placements(self, offset: int = 0, time: int = 0) -> Iterator[Placement]:
        """Every region against a time axis on which a slice loop's body is spelled out once."""
        lengths = (len(step.body) if isinstance(step, Loop) and step.sliced else 1 for step in self.steps)
        starts = list(itertools.accumulate(lengths, initial=time))
        for region in self.regions if self.size else ():
            start, first, last = offset + region.offset, starts[region.first], starts[region.last + 1] - 1
            if region.inner:
                for strand in range(region.strands):
                    yield from region.inner.placements(start + strand * region.inner.size, first)
            else:
                yield Placement(
                    region.buffers[0].name, region.buffers[0].kind, start, region.nbytes, first, last
                )

    def _padded(self, region: Region) -> int:
        return -(-(region.nbytes + self._guard) // self._alignment) * self._alignment

    def _live_bytes(self) -> list[int]:
        changes = [0] * (len(self.steps) + 1)
        for region in self.regions:
            size = region.inner.peak * region.strands if region.inner else self._padded(region)
            changes[region.first] += size
            changes[region.last + 1] -= size
        return list(itertools.accumulate(changes))


def lay_out(
    steps: Sequence[Step], batch: int, *, alignment: int = 64, guard: int = 0, retries: int = 0
) -> Layout:
    """Lays out a program for `batch` samples, with at least `guard` spare bytes after each buffer.

    Where gaps make the arena larger than its peak, up to `retries` other orders are tried.
    """
    return Layout(steps, batch, alignment, guard, retries=retries)


def _lifetimes(steps: Sequence[Step], own: set[Buffer] | None) -> dict[Buffer, list[int]]:
    """A loop is one step: what it touches at all must last through all of its turns."""
    lives: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers():
            if buffer in lives:
                lives[buffer][1] = index
            elif buffer.owner is None and (own is None or buffer in own):
                lives[buffer] = [index, index]
    return lives


def _merge_in_place(steps: Sequence[Step], lives: dict[Buffer, list[int]], samples: int) -> list[Region]:
    regions: list[Region] = []
    region_of: dict[Buffer, Region] = {}
    for buffer, (first, last) in lives.items():
        nbytes = buffer.nbytes * (samples if buffer.per_sample else 1)
        step = steps[first]
        may_reuse = isinstance(step, Op) and step.in_place and step.in_place[0] is buffer
        for earlier in step.in_place[1:] if isinstance(step, Op) and may_reuse else ():
            region = region_of.get(earlier)
            if region and region.last == first and region.nbytes == nbytes:
                region.last = last
                break
        else:
            region = Region(nbytes, first, last)
            regions.append(region)
        region.buffers.append(buffer)
        region_of[buffer] = region
    return regions


def _link_followers(regions: list[Region]) -> None:
    """Where a band overwrites its input: the input, the larger room that the band works in, the output.

    The room is the only one of the three to count while the band has it.
    """
    region_of = {buffer: region for region in regions for buffer in region.buffers}
    for region in regions:
        if region.buffers and region.buffers[0].follows:
            earlier = region_of[region.buffers[0].follows]
            region.leader, earlier.handed_on = earlier.leader or earlier, region.nbytes
            if region.buffers[0].is_room:
                earlier.last = region.first - 1
            else:
                region.first = earlier.last + 1


def _assign_offsets(
    regions: list[Region], sizes: list[int], alignment: int, centred: bool, early: Sequence[int] = ()
) -> tuple[int, list[int]]:
    """The `early` ones and then the largest, each in the lowest gap that is free for all of its life.

    Returns the total too.
    If `centred`, a large region would rather share its middle with an earlier one. Threads split one sample's
    maps by rows, so each then writes where its own cache, and not another's, holds a dead map.
    """
    groups: dict[Region, list[int]] = {}
    for i in dict.fromkeys(
        [*early, *sorted(range(len(regions)), key=lambda i: (-sizes[i], regions[i].first))]
    ):
        groups.setdefault(regions[i].leader or regions[i], []).append(i)
    taken, offsets = Taken(), [0] * len(regions)
    middles: list[int] = []
    for leader, members in sorted(groups.items(), key=lambda item: item[0].pinned is None):
        size = sizes[members[0]]
        group = [(regions[i].first, regions[i].last, sizes[i]) for i in members]
        offset = taken.lowest_free(group, 0) if leader.pinned is None else leader.pinned
        if centred and size >= _LEAST_CENTRED_BYTES and leader.pinned is None:
            for middle in middles[:8]:
                wanted = (middle - size // 2) // alignment * alignment
                if wanted >= 0 and taken.lowest_free(group, wanted) == wanted:
                    offset = wanted
                    break
            else:
                middles.append(offset + size // 2)
        for i in members:
            offsets[i] = offset
            taken.add(regions[i].first, regions[i].last, offset, offset + sizes[i])
    return max(map(operator.add, offsets, sizes), default=0), offsets


Placement.__module__ = "timlpy"  # for pickles
