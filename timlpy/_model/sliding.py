"""Rewrites a network as one that takes a few steps at a time, and answers for the latest window of them.

From call to call, most steps of the first maps only move along. Those layers slide: they make just their new
steps, and a `_Past` keeps the earlier ones that are read. The other layers run whole, as in the network.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from timlpy._layers.integers import Quantized
from timlpy._model.preprocessing import add_preprocessing
from timlpy._model.rewriting import (
    NewLayers,
    Streamed,
    is_channels,
    is_rows,
    moving_input,
    moving_output,
    replaced,
)
from timlpy._model.time_axis import timed_maps
from timlpy._numbers.formats import FLOAT32
from timlpy.layers import Conv, Input, Layer, Pad, Pooling, Reshape, Slice, _Past

_MOST_EXTRA_WORK = 0.25  # for a smaller window, as a share of the convolutions that must be repeated anyway

_WORK_OF_A_BUTTERFLY = 6


class _Steps(NamedTuple):
    """Of a sliding layer's whole map, those `made` in each call, and those `read` by each reader."""

    made: range
    read: dict[Layer, range]

    @property
    def kept(self) -> int:
        return max(
            self.made.start - min((each.start for each in self.read.values()), default=self.made.start), 0
        )


def sliding(layers: Sequence[Layer], steps: int) -> Streamed:
    for layer in layers:
        if not layer.inputs and not any(layer.name in each.inputs for each in layers):
            raise ValueError(f"{layer.name}: can't slide, as no layer reads it")
        if layer._state is not None:
            raise ValueError(
                f"{layer.name}: can't slide, as it is stateful, so it remembers more than the window; "
                "make it with stateful=False, or stream without window=True"
            )
    window = _Window(layers, steps)
    return Streamed(window.layers(), window.delays, dict.fromkeys(window.delays))


class _Window:
    def __init__(self, layers: Sequence[Layer], steps: int) -> None:
        self._layers, self._steps, self._timed = layers, steps, timed_maps(layers)
        self._readers: dict[str, list[Layer]] = {layer.name: [] for layer in layers}
        for layer in layers:
            for name in dict.fromkeys(layer.inputs):
                self._readers[name].append(layer)
        self._inputs = [layer for layer in layers if isinstance(layer, Input) and layer.name in self._timed]
        self._shifts = self._find_shifts()

    @property
    def delays(self) -> dict[str, int]:
        calls = max((layer._raw_shape[self._axis(layer)] - 1) // self._steps for layer in self._inputs)
        return {name: calls for name, readers in self._readers.items() if not readers}

    # Which layers slide

    def _find_shifts(self) -> dict[str, int]:
        """How many steps each map moves along in a call, where that is a whole number."""
        shifts = {layer.name: self._steps for layer in self._inputs if self._is_uniform(layer)}
        for layer in self._layers:
            timed = self._timed.get(layer.name)
            given = {shifts.get(name) for name in layer.inputs}
            if timed and timed.slides and len(given) == 1 and (before := given.pop()):
                shift = Fraction(before) / timed.stride
                if shift.denominator == 1:
                    shifts[layer.name] = int(shift)
        return shifts

    def _is_uniform(self, layer: Input) -> bool:
        """Whether it prepares every step alike."""
        settings, is_by_step = layer._settings, is_channels(self._axis(layer), len(layer._shape))
        rank = max(np.ndim(settings.mean), np.ndim(settings.scale))
        is_whole = layer._raw_shape == layer._shape and not any(layer.input_params.padding)
        return is_whole and rank <= (0 if is_by_step else 1)

    def _chosen(self) -> dict[Layer, _Steps]:
        """All that can slide; or fewer, if that keeps less of the past and repeats little more work."""
        best = plan = self._settled([layer for layer in self._layers if layer.name in self._shifts])
        repeated = sum(
            _work(layer)
            for layer in self._layers
            if isinstance(layer, Conv) and layer not in plan and layer.row * layer.col > 1
        )
        most_work = self._call_work(plan) + _MOST_EXTRA_WORK * repeated
        while later := [layer for layer in plan if not isinstance(layer, Input)]:
            plan = self._settled([layer for layer in plan if layer is not later[-1]])
            if self._call_work(plan) > most_work:
                break
            best = min(best, plan, key=self._kept_bytes)
        return best

    def _settled(self, wanted: Sequence[Layer]) -> dict[Layer, _Steps]:
        """Those of the `wanted` layers that can slide. One that can't reads more of the layers before it."""
        while True:
            plan, unfit = self._plan(wanted)
            if not unfit:
                return plan
            for layer in wanted:
                if unfit.intersection(layer.inputs):
                    unfit.add(layer.name)
            wanted = [layer for layer in wanted if layer.name not in unfit]

    def _plan(self, wanted: Sequence[Layer]) -> tuple[dict[Layer, _Steps], set[str]]:
        """The steps of these layers, from the last one back, and the names of those that read padding."""
        plan: dict[Layer, _Steps] = {}
        reads: dict[Layer, range] = {}  # of a sliding layer's inputs, in each call
        needs: dict[Layer, range] = {}  # the same, for all of its steps that matter
        unfit = set()
        for layer in reversed(wanted):
            whole, shift, readers = (
                range(self._length(layer)),
                self._shifts[layer.name],
                self._readers[layer.name],
            )
            parts = [needs.get(reader, whole) for reader in readers] or [whole]
            needed = range(min(part.start for part in parts), max(part.stop for part in parts))
            made = range(whole.stop - shift, whole.stop) if isinstance(layer, Input) else needed[-shift:]
            plan[layer] = _Steps(made, {reader: reads.get(reader, whole) for reader in readers})
            if isinstance(layer, Input):
                continue
            need, read = (self._source_steps(layer, steps) for steps in (needed, made))
            if need and read and (readers or made == whole):  # an output keeps its name, so it is made whole
                needs[layer], reads[layer] = need, read
            else:
                unfit.add(layer.name)
        return dict(reversed(plan.items())), unfit

    def _source_steps(self, layer: Layer, steps: range) -> range | None:
        """Those of its inputs that these come from, unless that takes padding or a part of a step."""
        start, stop = self._timed[layer.name].reads(steps)
        length = layer._input_shape[self._timed[layer.inputs[0]].axis]
        is_inside = start >= 0 and stop <= length and start % 1 == stop % 1 == 0
        return range(int(start), int(stop)) if is_inside else None

    def _call_work(self, plan: dict[Layer, _Steps]) -> int:
        return sum(
            _work(layer) * len(plan[layer].made) // self._length(layer) if layer in plan else _work(layer)
            for layer in self._layers
        )

    def _kept_bytes(self, plan: dict[Layer, _Steps]) -> int:
        total = 0
        for layer, steps in plan.items():
            rank, bits = len(layer._shape), _bits(self._kept_as(layer))
            copies = 1 if rank == 1 or is_rows(self._axis(layer), rank) else 2  # as it is turned back
            total += copies * steps.kept * math.prod(layer._shape) // self._length(layer) * bits // 8
        return total

    def _kept_as(self, layer: Layer) -> Quantized | None:
        """Its readers' format, if they agree and that is no wider than its own."""
        own = moving_output(layer)
        read = [moving_input(each, each.inputs.index(layer.name)) for each in self._readers[layer.name]]
        is_agreed = bool(read) and all(each == read[0] for each in read)
        return read[0] if is_agreed and _bits(read[0]) <= _bits(own) else own

    def _axis(self, layer: Layer) -> int:
        return self._timed[layer.name].axis

    def _length(self, layer: Layer) -> int:
        return layer._shape[self._axis(layer)]

    # The stream's layers

    def layers(self) -> list[Layer]:
        plan, new = self._chosen(), NewLayers(self._readers)
        parts: dict[tuple[str, Layer], str] = {}  # what a reader gets in place of one of its inputs
        for layer in self._layers:
            sources = [parts.get((name, layer), name) for name in layer.inputs]
            readers = self._readers[layer.name]
            if layer in plan:
                new.keep(layer, sources, **self._changes(layer, len(plan[layer].made)))
                given = self._add_parts(new, layer, plan[layer], self._kept_as(layer))
            elif isinstance(layer, Input) and layer in self._inputs:
                given = dict.fromkeys(readers, self._add_raw_window(new, layer))
            else:
                given = dict.fromkeys(readers, new.keep(layer, sources))
            parts |= {(layer.name, reader): name for reader, name in given.items()}
        return new.layers

    def _changes(self, layer: Layer, count: int) -> dict[str, Any]:
        """The settings with which a layer makes `count` steps, from just those that they read."""
        axis = self._axis(layer)
        if isinstance(layer, Input):
            return {"shape": replaced(layer._shape, axis, count), "crop": None, "mirror": False}
        if isinstance(layer, Reshape):
            return {"shape": replaced(layer._shape, axis, count)}
        if isinstance(layer, Slice) and layer.slice_params.axis == axis + 1:
            return {"start": None, "stop": None}
        if isinstance(layer, (Conv, Pooling)):
            side = int(axis == 2)
            return {"padding": replaced(replaced(layer._window[3], side, 0), side + 2, 0)}
        if isinstance(layer, Pad) and any(layer._sides[axis]):
            if len(layer._shape) < 3 or layer._settings.axis is not None:
                return {"padding": 0}
            (top, bottom), (left, right) = replaced(layer._sides, axis, (0, 0))[1:]
            return {"padding": (top, left, bottom, right)}
        return {}

    def _add_parts(
        self, new: NewLayers, layer: Layer, steps: _Steps, numbers: Quantized | None
    ) -> dict[Layer, str]:
        """Adds the past of a layer's new steps, and gives the name of each reader's part of the two."""
        axis, held, name = (
            self._axis(layer),
            range(steps.made.start - steps.kept, steps.made.stop),
            layer.name,
        )
        if steps.kept:
            name = new.add_past(
                layer.name, _Past(steps.kept), name, numbers, rank=len(layer._shape), axis=axis
            )
        names = {held: name}
        for part in steps.read.values():
            if part not in names:
                cut = Slice(part.start - held.start, part.stop - held.start, axis=axis + 1)
                names[part] = new.add(f"{layer.name}.part", cut, name, numbers)
        return {reader: names[part] for reader, part in steps.read.items()}

    def _add_raw_window(self, new: NewLayers, layer: Input) -> str:
        """For an Input that treats each place in its own way: a window of the raw steps, and then that."""
        axis, raw = self._axis(layer), moving_input(layer)
        plain = {"crop": None, "mirror": False, "mean": None, "scale": 1, "padding": 0}
        new.keep(layer, (), shape=replaced(layer._raw_shape, axis, self._steps), **plain)
        new.layers[-1]._quantize(raw.described() if raw else None)
        length = layer._raw_shape[axis]
        steps = _Steps(range(length - self._steps, length), {layer: range(length)})
        return add_preprocessing(new, layer, layer.name, self._add_parts(new, layer, steps, raw)[layer])


def _bits(numbers: Quantized | None) -> int:
    return (numbers.element if numbers else FLOAT32).bits


def _work(layer: Layer) -> int:
    """The multiply-adds of its whole map, or for a front end as many as take about as long."""
    if layer._traits.is_front_end:
        signals = layer._input_shape[1] if len(layer._input_shape) > 1 else 1
        frame: int = layer._fields["frame"]
        return _WORK_OF_A_BUTTERFLY * frame * frame.bit_length() // 2 * signals * layer.row
    if not layer._traits.mixes_channels:
        return 0
    matrices = (each for each in layer._parameters.values() if len(each.shape) > 1)
    return sum(each.count for each in matrices) * layer.row * layer.col
