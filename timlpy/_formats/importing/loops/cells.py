"""Finds the gates of an LSTM, a GRU or an RNN in the polynomials of a turn's new states."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from timlpy._formats.importing.loops.polynomials import (
    Block,
    Factor,
    Polynomial,
    Polynomials,
    Term,
    are_equal,
    term,
)
from timlpy._formats.importing.loops.trace import NotRecurrent, Part, Vector

_ACTIVATIONS = {"LSTM": ("tanh", "sigmoid", "relu", "relu6"), "RNN": ("tanh", "sigmoid", "relu")}


class Gate(NamedTuple):
    """Its matrices for the input and the previous output, and the biases that go with each."""

    ih: Block
    hh: Block
    bias_ih: tuple[float, ...]
    bias_hh: tuple[float, ...]


class Cell(NamedTuple):
    """The `gates` are in the layer's order, and its output is the first of the `states`."""

    kind: str
    settings: dict[str, Any]
    gates: tuple[Gate, ...]
    states: tuple[Vector, ...]


class _Sums(NamedTuple):
    blocks: dict[str, Block]
    bias: tuple[float, ...]


def find_cell(sequence: Vector, turn: int, states: Mapping[Vector, Part]) -> Cell:
    """`states` has the new values of each variable that the body both reads and changes."""
    polynomials = Polynomials()
    new = {state: polynomials.of(part) for state, part in states.items()}
    old = {state: next(iter(polynomials.of(Part.whole(state))))[0] for state in states}
    for order in itertools.permutations(states) if len(states) in (1, 2) else ():
        search = _Search(sequence, turn, order, old[order[0]])
        if len(order) == 2:
            cells = search.lstms(old[order[1]], new[order[0]], new[order[1]])
        else:
            cells = itertools.chain(search.rnns(new[order[0]]), search.grus(new[order[0]]))
        if cell := next(cells, None):
            return cell
    functions = sorted(
        {factor.op for each in new.values() for factor in _factors(each) if _is_function(factor)}
    )
    raise NotRecurrent(
        f"its body computes its state with {' and '.join(functions) or 'no activation'}, "
        "in a way that no layer here does"
    )


def _factors(polynomial: Polynomial) -> list[Factor]:
    return list(dict.fromkeys(factor for factors in polynomial for factor in factors))


def _is_function(factor: Factor) -> bool:
    return not (factor.part or factor.block)


def _gated(factors: Term) -> Iterator[tuple[Factor, Factor]]:
    """The ways to read a term as a gate times something else."""
    if len(factors) == 2:
        yield from (pair for pair in (factors, factors[::-1]) if pair[0].op == "sigmoid")


class _Search:
    """Each method gives the cells that fit, with one variable taken as the previous output."""

    def __init__(self, sequence: Vector, turn: int, states: tuple[Vector, ...], output: Factor) -> None:
        self._sequence, self._turn, self._states, self._output = sequence, turn, states, output
        self._previous: Polynomial = {(output,): 1}
        self._zeros = (0.0,) * states[0].width

    def rnns(self, output: Polynomial) -> Iterator[Cell]:
        for fresh in _factors(output):
            fits = fresh.op in _ACTIVATIONS["RNN"] and are_equal(output, {(fresh,): 1})
            if fits and (gate := self._gate(fresh.argument)):
                yield Cell("RNN", {"activation": fresh.op}, (gate,), self._states)

    def lstms(self, old: Factor, output: Polynomial, cell: Polynomial) -> Iterator[Cell]:
        shown = [pair for factors in output for pair in _gated(factors)]
        added = [pair for factors in cell for pair in _gated(factors)]
        for (o, squashed), (i, g), (f, _) in itertools.product(shown, added, added):
            fits = (
                are_equal(output, {term(o, squashed): 1})
                and are_equal(cell, {term(f, old): 1, term(i, g): 1})
                and are_equal(squashed.argument, cell)
                and squashed.op == g.op in _ACTIVATIONS["LSTM"]
            )
            if fits and (gates := _all(*(self._gate(each.argument) for each in (i, f, g, o)))):
                yield Cell("LSTM", {"activation": g.op}, gates, self._states)

    def grus(self, output: Polynomial) -> Iterator[Cell]:
        """Where z is the share of the new value, and not of the old, its weights are negated."""
        h = self._output
        for z, n in (pair for factors in output for pair in _gated(factors) if pair[1].op == "tanh"):
            spellings: dict[int, Polynomial] = {
                1: {term(z, h): 1, (n,): 1, term(z, n): -1},
                -1: {(h,): 1, term(z, h): -1, term(z, n): 1},
            }
            for sign in (sign for sign, wanted in spellings.items() if are_equal(output, wanted)):
                update = self._gate({factors: sign * each for factors, each in z.argument.items()})
                for r, fresh, reset_after in self._candidates(n.argument):
                    if gates := _all(self._gate(r.argument), update, fresh):
                        yield Cell("GRU", {"reset_after": reset_after}, gates, self._states)

    def _candidates(self, sums: Polynomial) -> Iterator[tuple[Factor, Gate | None, bool]]:
        """A GRU's reset gate, its third gate, and whether the first applies after the product."""
        for factor in _factors(sums):
            if factor.op == "sigmoid":
                plain = {factors: each for factors, each in sums.items() if factor not in factors}
                gated = {_without(t, factor): each for t, each in sums.items() if factor in t}
                early, late = self._sums(plain, self._previous), self._sums(gated, self._previous)
                if early and late and (list(early.blocks), list(late.blocks)) == (["ih"], ["hh"]):
                    yield factor, Gate(early.blocks["ih"], late.blocks["hh"], early.bias, late.bias), True
            for r, _ in (pair for factors in factor.argument for pair in _gated(factors)):
                yield r, self._gate(sums, {term(r, self._output): 1}), False

    def _gate(self, polynomial: Polynomial, previous: Polynomial | None = None) -> Gate | None:
        sums = self._sums(polynomial, previous or self._previous)
        if sums is None or len(sums.blocks) != 2:
            return None
        return Gate(sums.blocks["ih"], sums.blocks["hh"], sums.bias, self._zeros)

    def _sums(self, polynomial: Polynomial, previous: Polynomial) -> _Sums | None:
        """Constants, and at most one product each of this turn's input and of `previous`."""
        blocks, bias = dict[str, Block](), np.array(self._zeros)
        for factors, coefficient in polynomial.items():
            if not factors:
                bias += coefficient
                continue
            factor, *others = factors
            if others:
                return None
            if factor.part and (values := factor.part.vector.values) is not None:
                bias += coefficient * values[factor.part.span.start : factor.part.span.stop]
                continue
            part = "hh" if are_equal(factor.argument, previous) else "ih"
            if not factor.block or part in blocks or (part == "ih" and not self._is_input(factor.argument)):
                return None
            blocks[part] = factor.block._replace(factor=coefficient)
        return _Sums(blocks, tuple(bias.tolist()))

    def _is_input(self, polynomial: Polynomial) -> bool:
        factors = _factors(polynomial)
        if len(factors) != 1 or not factors[0].part or not are_equal(polynomial, {(factors[0],): 1}):
            return False
        vector, span = factors[0].part
        return vector is self._sequence and span.start == self._turn * len(span)


def _without(factors: Term, factor: Factor) -> Term:
    place = factors.index(factor)
    return factors[:place] + factors[place + 1 :]


def _all(*gates: Gate | None) -> tuple[Gate, ...]:
    """Nothing, unless every gate is there and takes as many inputs as the others."""
    found = tuple(gate for gate in gates if gate)
    return found if len(found) == len(gates) and len({len(gate.ih.cols) for gate in found}) == 1 else ()
