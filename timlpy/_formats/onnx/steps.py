"""Layers in the making. The importer makes steps freely; only those that reach an output become layers."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from timlpy import layers
from timlpy._formats.onnx.storage import Array
from timlpy.errors import FormatError

Shape = tuple[int, ...]

_ordinals = itertools.count()


@dataclass(eq=False, repr=False)
class Step:
    kind: str  # the layer's class
    inputs: tuple[Step, ...]
    shape: Shape  # of an output sample
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    name: str = ""
    frozen: bool = False  # the weights are the file's arithmetic, not something learned
    ordinal: int = field(default_factory=lambda: next(_ordinals))
    derived: dict[object, Any] = field(default_factory=dict)  # what is worked out once and used again

    @property
    def channel(self) -> int:
        return self.shape[0 if len(self.shape) == 3 else -1]

    def then(self, kind: str, **settings: Any) -> Step:
        """A following step that keeps the shape."""
        return Step(kind, (self,), self.shape, settings)

    def is_function(self, *functions: str) -> bool:
        return self.kind == "Nonlinear" and self.settings["function"] in functions

    def unshaped(self) -> Step:
        """The step that holds the same values in the same order, before any Reshape."""
        return self.inputs[0] if self.kind == "Reshape" else self

    def reshaped(self, shape: Shape) -> Step:
        source = self.unshaped()
        if math.prod(shape) != math.prod(source.shape):
            raise ValueError(f"a sample of shape {source.shape} does not fit {shape}")
        return source if shape == source.shape else source._moved("Reshape", shape, shape=shape)

    def transposed(self, axes: Shape) -> Step:
        shape = tuple(self.shape[axis] for axis in axes)
        return self._moved("Transpose", shape, axes=(0, *(axis + 1 for axis in axes)))

    def _moved(self, kind: str, result: Shape, /, **settings: Shape) -> Step:
        key = (kind, *settings.values())
        step: Step = self.derived.setdefault(key, Step(kind, (self,), result, settings))
        return step


def to_layers(source: Step, outputs: dict[str, Step]) -> list[layers.Layer]:
    """The layers from the input to the named outputs."""
    # An output is a layer that nothing reads, so each gets its own; `_simplify` drops the needless ones.
    ends = [
        Step("Reshape", (step.unshaped(),), step.shape, {"shape": step.shape}, name=name)
        for name, step in outputs.items()
    ]
    steps = _simplify(_ancestry([source, *ends]))
    _name(steps, first=[*(step for step in steps if step in ends), source])
    return [_layer(step) for step in steps]


def _ancestry(ends: Iterable[Step]) -> list[Step]:
    found, waiting = set(), list(ends)
    while waiting:
        step = waiting.pop()
        if step not in found:
            found.add(step)
            waiting += step.inputs
    return sorted(found, key=lambda step: step.ordinal)


def _simplify(steps: list[Step]) -> list[Step]:
    readers = Counter(source for step in steps for source in step.inputs)
    absorbed = set()
    for step in steps:
        if len(step.inputs) == 1 and readers[source := step.inputs[0]] == 1 and _merge(source, step):
            absorbed.add(source)
    return [step for step in steps if step not in absorbed]


def _merge(source: Step, step: Step) -> bool:
    """Let `step` do the work of `source`, which nothing else reads, where one layer can do both."""
    weights, settings, name = dict(source.weights), dict(source.settings), source.name
    if step.kind == "Reshape" and step.shape == source.shape and source.kind != "Input":
        name = step.name
    elif step.kind == "Scale" and step.frozen and _takes_scale(source, step.weights["weight"]):
        factor = step.weights["weight"]
        if source.kind == "Scale":
            weights["weight"] = weights["weight"] * factor
        if "bias" in weights or "bias" in step.weights:
            weights["bias"] = weights.get("bias", 0) * factor + step.weights.get("bias", 0)
            settings["bias"] = True
        if source.frozen:
            name = step.name or name
    else:
        return False
    step.kind, step.inputs, step.frozen = source.kind, source.inputs, source.frozen
    step.weights, step.settings, step.name = weights, settings, name
    return True


def _takes_scale(source: Step, factor: Array) -> bool:
    if source.kind == "Scale" and source.frozen:
        return True
    return source.kind in ("Conv", "Linear", "Scale") and bool(np.all(factor == 1))


def _name(steps: list[Step], first: list[Step]) -> None:
    """Make the names unique. Those in `first` choose first, then others that the file named."""
    taken: set[str] = set()
    counts: Counter[str] = Counter()
    for step in dict.fromkeys([*first, *sorted(steps, key=lambda step: not step.name)]):
        stem = step.name + "_" if step.name else step.kind.lower()
        while not step.name or step.name in taken:
            counts[stem] += 1
            step.name = f"{stem}{counts[stem]}"
        taken.add(step.name)


def _layer(step: Step) -> layers.Layer:
    connections = {"inputs": [source.name for source in step.inputs]} if step.inputs else {}
    try:
        layer: layers.Layer = getattr(layers, step.kind)(**step.settings, name=step.name, **connections)
        for key, values in step.weights.items():
            layer._assign(key, values)
    except (TypeError, ValueError) as error:
        raise FormatError(f"{step.name!r}: {error}") from None
    if step.frozen:
        layer.trainable = False
    return layer
