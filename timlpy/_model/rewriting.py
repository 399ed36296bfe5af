"""The list of layers that a stream or a chain is made of: copies of a network's own, and new ones between."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from timlpy._layers.integers import Quantized, element_read_by, gains_of, gains_read_by
from timlpy.layers import Layer, Reshape, Slice, Transpose


class Streamed(NamedTuple):
    """A stream's layers, under the names of those whose weights they need, and each output's delay."""

    layers: list[Layer]
    delays: dict[str, int]
    axes: dict[str, int | None]  # whose steps each delay counts; None for calls


class NewLayers:
    """Detached layers in running order. A new one gets no name that is `taken`."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.layers: list[Layer] = []
        self._names = set(taken)

    def keep(self, layer: Layer, sources: Sequence[str], **changes: Any) -> str:
        """Adds a live layer without its weights, and with these settings changed."""
        twin = layer._detached_copy(**changes)
        twin.inputs = tuple(sources)
        self.layers.append(twin)
        return layer.name

    def add(self, name: str, layer: Layer, source: str, numbers: Quantized | None) -> str:
        """Adds a new layer that reads `source`. Its name gets a number if need be."""
        layer.name, layer.inputs = self.free_name(name), (source,)
        layer._quantize(numbers.described() if numbers else None)
        self.layers.append(layer)
        return layer.name

    def add_past(
        self, owner: str, past: Layer, source: str, numbers: Quantized | None, *, rank: int, axis: int
    ) -> str:
        """A `_Past` keeps rows, so another axis is turned there and back."""
        if is_rows(axis, rank):
            return self.add(f"{owner}.past", past, source, numbers)
        turns: list[Layer]
        if rank == 1:
            turns = [Reshape((-1, 1)), Reshape(-1)]
        else:
            order = replaced(replaced(tuple(range(rank + 1)), rank - 1, axis + 1), axis + 1, rank - 1)
            turns = [Transpose(order), Transpose(order)]
        for role, each in ("turned", turns[0]), ("past", past), ("back", turns[1]):
            source = self.add(f"{owner}.{role}", each, source, numbers)
        return source

    def free_name(self, wanted: str) -> str:
        names = (f"{wanted}{number or ''}" for number in itertools.count())
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        return name


def moving_input(layer: Layer, place: int = 0) -> Quantized | None:
    """The numbers of a layer that only moves values, in the quantization in which `layer` takes them."""
    if not layer._quantized or not (numbers := layer._quantized.inputs[place]):
        return None
    moving = Quantized(numbers, (numbers,), element=element_read_by(layer))
    return _with_gains(moving, gains_read_by(layer, place))


def moving_output(layer: Layer) -> Quantized | None:
    """The same in the quantization in which `layer` gives them."""
    if not (numbers := layer._quantized):
        return None
    return _with_gains(Quantized(numbers.output, (numbers.output,), element=numbers.element), gains_of(layer))


def _with_gains(moving: Quantized, gains: bytes) -> Quantized:
    return moving._replace(gains=gains, input_gains=(gains,)) if gains else moving


def is_rows(axis: int | None, rank: int) -> bool:
    """Whether a sample's axis is an image's rows or a sequence's steps."""
    return rank > 1 and axis == rank - 2


def is_channels(axis: int | None, rank: int) -> bool:
    return axis == (0 if rank == 3 else rank - 1)


def turned(transpose: Layer, axis: int) -> int:
    """Where a Transpose puts a sample's axis."""
    return int(transpose._settings.axes.index(axis + 1)) - 1


def all_but_last(steps: int, axis: int) -> Slice:
    return Slice(None, -steps, axis=axis + 1)


def replaced(sizes: tuple[Any, ...], axis: int, size: Any) -> tuple[Any, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
