"""The translation of a Caffe network into steps, and the table of layer types that can be translated.

A translator takes the translation, the layer's message and its bottoms, and returns the top, or a list if
the tops differ. It raises ValueError for what we can't express, and checks settings before shapes, which a
refused layer leaves unknown.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from timlpy._formats.caffe.selection import Entry, Findings
from timlpy._formats.importing.graph import Shape, Step, ancestry, name_uniquely
from timlpy._support.checks import FLOAT32_MAX

Arrays = dict[str, NDArray[np.float32]]
_Translator = TypeVar("_Translator", bound=Callable[..., Step | list[Step]])

TRANSLATORS: dict[str, Callable[..., Step | list[Step]]] = {}


def translates(*kinds: str) -> Callable[[_Translator], _Translator]:
    """Register a translator for these layer types, in lower case and without underscores."""

    def register(translator: _Translator) -> _Translator:
        TRANSLATORS.update(dict.fromkeys(kinds, translator))
        return translator

    return register


class UnknownShapeError(Exception):
    """A layer can't be checked further, because one before it was refused."""


class Refused(Step):
    """Stands for a refused layer's output."""

    def __init__(self) -> None:
        self.kind = self.name = "refused"

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        raise UnknownShapeError


class Weights(NamedTuple):
    """The blobs that a Caffe layer stores, and how they become a step's weights."""

    entry: Entry
    step: Step
    shapes: list[Shape]
    convert: Callable[..., Arrays]

    def parameters(self) -> list[str]:
        """The keys of the weights that the blobs give."""
        blobs = [np.broadcast_to(np.float32(0), shape) for shape in self.shapes]
        return list(self.convert(*blobs))


def finite(key: str, value: float) -> float:
    if not abs(value) <= FLOAT32_MAX:
        raise ValueError(f"its {key} is {value}; expected a finite float32")
    return value


class Translation:
    """`entry` is the Caffe layer being translated. A step's shape is Caffe's, without the batch."""

    entry: Entry

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.inputs: list[Step] = []
        self.weights: list[Weights] = []
        self.batch: int | None = None

    def add(self, kind: str, inputs: Sequence[Step], shape: Shape, /, **settings: Any) -> Step:
        """A new step. Its layer's complaints belong to the current entry."""
        step = Step(kind, tuple(inputs), shape, settings)
        step.layer()
        return step

    def reshape(self, step: Step, shape: Shape) -> Step:
        """`step` in another shape of the same size. An earlier Reshape stays, as it has a name of Caffe's."""
        return step if step.shape == shape else self.add("Reshape", [step], shape, shape=shape)

    def transpose(self, step: Step, axes: Sequence[int]) -> Step:
        """`step` with its axes, the batch's included, in another order."""
        shape = tuple(step.shape[axis - 1] for axis in axes[1:])
        return self.add("Transpose", [step], shape, axes=tuple(axes))

    def affine(self, step: Step, factor: float, shift: float = 0.0) -> Step:
        if (factor, shift) == (1, 0):
            return step
        return step.scaled(finite("factor", factor), finite("shift", shift))

    def expect(self, step: Step, shapes: list[Shape], convert: Callable[..., Arrays]) -> None:
        """Note that the current entry stores blobs of these shapes, which `convert` takes in order."""
        self.weights.append(Weights(self.entry, step, shapes, convert))

    def warn(self, message: str) -> None:
        """Tell the user something about the current entry."""
        self.findings.warnings.append(f"{self.entry}: {message}")

    def claim(self, top: Step) -> None:
        """Call the steps that were just made for the current entry by its name."""
        waiting = [top]
        while waiting:
            step = waiting.pop()
            if not step.name:
                step.name = self.entry.name or step.kind.lower()
                waiting += step.inputs

    def finish(self, outputs: Sequence[tuple[str, Step]]) -> list[Step]:
        """The steps in order. Outputs take their blobs' names; the rest take Caffe's where free."""
        tops = [step for _, step in outputs]
        uses = collections.Counter([*tops, *(source for step in ancestry(tops) for source in step.inputs)])
        # A Split's top, say: an output must be a layer that nothing reads.
        ends = [step.then("Reshape", shape=step.shape) if uses[step] > 1 else step for step in tops]
        for end, (name, _) in zip(ends, outputs, strict=True):
            end.name = name
        ordinals = itertools.count(2)

        def spares(step: Step) -> Iterator[str]:
            stem = f"{step.name}/{step.kind.lower()}"
            return itertools.chain([stem], (f"{stem}{ordinal}" for ordinal in ordinals))

        steps = ancestry(ends)
        weighted = [weights.step for weights in self.weights]
        name_uniquely([*ends, *weighted, *self.inputs, *reversed(steps)], spares)
        return steps
