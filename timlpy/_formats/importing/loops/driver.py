"""Follows a loop's variables through its first and last turns, and gives them as a layer's results."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape, Step
from timlpy._formats.importing.loops.body import Counted, Item, TensorList, known, traced
from timlpy._formats.importing.loops.cells import Cell, find_cell
from timlpy._formats.importing.loops.check import check_cell
from timlpy._formats.importing.loops.trace import NotRecurrent, Part, Trace, Traced, Vector
from timlpy._formats.importing.loops.weights import float_weights, give_integers
from timlpy._formats.importing.tensors.padding import constant_vector
from timlpy._formats.importing.tensors.selection import final_state
from timlpy._formats.importing.tensors.views import Batch, TensorView, Value

First = Array | TensorView | TensorList


class Loop(ABC):
    """Its variables start as `firsts`. The body passes on the `fixed` ones, and the file keeps the `kept`."""

    firsts: Sequence[First]
    fixed: Collection[int]
    kept: Collection[int] = ()  # from call to call; they are zeros at first

    @abstractmethod
    def starts(self, trace: Trace, variables: list[Item]) -> bool:
        """Whether it makes a first turn."""

    @abstractmethod
    def turn(self, trace: Trace, variables: list[Item], index: int) -> tuple[list[Item], bool]:
        """The new variables, then any tensors that are stacked over all turns; and whether it goes on."""


class _Result(NamedTuple):
    """The last "output" or "cell", or "every" output, as a tensor of this shape."""

    part: str
    shape: Shape
    batch_axis: int


class _Turn(NamedTuple):
    cell: Cell
    sequence: Vector
    steps: int
    states: dict[Vector, Part]
    results: dict[int, _Result]


def as_layer(allowance: Allowance, loop: Loop) -> list[Value]:
    """The loop's results, from a recurrent layer that does the same."""
    return _Follower(allowance, loop).results()


def _batch_axis(x: Array | TensorView) -> int:
    """A constant does not say. A state has it before the features, as each step of a sequence does."""
    return x.batch.axis if isinstance(x, TensorView) and x.batch else max(x.ndim - 2, 0)


class _Follower:
    def __init__(self, allowance: Allowance, loop: Loop) -> None:
        self._allowance, self._loop = allowance, loop
        views = [each for each in loop.firsts if isinstance(each, TensorView)]
        batches = {view.batch.size if view.batch else 1 for view in views}
        if len(batches) != 1:
            raise NotRecurrent("it reads no sequence that comes from the model's input")
        self._trace = Trace(allowance, batches.pop())
        self._places: dict[Vector, int] = {}
        self._items = [self._enter(place, first) for place, first in enumerate(loop.firsts)]
        self._increments: dict[int, Array] = {}  # of the counters

    def _enter(self, place: int, first: First) -> Item:
        if isinstance(first, TensorList) or (isinstance(first, np.ndarray) and place in self._loop.fixed):
            return first
        if isinstance(first, np.ndarray) and first.dtype.kind != "f":
            self._allowance.spend(first.shape, 64)
            return Counted(first)
        vector, item = self._trace.variable(first.shape, _batch_axis(first))
        self._places[vector] = place
        return item

    def results(self) -> list[Value]:
        if not self._loop.starts(self._trace, self._items):
            raise NotRecurrent("it makes no turn")
        first = self._follow(0)
        for index in sorted({max(first.steps - 2, 0), first.steps - 1} - {0}):
            later = self._follow(index)
            if later._replace(states=first.states) != first:
                raise NotRecurrent("its body does not do the same at every turn")
        layer, every = self._layer(first)
        values: dict[int, Value] = dict(enumerate(self._loop.firsts))
        for place, increment in self._increments.items():
            values[place] = np.asarray(known(self._items[place]) + first.steps * increment)
        for place, (part, shape, axis) in first.results.items():
            step, samples = every if part == "every" else final_state(layer, part), self._trace.samples
            sizes = [size // samples if at == axis else size for at, size in enumerate(shape)]
            values[place] = TensorView.over(step, sizes, range(len(sizes)), Batch(samples, axis))
        return [values[place] for place in range(len(values))]

    def _follow(self, index: int) -> _Turn:
        trace, given = self._trace, list(self._items)
        for place, increment in self._increments.items():
            given[place] = Counted(np.asarray(known(given[place]) + index * increment))
        earlier = len(trace.vectors)
        new, goes_on = self._loop.turn(trace, given, index)
        read = {part.vector for vector in trace.vectors[earlier:] for part in vector.operands}
        variables = {vector: place for vector, place in self._places.items() if vector in read}
        sequences = [vector for vector, place in variables.items() if place in self._loop.fixed]
        if len(sequences) != 1:
            raise NotRecurrent(f"its body reads {len(sequences)} sequences that come from the model's input")
        sequence, states = sequences[0], {}
        for vector in variables.keys() - sequences:
            states[vector] = trace.part_of(traced(new[variables[vector]]))
            if len(states[vector].span) != vector.width:
                raise NotRecurrent("its state changes its size")
        cell = find_cell(sequence, index, {each: states[each] for each in variables if each in states})
        steps, rest = divmod(sequence.width, len(cell.gates[0].ih.cols))
        if rest or goes_on != (index < steps - 1):
            raise NotRecurrent(f"it does not make one turn for each of its sequence's {steps:,} steps")
        turn = _Turn(cell, sequence, steps, states, {})
        for place, item in enumerate(new):
            before = given[place] if place < len(given) else None
            if isinstance(before, Counted):
                self._count(place, known(item) - before.values)
            elif place not in self._loop.fixed:
                turn.results[place] = self._result(turn, index, place, before, item)
        return turn

    def _count(self, place: int, increment: Array) -> None:
        if not np.array_equal(self._increments.setdefault(place, increment), increment):
            raise NotRecurrent("its counter does not go in even steps")

    def _result(self, turn: _Turn, index: int, place: int, before: Item | None, after: Item) -> _Result:
        """What a variable holds in the end, given how this turn changes it."""
        if isinstance(before, TensorList):
            at, item = after.written if isinstance(after, TensorList) and after.written else (-1, after)
            if (before.length, at) not in ((turn.steps, index), (1, 0)):
                raise NotRecurrent("it does not fill its list with one output a turn")
            return self._stacked(turn, traced(item), before.length)
        if before is None:
            return self._stacked(turn, traced(after), turn.steps)
        old, new, first = traced(before).numbers, traced(after).numbers, self._loop.firsts[place]
        assert not isinstance(first, TensorList)
        if new.shape != old.shape:
            raise NotRecurrent(f"it turns a tensor of shape {old.shape} into one of shape {new.shape}")
        axis, width = _batch_axis(first), turn.cell.states[0].width
        old, new = self._trace.rows(old, axis), self._trace.rows(new, axis)
        if new.shape[1] == width:
            return _Result(self._state_in(turn, Traced(new)), first.shape, axis)
        own = slice(index * width, (index + 1) * width)
        is_changed = new != old
        is_changed[:, own] = False
        if new.shape[1] != turn.steps * width or is_changed.any():
            raise NotRecurrent("it does not fill its result with one output a turn")
        self._state_in(turn, Traced(new[:, own]), only_output=True)
        return _Result("every", first.shape, axis)

    def _stacked(self, turn: _Turn, item: Traced, count: int) -> _Result:
        shape = item.numbers.shape
        axis = shape.index(self._trace.samples) if self._trace.samples > 1 else 0
        part = self._state_in(turn, item, only_output=count > 1)
        return _Result("every" if count > 1 else part, (count, *shape), axis + 1 if shape else 0)

    def _state_in(self, turn: _Turn, item: Traced, *, only_output: bool = False) -> str:
        found = self._trace.part_of(item)
        for part, state in zip(
            ("output",) if only_output else ("output", "cell"), turn.cell.states, strict=False
        ):
            if turn.states[state] == found:
                return part
        raise NotRecurrent("it gives something other than its outputs and its last state")

    def _layer(self, turn: _Turn) -> tuple[Step, Step]:
        """The layer, and the step that has its outputs in the order of the turns."""
        cell, steps, places = turn.cell, turn.steps, [self._places[state] for state in turn.cell.states]
        features, width = turn.sequence.width // steps, cell.states[0].width
        weights = float_weights(self._allowance, cell)
        check_cell(cell, weights, Part(turn.sequence, range(features)), turn.states)
        x = self._loop.firsts[self._places[turn.sequence]]
        assert isinstance(x, TensorView)
        source = x.lay(range(x.ndim), (steps, features))
        forward = _before_reversal(source)
        if self._loop.kept and set(self._loop.kept) != set(places):
            raise Unsupported("only part of its state is kept between calls; expected all or none")
        settings = {"sequence": True, "reverse": forward is not None, "stateful": bool(self._loop.kept)}
        inputs = (forward or source, *self._first_states(forward or source, places, width))
        layer = Step(
            cell.kind, inputs, (steps, width), {"channel": width, **cell.settings, **settings}, weights
        )
        layer.reads = dict.fromkeys(weights, ())
        give_integers(self._allowance, layer, cell, turn.states, self._trace.vectors)
        return layer, layer.sliced(0, range(steps)[::-1]) if forward else layer

    def _first_states(self, source: Step, places: list[int], width: int) -> list[Step]:
        """Zeros at the end are left out."""
        firsts: list[Step | Array] = []
        for first in (self._loop.firsts[place] for place in places):
            if isinstance(first, TensorView):
                firsts.append(first.lay(range(first.ndim), (width,)))
                continue
            assert isinstance(first, np.ndarray)
            rows = self._trace.rows(first, _batch_axis(first))
            if (rows != rows[0]).any():
                raise Unsupported("a first state that differs from sample to sample; expected one for all")
            firsts.append(rows[0].astype(np.float32))
        while firsts and isinstance(firsts[-1], np.ndarray) and not firsts[-1].any():
            firsts.pop()
        return [first if isinstance(first, Step) else constant_vector(source, first) for first in firsts]


def _before_reversal(sequence: Step) -> Step | None:
    """Keras runs backwards by reversing the sequence first, which a layer with `reverse` does not need."""
    whole = sequence.unshaped()
    for place, size in enumerate(whole.shape):
        if size == sequence.shape[0] == math.prod(whole.shape[: place + 1]) and whole.reverses(place):
            return whole.inputs[0].reshaped(sequence.shape)
    return None
