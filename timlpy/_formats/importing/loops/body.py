"""Runs a loop's body or its condition once, on symbols.

A counter may only be moved, added to, compared and used as an index. So each index is a straight line in the
number of the turn, and a condition holds on one stretch of turns. A few turns then speak for all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.conversion import FileOperator, needed_for
from timlpy._formats.importing.loops.trace import NotRecurrent, Trace, Traced
from timlpy._formats.importing.nodes import Converter, Converters
from timlpy._formats.importing.tensors.views import Pending, TensorView
from timlpy._formats.messages import plain

MOST_OPERATORS = 200
_COST = 50  # of a subgraph, in operands

_Operator = TypeVar("_Operator", bound=FileOperator)


@dataclass
class Counted:
    """Numbers that may depend on the turn, or on the size of the batch."""

    values: Array


@dataclass
class TensorList(Pending):
    """One of TensorFlow's, for a loop to fill. Inside the loop, it may have one item `written`."""

    length: int
    written: tuple[int, Traced] | None = None
    shape: tuple[int, ...] = ()

    def force(self, allowance: Allowance) -> TensorView:
        raise Unsupported("an empty list of tensors; expected one that a recurrent loop has filled")


Item = Array | Counted | Traced | TensorList


def array_of(item: Item | None) -> Array:
    """A tensor's values, or the numbers that stand for them."""
    if isinstance(item, Traced):
        return item.numbers
    if isinstance(item, Counted):
        return item.values
    if not isinstance(item, np.ndarray):
        raise NotRecurrent("its body has a list, or nothing, in a tensor's place")
    return item


def known(item: Item | None) -> Array:
    """The values of a counter or a constant."""
    if isinstance(item, Traced):
        raise NotRecurrent("its turns or its indices depend on the model's input")
    return array_of(item)


class Body(ABC, Generic[_Operator]):
    """A format gives the tables, and the abstract methods."""

    CONVERTERS: Converters
    FOLDERS: Converters
    MOVING: ClassVar[Mapping[str, slice]]  # the operands whose values each kind moves; its others say how
    FILLING: ClassVar[Mapping[str, int]]  # the operand that gives the shape to fill with a constant
    COUNTING: Collection[str]  # the kinds that add, subtract and cast
    COMPARING: Collection[str]  # less and greater, with or without equal
    AND: str
    SHAPE: str

    def __init__(
        self,
        allowance: Allowance,
        operators: Sequence[_Operator],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        allowance.count_operands(_COST + len(operators))
        if len(operators) + len(inputs) + len(outputs) > MOST_OPERATORS:
            raise NotRecurrent(f"its body has {len(operators):,} ops and {len(inputs):,} inputs")
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._operators = needed_for(outputs, operators)

    @abstractmethod
    def stored(self, key: Any) -> Array | None:
        """A tensor that is no input, and that no op gives. None stands for an operand that is left out."""

    @abstractmethod
    def fold(self, converter: Converter, operator: _Operator, arrays: list[Array | None]) -> Sequence[object]:
        """The results of an op on constants."""

    @abstractmethod
    def compute(self, trace: Trace, operator: _Operator, operands: list[Item | None]) -> Item | None:
        """The result of arithmetic on what comes from the model's input, or None if no cell has that op."""

    def run(self, trace: Trace, given: Sequence[Item]) -> list[Item]:
        if len(given) != len(self.inputs):
            raise Unsupported(f"a subgraph of {len(self.inputs)} inputs; expected {len(given)}")
        values: dict[Hashable, Item | None] = dict(zip(self.inputs, given, strict=True))

        def lookup(key: Hashable) -> Item | None:
            if key not in values:
                values[key] = self.stored(key)
            return values[key]

        for operator in self._operators:
            results = self._results(trace, operator, list(map(lookup, operator.inputs)))
            values.update(zip(operator.outputs, results, strict=True))
        return [array_of(item) if item is None else item for item in map(lookup, self.outputs)]

    def _results(self, trace: Trace, operator: _Operator, operands: list[Item | None]) -> Sequence[Item]:
        kind, types = operator.kind, set(map(type, operands))
        if types.isdisjoint((Counted, Traced, TensorList)):
            return self._folded(operator, operands)
        if kind in self.FILLING and self._fills(operands, self.FILLING[kind]):
            return self._folded(operator, operands)
        if kind == self.SHAPE:
            return list(map(Counted, self._folded(operator, operands)))
        if kind in self.MOVING:
            return self._moved(operator, operands)
        if types.isdisjoint((Traced, TensorList)):
            return self._counted(operator, operands)
        if (result := self.compute(trace, operator, operands)) is None:
            raise _no_part_of_a_cell(kind)
        return [result]

    @staticmethod
    def _fills(operands: list[Item | None], shape: int) -> bool:
        """Whether only its shape is no constant, as with the ones that Keras leaves for dropout."""
        return all(
            isinstance(each, Counted if at == shape else np.ndarray) for at, each in enumerate(operands)
        )

    def _folded(self, operator: _Operator, operands: list[Item | None]) -> list[Array]:
        kind = operator.kind
        converter = self.FOLDERS.get(kind)
        if not converter and kind in (self.SHAPE, *self.MOVING, *self.FILLING, *self.COUNTING):
            converter = self.CONVERTERS[kind]
        if not converter:
            raise _no_part_of_a_cell(kind)
        arrays = [None if each is None else array_of(each) for each in operands]
        return list(map(np.asarray, self.fold(converter, operator, arrays)))

    def _moved(self, operator: _Operator, operands: list[Item | None]) -> Sequence[Item]:
        indices = list(operands)
        moved = indices[self.MOVING[operator.kind]]
        del indices[self.MOVING[operator.kind]]
        if any(isinstance(each, Traced) for each in indices):
            raise NotRecurrent("its turns or its indices depend on the model's input")
        if all(isinstance(each, Traced) for each in moved):
            return list(map(Traced, self._folded(operator, operands)))
        if any(isinstance(each, Traced) for each in moved):
            raise NotRecurrent(f"its body's {operator.kind} joins constants to computed values")
        if any(isinstance(each, Counted) for each in indices):
            raise NotRecurrent(f"its body's {operator.kind} picks other constants at each turn")
        return list(map(Counted, self._folded(operator, operands)))

    def _counted(self, operator: _Operator, operands: list[Item | None]) -> Sequence[Item]:
        kind = operator.kind
        if not (kind == self.AND or kind in self.COUNTING or kind in self.COMPARING):
            raise _no_part_of_a_cell(kind)
        results = self._folded(operator, operands)
        takes_truths = any(array_of(each).dtype == bool for each in operands)
        if takes_truths != (kind == self.AND) or (results[0].dtype == bool) == (kind in self.COUNTING):
            raise NotRecurrent(f"its {kind} mixes counts with conditions")
        return list(map(Counted, results))


def _no_part_of_a_cell(kind: str) -> NotRecurrent:
    return NotRecurrent(f"its body has the op {plain(kind)}, as for a mask or an unusual activation")


def operand(item: Item | None) -> Traced | Array:
    """One of a cell's arithmetic."""
    if not isinstance(item, (Traced, np.ndarray)):
        raise NotRecurrent("its body computes with the number of the turn")
    return item


def traced(item: Item | None) -> Traced:
    if not isinstance(item, Traced):
        raise NotRecurrent("its body has a constant in a computed tensor's place")
    return item


def weights(item: Item | None) -> Array:
    if not isinstance(item, np.ndarray):
        raise NotRecurrent("its body multiplies by a matrix that is no constant")
    if item.ndim != 2 or not item.size:
        raise NotRecurrent(f"its body has weights of shape {item.shape}")
    return item
