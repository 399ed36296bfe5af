"""Writes several networks' layers as those of one, in which each output is the next one's raw input."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from timlpy._layers.integers import SCALE, Quantized
from timlpy._model.exact_integers import in_integers
from timlpy._model.options import Options
from timlpy._model.preprocessing import add_preprocessing, add_scale
from timlpy._model.rewriting import NewLayers, all_but_last, moving_input, moving_output
from timlpy._numbers.formats import INT16, Quantization
from timlpy._numbers.joins import joining_factor
from timlpy._support.checks import format_shape, listed_names
from timlpy._support.sizes import ceil_div
from timlpy.layers import Input, Layer, Reshape, Slice, _Past


class Link(NamedTuple):
    """One network: its live layers, and for a stream its outputs' delays and the axes that those count."""

    layers: Sequence[Layer]
    delays: Mapping[str, int]
    axes: Mapping[str, int | None]  # None where a delay counts calls

    @property
    def inputs(self) -> list[Input]:
        return [layer for layer in self.layers if isinstance(layer, Input)]

    @property
    def outputs(self) -> list[Layer]:
        read = {name for layer in self.layers for name in layer.inputs}
        return [layer for layer in self.layers if layer.name not in read]


class Chain:
    """Detached `layers` that hold copies of the weights.

    Attributes:
        outputs: The name that each of the last network's outputs has here.
        delays: The calls before the first real one of each, by that name.
    """

    def __init__(self, links: Sequence[Link]) -> None:
        if any(layer._quantized for link in links for layer in link.layers):
            links = [link._replace(layers=in_integers(link.layers)) for link in links]
        self._are_integer = [all(layer._quantized for layer in link.layers) for link in links]
        self._new = NewLayers(layer.name for link in links for layer in link.layers)
        self._used: set[str] = set()
        self._shares_names = sum(any(layer._origins for layer in link.layers) for link in links) > 1
        self.layers = self._new.layers
        self.outputs: dict[str, str] = {}
        self.delays: dict[str, int] = {}
        for number, link in enumerate(links, 1):
            names, calls = {}, 0
            if number > 1:
                output, first = _ends(links[number - 2], link, number)
                ((source, calls),) = self.delays.items()
                names[first.name] = self._join(output, source, first, self._name_of(first, number))
            for layer in link.layers:
                if layer.name not in names:
                    sources = [names[name] for name in layer.inputs]
                    names[layer.name] = self._add(layer, self._name_of(layer, number), sources, calls)
            self.outputs, self.delays = {}, {}
            for layer in link.outputs:
                name, own_calls = self._aligned(link, layer, names[layer.name])
                self.outputs[layer.name], self.delays[name] = name, calls + own_calls
            self._is_realigned = any(names[own] != name for own, name in self.outputs.items())

    def options(self, given: Sequence[Options]) -> Options:
        """The last network's, as far as they suit all. A budget was for one network, so there is none."""
        last = given[-1]
        pairs = zip(given, self._are_integer, strict=True)
        dtypes = {"int8" if is_integer else each.dtype for each, is_integer in pairs}
        if self._is_realigned:  # these are not the layers that the losses were chosen for
            last = last._replace(loss=None, class_weight=None, label_smoothing=0, ignore_label=None)
        by_output: dict[str, Any] = {
            key: {self.outputs[name]: each for name, each in value.items()}
            for key, value in last._asdict().items()
            if isinstance(value, dict)
        }
        return last._replace(
            max_batch_size=min(each.max_batch_size for each in given),
            memory_budget=None,
            dtype=dtypes.pop() if len(dtypes) == 1 else "float32",
            device=last.device if all(each.device == last.device for each in given) else "cpu",
            winograd=all(each.winograd for each in given),
            **by_output,
        )

    def _name_of(self, layer: Layer, number: int) -> str:
        """Its own, unless an earlier network has that."""
        name = self._new.free_name(f"{layer.name}_{number}") if layer.name in self._used else layer.name
        self._used.add(name)
        return name

    def _add(self, layer: Layer, name: str, sources: list[str], calls: int) -> str:
        """Adds a copy of a layer, whose state stays as it starts during the first `calls`."""
        twin = copy.copy(layer)
        if calls and layer._state is not None:
            if isinstance(layer, _Past):
                twin = layer._detached_copy(warm_up=layer._settings.warm_up + calls * layer._input_shape[-2])
            elif not layer._traits.is_recurrent:
                twin = layer._detached_copy(warm_up=layer._settings.warm_up + calls * layer.row)
            elif not self._is_held(sources[0]):
                held = _Past(0, warm_up=calls * layer._input_shape[0])
                sources[0] = self._new.add(f"{name}.past", held, sources[0], moving_input(layer))
        if self._shares_names and twin._origins:  # two files may call their weights alike
            twin._origins = dataclasses.replace(twin._origins, named={}, constants={})
        twin.name, twin.inputs = name, tuple(sources)
        self.layers.append(twin)
        return name

    def _is_held(self, name: str) -> bool:
        """Whether this layer holds a recurrent one that reads it."""
        return any(
            each.name == name and isinstance(each, _Past) and not each._settings.steps for each in self.layers
        )

    def _aligned(self, link: Link, layer: Layer, name: str) -> tuple[str, int]:
        """An output that is delayed until its first real step starts a call, and the calls before that."""
        delay, rank = link.delays.get(layer.name, 0), len(layer._shape)
        axis = link.axes.get(layer.name, rank - 2 if rank > 1 else None)
        if axis is None:
            return name, delay
        if late := -delay % layer._shape[axis]:
            numbers = moving_output(layer)
            past = self._new.add_past(name, _Past(late), name, numbers, rank=rank, axis=axis)
            name = self._new.add(f"{name}.aligned", all_but_last(late, axis), past, numbers)
        return name, ceil_div(delay, layer._shape[axis])

    def _join(self, output: Layer, source: str, first: Input, name: str) -> str:
        """Adds what stands for the Input `first`, which takes the values of `output` from `source`."""
        given, raw = moving_output(output), moving_input(first)
        if given and given.gains:
            given = given._replace(gains=b"", input_gains=())
            source = self._new.add(f"{name}.plain", Slice(None, None), source, given)
        if given and raw:
            source = self._rounded_once(name, source, output._shape, given, raw)
        if output._shape != first._raw_shape:
            source = self._new.add(f"{name}.raw", Reshape(first._raw_shape), source, raw)
        elif given != raw:
            source = self._new.add(f"{name}.raw", Slice(None, None), source, raw)
        return add_preprocessing(self._new, first, name, source)

    def _rounded_once(
        self, name: str, source: str, shape: tuple[int, ...], given: Quantized, raw: Quantized
    ) -> str:
        """Adds a Scale into the raw sample's steps, where the plain conversion would round otherwise."""
        factor = joining_factor(given.output, given.element, raw.output, raw.element)
        if factor is None:
            return source
        numbers = Quantized(raw.output, (given.output,))
        if INT16 in (given.element, raw.element):  # the conversions before and after it then keep the scale
            before, after = (Quantization(each.output.scale, 0) for each in (given, raw))
            numbers = Quantized(after, (before,), element=INT16)
        channels = shape[0 if len(shape) == 3 else -1]
        weights = {"weight": factor.weight, "weight" + SCALE: factor.scale, "bias": 0}
        stored = {key: np.full(channels, value) for key, value in weights.items()}
        return add_scale(self._new, f"{name}.join", source, shape, stored, numbers)


def _ends(earlier: Link, later: Link, number: int) -> tuple[Layer, Input]:
    """The two layers that meet. `number` is the later network's, from 1."""
    for role, owner, ends in ("outputs", number - 1, earlier.outputs), ("inputs", number, later.inputs):
        if len(ends) > 1:
            raise ValueError(
                f"chain: network {owner} has the {role} {listed_names([each.name for each in ends])}, "
                "but one output must meet one input"
            )
    (output,), (first,) = earlier.outputs, later.inputs
    if math.prod(output._shape) != math.prod(first._raw_shape):
        raise ValueError(
            f"chain: {output.name} of network {number - 1} gives {format_shape(output._shape)} values, but "
            f"{first.name} of network {number} takes {format_shape(first._raw_shape)}; they must be as many"
        )
    return output, first
