"""A layer as its writer sees it, and the table of writers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from timlpy._formats.exporting import Writers
from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    output_type,
    type_in,
)
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._layers.integers import SCALE, real_values
from timlpy._layers.known import read_rows
from timlpy._numbers.formats import INT4, INT16, INT32, INT64, Format


def channels_last(rank: int) -> Shape:
    return (1, 2, 0) if rank == 3 else tuple(range(rank))


class Map(NamedTuple):
    """A layer's output. The tensor, of any shape, holds the axes of a sample's `shape` in this `order`."""

    tensor: Tensor
    shape: Shape
    order: Shape

    def stored(self, tfl: Builder, order: Shape) -> Tensor:
        """A tensor of any shape that holds the axes in another order."""
        if [axis for axis in order if self.shape[axis] > 1] == [
            axis for axis in self.order if self.shape[axis] > 1
        ]:
            return self.tensor
        x = tfl.reshape(self.tensor, (1, *(self.shape[axis] for axis in self.order)))
        return tfl.transpose(x, [0, *(self.order.index(axis) + 1 for axis in order)])

    def laid(self, tfl: Builder, order: Shape) -> Tensor:
        """The tensor that has a batch of one, and then these axes."""
        return tfl.reshape(self.stored(tfl, order), (1, *(self.shape[axis] for axis in order)))


@dataclass
class LayerContext:
    """Its `maps` are the layer's inputs, in the quantization that it takes."""

    tfl: Builder
    layer: Any
    sources: list[Any]  # the layers that it reads
    readers: list[Any]
    maps: list[Map]
    is_dequantized: bool = False  # an integer layer shows as the float one that it stands for

    def dequantized(self) -> LayerContext:
        """For a layer that has no integer operator. The graph quantizes what its writer gives."""
        if not self.numbers:
            return self
        self.tfl.inexact.append(self.tfl.scope)
        maps = [x._replace(tensor=self.tfl.converted(x.tensor, None)) for x in self.maps]
        return replace(self, maps=maps, is_dequantized=True)

    @property
    def settings(self) -> Any:
        return self.layer._settings

    @property
    def shape(self) -> Shape:
        return self.maps[0].shape

    @property
    def numbers(self) -> QuantizedType | None:
        """Those of the output."""
        return None if self.is_dequantized else output_type(self.layer._quantized)

    def inner(self, name: str) -> QuantizedType | None:
        """Those of a map inside the layer, if it has that."""
        numbers = self.layer._quantized
        return type_in(numbers, numbers.inner[name]) if numbers and name in numbers.inner else None

    def input(self, index: int = 0) -> Tensor:
        """With its channels last."""
        return self.maps[index].laid(self.tfl, channels_last(len(self.maps[index].shape)))

    def image(self) -> Tensor:
        """The same with four axes. A sequence is one column."""
        x = self.input()
        return self.tfl.reshape(x, (1, *(*x.shape[1:-1], 1, 1)[:2], x.shape[-1]))

    def axis(self, axis: int) -> int:
        """Where one of the layer's axes is in `input()`."""
        return channels_last(len(self.shape)).index(axis % (len(self.shape) + 1) - 1) + 1

    def read(self, key: str, start: int = 0, stop: int | None = None) -> Array:
        """These rows of a parameter, or all. One that waits on disk gets no memory in the network for it."""
        if self.is_dequantized:
            return real_values(self.layer, key)[start:stop]
        parameter = self.layer._parameters[key]
        values = np.concatenate([piece.ravel() for piece in read_rows(parameter, start, stop)])
        return values.reshape(-1, *parameter.shape[1:])

    def rows(self, key: str) -> Iterator[tuple[slice, Array]]:
        """A parameter, a few whole rows at a time."""
        for start, stop in self.layer._parameters[key].packing.pieces():
            yield slice(start, stop), self.read(key, start, stop)

    def weights(
        self,
        key: str,
        shape: Sequence[int],
        pieces: Iterable[Array],
        rows: slice = slice(None),
        axis: int = 0,
    ) -> Tensor:
        """A tensor in a parameter's own type, of some of its `rows`, which lie along `axis`."""
        dtype = self.layer._parameters[key]._dtype
        tensor = Tensor(f"{self.layer.name}.{key}", tuple(shape), dtype, pieces=pieces, axis=axis)
        if tensor.dtype == np.float16:
            self.tfl.micro_lacks("float16 weights")
            return self.tfl.op("DEQUANTIZE", tensor)
        tensor.has_4_bits = self.layer._parameters[key].element == INT4
        if key + SCALE in self.layer._parameters:
            scales = self.read(key + SCALE)[rows]
            tensor.scales = scales[:1] if (scales == scales[0]).all() else scales
        return tensor

    def matrix(self, key: str, start: int, stop: int) -> Tensor:
        """Some rows of a parameter, as they are."""
        if self.is_dequantized:
            return self.tfl.constant(key, self.read(key, start, stop))
        parameter = self.layer._parameters[key]
        return self.weights(
            key, (stop - start, *parameter.shape[1:]), read_rows(parameter, start, stop), slice(start, stop)
        )

    def bias(
        self,
        key: str,
        pieces: Iterable[Array],
        count: int,
        source: QuantizedType | None,
        weights: Tensor,
        element: Format | None = None,
    ) -> Tensor:
        """One that joins the sums of these weights with a map. By default it has the layer's format."""
        tensor = Tensor(f"{self.layer.name}.{key}", (count,), np.dtype(np.float32), pieces=pieces)
        if source:
            tensor.dtype = (element or self.layer._quantized.bias_element).dtype
            tensor.scales = np.float32(source.scale) * np.asarray(weights.scales, np.float32)
        return tensor

    def widest_bias(self) -> Format:
        """For an operator of TFLite Micro's that takes the bias of 16-bit maps for int64, whatever it is."""
        if not (self.numbers and self.numbers.element == INT16):
            return INT32
        if self.layer._quantized.bias_element != INT64:
            self.tfl.inexact.append(self.tfl.scope)
        return INT64


# Adds a layer's operators, or raises Unsupported. A tensor that it gives has its channels last, in any shape,
# and may be a float one for an integer layer.
Writer = Callable[[Builder, LayerContext], Tensor | Map]

WRITERS = Writers[Writer]()
writes = WRITERS.register
