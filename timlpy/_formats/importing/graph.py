"""Layers in the making, for every importer: steps are made freely, then named, wired and built."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy import layers
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
    output_type,
)
from timlpy._formats.messages import blamed_on, plain
from timlpy._formats.weights import give_arrays
from timlpy._layers.integers import Quantized
from timlpy._layers.origins import Origins
from timlpy._layers.traits import Traits
from timlpy._support.mapped import in_pieces, is_uniform

Shape = tuple[int, ...]

_ordinals = itertools.count()


@dataclass(eq=False, repr=False)
class Step:
    """A layer that may yet be merged, renamed or dropped.

    `weights` may be views of the model's file, in any strides. Each has its parameter's first axis; the
    other axes may be split.
    """

    kind: str  # the layer's class
    inputs: tuple[Step, ...]
    shape: Shape  # of an output sample
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    name: str = ""
    frozen: bool = False  # the weights are the file's arithmetic, not something learned
    quantized: Quantized | None = None  # with it, `weights` are as _layers/integers.py says
    ordinal: int = field(default_factory=lambda: next(_ordinals))
    derived: dict[object, Any] = field(default_factory=dict)  # what is worked out once and used again
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the tensors that each weight may be
    origins: Origins = field(default_factory=Origins)

    @property
    def channel(self) -> int:
        return self.shape[0 if len(self.shape) == 3 else -1]

    @property
    def quantization(self) -> QuantizedType | None:
        return output_type(self.quantized)

    @property
    def traits(self) -> Traits:
        """Those of its layer. Settings that it refuses raise ValueError or TypeError."""
        inputs = ["source"] * len(self.inputs) or None
        layer: layers.Layer = getattr(layers, self.kind)(**self.settings, inputs=inputs)
        return layer._traits

    def as_its_inputs(self) -> Step:
        """This step, which only moves values: an integer one if its inputs are so, and all alike."""
        numbers = self.inputs[0].quantization
        if numbers and all(source.quantization == numbers for source in self.inputs):
            self.quantized = layer_numbers(numbers, (numbers,) * len(self.inputs))
        return self

    def then(self, kind: str, **settings: Any) -> Step:
        """A following step that keeps the shape."""
        return Step(kind, (self,), self.shape, settings)

    def is_function(self, *functions: str) -> bool:
        return self.kind == "Nonlinear" and self.settings["function"] in functions

    def fill(self, key: str, value: float) -> None:
        """Give a parameter one value for all channels, which takes no memory."""
        self.weights[key] = np.broadcast_to(np.float32(value), (self.channel,))

    def scaled(self, factor: float, shift: float = 0.0) -> Step:
        """`factor * self + shift`, which training leaves alone."""
        step = self.then("Scale", bias=shift != 0)
        step.frozen = True
        step.fill("weight", factor)
        if shift:
            step.fill("bias", shift)
        return step

    def unshaped(self) -> Step:
        """The step that holds the same values in the same order, before any Reshape."""
        only_reshapes = self.kind == "Reshape" and self.quantization == self.inputs[0].quantization
        return self.inputs[0] if only_reshapes else self

    def reshaped(self, shape: Shape) -> Step:
        source = self.unshaped()
        if math.prod(shape) != math.prod(source.shape):
            raise ValueError(f"a sample of shape {source.shape} does not fit {shape}")
        return source if shape == source.shape else source._moved("Reshape", shape, shape=shape)

    def transposed(self, axes: Shape) -> Step:
        """The step with a sample's axes in this order."""
        shape = tuple(self.shape[axis] for axis in axes)
        return self._moved("Transpose", shape, axes=(0, *(axis + 1 for axis in axes)))

    def sliced(self, place: int, kept: range) -> Step:
        """The step with only these indices of a sample's axis `place`."""
        if self.reverses(place) and kept == range(self.shape[place])[::-1]:
            return self.inputs[0]
        shape = (*self.shape[:place], len(kept), *self.shape[place + 1 :])
        stop = kept.stop if kept.stop >= 0 else None
        return self._moved("Slice", shape, start=kept.start, stop=stop, step=kept.step, axis=place + 1)

    def reverses(self, place: int) -> bool:
        """Whether it only turns a sample's axis `place` round."""
        if self.kind != "Slice" or (self.settings["axis"], self.settings["step"]) != (place + 1, -1):
            return False
        return (self.shape, self.quantization) == (self.inputs[0].shape, self.inputs[0].quantization)

    def padded(self, sides: dict[int, tuple[int, int]], mode: str, value: float) -> Step:
        """The step with so many values before and after each of these axes of a sample."""
        if not sides:
            return self
        rest, axis = dict(sides), None
        if len(self.shape) == 3 and 0 not in sides:
            (top, bottom), (left, right) = rest.pop(1, (0, 0)), rest.pop(2, (0, 0))
            padding: Shape = top, left, bottom, right
        else:
            place = min(sides)
            padding, axis = rest.pop(place), place + 1 if place or len(self.shape) == 3 else None
        shape = tuple(
            size + (0 if place in rest else sum(sides.get(place, ())))
            for place, size in enumerate(self.shape)
        )
        step = self._moved("Pad", shape, padding=padding, mode=mode, value=value, axis=axis)
        if numbers := step.quantization:
            nearest = numbers.scale * (numbers.stored(value) - numbers.zero_point)
            step.quantized = step.quantized if math.isclose(nearest, value, rel_tol=1e-6) else None
        return step.padded(rest, mode, value)

    def _moved(self, kind: str, result: Shape, /, **settings: object) -> Step:
        key = (kind, *settings.values())
        step: Step = self.derived.setdefault(key, Step(kind, (self,), result, settings).as_its_inputs())
        return step

    def layer(self) -> layers.Layer:
        """The layer, without its weights. Settings that it refuses raise ValueError or TypeError."""
        inputs = [source.name or "unnamed" for source in self.inputs] or None
        layer: layers.Layer = getattr(layers, self.kind)(
            **self.settings, name=self.name or None, inputs=inputs
        )
        layer.trainable = not self.frozen
        layer._origins = self.origins if self.origins != Origins() else None
        if self.quantized:
            layer._quantize(self.quantized.described())
        return layer


def ancestry(ends: Iterable[Step]) -> list[Step]:
    """The steps that lead to `ends`, those included, in the order of their making."""
    found, waiting = set(), list(ends)
    while waiting:
        step = waiting.pop()
        if step not in found:
            found.add(step)
            waiting += step.inputs
    return sorted(found, key=lambda step: step.ordinal)


def count_readers(steps: Iterable[Step]) -> Counter[Step]:
    return Counter(source for step in steps for source in step.inputs)


def name_uniquely(steps: Iterable[Step], spares: Callable[[Step], Iterable[str]]) -> None:
    """In this order, each step keeps its name if that is free, or takes the first free of its `spares`."""
    taken = {""}
    for step in dict.fromkeys(steps):
        if step.name in taken:
            step.name = next(name for name in spares(step) if name not in taken)
        taken.add(step.name)


def tie(name: str, steps: list[Step]) -> None:
    """Records that these steps each hold the weight `name`, if they are several."""
    if len(steps) > 1:
        for step in steps:
            step.origins.tied += (name,)


def _tie_by_address(steps: Iterable[Step]) -> None:
    """Ties the weights that are the same bytes of a file, however their axes lie."""
    sharing: dict[tuple[int, int], list[tuple[Step, str]]] = defaultdict(list)
    for step in steps:
        for key, values in step.weights.items():
            if not is_uniform(values):
                sharing[values.ctypes.data, values.size].append((step, key))
    for (first, key), *others in sharing.values():
        if others and not is_filler(first.weights[key]):
            tie(f"{first.name}.{key}", [first, *(step for step, _ in others)])


def is_filler(values: NDArray[Any]) -> bool:
    """Whether it is a vector of one value. Converters store such zeros once for unrelated layers."""
    return values.ndim == 1 and all((piece == values[0]).all() for piece in in_pieces(values))


def to_layers(steps: Sequence[Step], label: str, *, knows_ties: bool = False) -> list[layers.Layer]:
    """The layers of named steps, from the file `label`. With `knows_ties`, their origins have all ties."""
    if not knows_ties:
        _tie_by_address(steps)
    made = []
    for step in steps:
        with blamed_on(f"{label}: {plain(step.name)!r}"):
            made.append(step.layer())
    return made


def give_weights(net: Any, steps: Iterable[Step], label: str) -> None:
    """Give the steps' weights to the network that was built from their layers."""
    arrays = {
        net[step.name]._parameters[key]: values for step in steps for key, values in step.weights.items()
    }
    with blamed_on(label):
        for parameter, values in arrays.items():
            if (len(values), values.size) != (parameter.shape[0], parameter.count):
                raise ValueError(f"{parameter.label}: expected shape {parameter.shape}, found {values.shape}")
    give_arrays(net, arrays)
