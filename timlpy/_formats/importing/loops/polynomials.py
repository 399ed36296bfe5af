"""A traced vector, multiplied out. Equal sums and products then look alike, however a file spells them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlpy._formats.importing.loops.trace import Matrix, NotRecurrent, Part

_MOST_TERMS, _MOST_FACTORS, _MOST_PARTS = 16, 3, 1000


class Block(NamedTuple):
    """Some rows and columns of a matrix, times a factor."""

    matrix: Matrix
    rows: range
    cols: range
    factor: float = 1.0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.rows.start, self.rows.stop), slice(self.cols.start, self.cols.stop)


@dataclass(eq=False)
class Factor:
    """A `part` of a variable or a constant; a `block` times the `argument`; or a function of that."""

    op: str
    number: int
    part: Part | None = None
    block: Block | None = None
    argument: Polynomial = field(default_factory=dict)


Term = tuple[Factor, ...]  # in the order of their numbers
Polynomial = dict[Term, float]  # each term's coefficient


def term(*factors: Factor) -> Term:
    return tuple(sorted(factors, key=lambda factor: factor.number))


def are_equal(left: Polynomial, right: Polynomial) -> bool:
    """A quantised file's 1 is a little off."""
    return left.keys() == right.keys() and all(math.isclose(left[t], right[t], rel_tol=1e-5) for t in left)


def _collected(terms: Iterable[tuple[Term, float]]) -> Polynomial:
    result: Polynomial = {}
    for factors, coefficient in terms:
        result[factors] = result.get(factors, 0) + coefficient
    if len(result) > _MOST_TERMS or any(len(factors) > _MOST_FACTORS for factors in result):
        raise NotRecurrent("its body has more sums and products than a recurrent layer")
    return {factors: coefficient for factors, coefficient in result.items() if coefficient}


class Polynomials:
    """Equal factors are one object."""

    def __init__(self) -> None:
        self._factors: dict[Hashable, Factor] = {}
        self._known: dict[Part, Polynomial] = {}

    def of(self, part: Part) -> Polynomial:
        if part not in self._known:
            if len(self._known) > _MOST_PARTS:
                raise NotRecurrent("its body has more sums and products than a recurrent layer")
            self._known[part] = _collected(self._terms(part))
        return self._known[part]

    def _terms(self, part: Part) -> Iterator[tuple[Term, float]]:
        vector, span = part
        if vector.values is not None and (vector.values == vector.values[0]).all():
            yield (), float(vector.values[0])
        elif not vector.operands:
            yield self._lone(vector.op, part=part), 1
        elif vector.matrix:
            edges = itertools.accumulate((len(each.span) for each in vector.operands), initial=0)
            for each, cols in zip(vector.operands, itertools.pairwise(edges), strict=True):
                block = Block(vector.matrix, span, range(*cols))
                yield self._lone("product", block=block, argument=self.of(each)), 1
        else:
            own = (Part(each.vector, each.span[span.start : span.stop]) for each in vector.operands)
            yield from self._elementwise(vector.op, *map(self.of, own))

    def _elementwise(self, op: str, first: Polynomial, *others: Polynomial) -> Iterator[tuple[Term, float]]:
        if not others:
            yield self._lone(op, argument=first), 1
        elif op == "multiply":
            for (left, a), (right, b) in itertools.product(first.items(), others[0].items()):
                yield term(*left, *right), a * b
        else:
            yield from first.items()
            yield from ((each, -c if op == "subtract" else c) for each, c in others[0].items())

    def _lone(self, op: str, **fields: Any) -> Term:
        key = op, fields.get("part"), fields.get("block"), frozenset(fields.get("argument", {}).items())
        return (self._factors.setdefault(key, Factor(op, len(self._factors), **fields)),)
