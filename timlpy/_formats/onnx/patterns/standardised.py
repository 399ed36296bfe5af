"""A normalisation that waits for the reshape, the factor and the shift that may follow it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from timlpy._formats.importing.allowance import Allowance, Array
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import Pending, Run, TensorView
from timlpy._formats.onnx.nodes import CONVERTERS, OnnxNode
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes

NEUTRAL = {"weight": 1.0, "bias": 0.0}
_MOVES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


class Term(NamedTuple):
    """A factor or a shift, and the tensor that holds it."""

    tensor: str
    values: Array

    @staticmethod
    def of(node: OnnxNode, index: int) -> Term:
        return Term(node.proto.input[index], node.floats(index))


def varying_axes(x: TensorView, values: Array) -> list[int] | None:
    """The axes of `x` along which a constant has a value each, or None if it is no such constant."""
    axes = {axis: size for axis, size in enumerate(values.shape, x.ndim - values.ndim) if size != 1}
    fits = values.ndim <= x.ndim and all(x.shape[at] == x.sizes[at] == size for at, size in axes.items())
    return list(axes) if fits else None


def _atoms(runs: Iterable[Run]) -> list[Run] | None:
    """The fewest runs of which each of these is a row of some, outermost first; or None if there are none."""
    bounds = sorted({bound for run in runs if run.stride for bound in (run.stride, run.stride * run.size)})
    pairs = list(itertools.pairwise(bounds))[::-1]
    return None if any(high % low for low, high in pairs) else [Run(high // low, low) for low, high in pairs]


def _within(atoms: list[Run], runs: Iterable[Run]) -> list[Run]:
    return [atom for run in runs for atom in atoms if run.stride <= atom.stride < run.stride * run.size]


def _count(runs: Iterable[Run]) -> int:
    return math.prod(run.size for run in runs)


@dataclass
class Standardised(Pending):
    """`source` at mean 0 and variance 1 along the runs `together`, and then with its `terms`.

    It waits because exporters put a reshape, the factor and the shift after it, and those decide the layer.
    """

    source: TensorView
    together: list[Run]
    eps: float
    terms: dict[str, Term]
    name: str
    learns: bool
    _result: TensorView | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.shape = self.source.shape

    @staticmethod
    def over(
        node: OnnxNode, x: TensorView, axes: Collection[int], eps: float, terms: dict[str, Term]
    ) -> Standardised:
        x.keep_samples_apart(axes)
        together = [run for axis in axes for run in x.axes[axis]]
        return Standardised(x, together, eps, terms, node.proto.output[0], bool(terms))

    def followed_by(self, node: OnnxNode, earlier: ConvertedNodes) -> Standardised | None:
        """This with what a node does to it, where that can be part of the layer."""
        op, side = node.proto.op_type, 0 if node.inputs[0] is self else 1
        if op not in (*_MOVES, "Mul", "Add") or earlier.readers[node.proto.input[side]] > 1:
            return None
        real = {  # the ones and zeros that an op requires are not
            key: term
            for key, term in self.terms.items()
            if (term.values != NEUTRAL[key]).any() or earlier.sources.is_parameter(term.tensor)
        }
        if op in _MOVES:
            return None if real or side else self._moved(node)
        key, term = "weight" if op == "Mul" else "bias", Term.of(node, 1 - side)
        if key in real or "bias" in real or (axes := varying_axes(self.source, term.values)) is None:
            return None
        if axes or earlier.sources.is_parameter(term.tensor):
            return replace(self, terms=real | {key: term}, learns=True)
        return replace(self) if term.values.item() == NEUTRAL[key] else None

    def _moved(self, node: OnnxNode) -> Standardised | None:
        x = CONVERTERS[node.proto.op_type].convert(replace(node, inputs=[self.source, *node.inputs[1:]]))
        if not isinstance(x, TensorView) or x.step is not self.source.step:
            return None
        return None if _atoms(x.runs + self.together) is None else replace(self, source=x, terms={})

    def force(self, storage: Allowance) -> TensorView:
        if self._result is None:
            self._result = self._as_one_layer() or self._with_terms_apart(storage)
        return self._result

    def _with_terms_apart(self, storage: Allowance) -> TensorView:
        y = replace(self, terms={}, learns=False).force(storage)
        for key, term in sorted(self.terms.items(), reverse=True):
            y = y.by_channel(axes) if (axes := varying_axes(y, term.values)) else y
            y = affine(storage, y, term.values) if key == "weight" else affine(storage, y, shift=term.values)
            y.step.reads = {key: (term.tensor,)}
        return y

    def _as_one_layer(self) -> TensorView | None:
        x = self.source
        stride = math.prod(x.step.shape[1:]) if len(x.step.shape) == 3 else 1
        own = [Run(x.step.channel, stride)]
        atoms = _atoms(x.runs + self.together + own) or _atoms(x.runs + self.together) or []
        together = set(_within(atoms, self.together))
        groups = [atom for atom in atoms if atom not in together]

        def can_be_channels(runs: list[Run]) -> bool:
            return set(runs) == together or set(runs[: len(groups)]) == set(groups)

        if self.terms:
            spans = {tuple(varying_axes(x, term.values) or ()) for term in self.terms.values()}
            channels = _within(atoms, (run for axis in min(spans) for run in x.axes[axis]))
            if len(spans) > 1 or not can_be_channels(channels):
                return None
        elif not can_be_channels(channels := _within(atoms, own)):
            channels = [atom for atom in atoms if atom in together]
        area = [atom for atom in atoms if atom not in channels]
        plain = TensorView(x.step, [channels, *([atom] for atom in area)]).by_channel([0])
        if set(channels) == together:
            step = plain.step.then("LayerNorm", eps=self.eps)
        else:
            step = plain.step.then("GroupNorm", groups=_count(groups), eps=self.eps)
        self._give_terms(step)

        # Each atom has a new stride in the layer's output.
        moved = {atom: runs[0] for atom, runs in zip(area, plain.axes[1:], strict=True)}
        for index, atom in enumerate(channels):
            moved[atom] = Run(atom.size, plain.axes[0][0].stride * _count(channels[index + 1 :]))

        def moved_runs(axis: Iterable[Run]) -> list[Run]:
            return [moved.get(atom, run) for run in axis for atom in _within(atoms, [run]) or [run]]

        return TensorView(step, map(moved_runs, x.axes))

    def _give_terms(self, step: Step) -> None:
        step.name, step.frozen = self.name, not self.learns
        for key, value in NEUTRAL.items():
            step.fill(key, value)
        for key, term in self.terms.items():
            step.weights[key] = term.values.reshape(-1)
        step.reads = {key: (self.terms[key].tensor,) if key in self.terms else () for key in NEUTRAL}
