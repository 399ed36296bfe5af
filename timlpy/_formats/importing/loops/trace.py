"""What a loop's body computes, as vectors that are made of other vectors.

Each value of a vector has a number, and a tensor is an array of those. So an op that only moves values is run
as it would be on constants, and its result says exactly which values it holds.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.quantized_types import QuantizedType
from timlpy._numbers.formats import INT8, Format

_MOST_PARTS = 4  # that are joined before one product


class NotRecurrent(Unsupported):
    def __init__(self, found: str) -> None:
        super().__init__(f"{found}; expected the loop of an LSTM, a GRU or a SimpleRNN")


@dataclass(eq=False)
class Matrix:
    """A row for each output. An integer op's also has its integers, their scales, and its input's type."""

    values: Array
    integers: Array | None = None
    scales: Array | None = None
    source: QuantizedType | None = None
    element: Format = INT8


@dataclass(eq=False)
class Vector:
    """So many values for each sample. A product reads its operands one after another, as one vector."""

    op: str  # "variable", "constant", "product", "add", "subtract", "multiply", or a function's name
    width: int
    operands: tuple[Part, ...] = ()
    values: Array | None = None  # of a constant
    matrix: Matrix | None = None
    quantization: QuantizedType | None = None


class Part(NamedTuple):
    vector: Vector
    span: range

    @staticmethod
    def whole(vector: Vector) -> Part:
        return Part(vector, range(vector.width))


@dataclass
class Traced:
    """A tensor that depends on the model's input, as the numbers of its values."""

    numbers: Array


class Trace:
    """The vectors of a loop that runs on so many `samples` at once."""

    def __init__(self, allowance: Allowance, samples: int) -> None:
        self.samples, self._allowance = samples, allowance
        self.vectors: list[Vector] = []
        self._firsts = [0]  # the first number of each vector, and of the next

    def variable(self, shape: Shape, batch_axis: int) -> tuple[Vector, Traced]:
        vector = Vector("variable", math.prod(shape) // self.samples)
        if self.samples == 1:
            return vector, self._add(vector, shape)
        if len(shape) < 2 or shape[batch_axis] != self.samples:
            raise NotRecurrent(f"it carries a tensor of shape {shape}, which has no axis for the batch")
        rows = self._add(vector, (self.samples, *shape[:batch_axis], *shape[batch_axis + 1 :]))
        return vector, Traced(np.moveaxis(rows.numbers, 0, batch_axis))

    def product(self, x: Traced, matrix: Matrix, quantization: QuantizedType | None = None) -> Traced:
        """It has the shape (samples, outputs)."""
        outputs, inputs = matrix.values.shape
        if x.numbers.size != self.samples * inputs:
            raise NotRecurrent(f"its body multiplies a tensor of shape {x.numbers.shape} by a matrix")
        vector = Vector("product", outputs, self._parts(x.numbers), matrix=matrix, quantization=quantization)
        return self._add(vector, (self.samples, outputs))

    def elementwise(
        self, op: str, operands: Sequence[Traced | Array], quantization: QuantizedType | None = None
    ) -> Traced:
        arrays = [each.numbers if isinstance(each, Traced) else each for each in operands]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        self._allowance.spend(shape, 8)
        parts = tuple(
            self._lone_part(np.broadcast_to(array, shape))
            if isinstance(each, Traced)
            else self._constant(np.broadcast_to(array, shape))
            for each, array in zip(operands, arrays, strict=True)
        )
        return self._add(Vector(op, len(parts[0].span), parts, quantization=quantization), shape)

    def part_of(self, x: Traced) -> Part:
        return self._lone_part(x.numbers)

    def rows(self, numbers: Array, batch_axis: int = 0) -> Array:
        """A row for each sample."""
        self._allowance.spend(numbers.shape, 4)
        if self.samples > 1:
            numbers = np.moveaxis(numbers, batch_axis, 0)
        return numbers.reshape(self.samples, -1)

    def _add(self, vector: Vector, shape: Shape) -> Traced:
        if not vector.width:
            raise NotRecurrent("its body has an empty tensor")
        self._allowance.spend(shape, 4)
        first = self._firsts[-1]
        self.vectors.append(vector)
        self._firsts.append(first + self.samples * vector.width)
        return Traced(np.arange(first, self._firsts[-1], dtype=np.int32).reshape(shape))

    def _constant(self, values: Array) -> Part:
        rows = values.reshape(self.samples, -1)
        if values.dtype.kind != "f" or not np.isfinite(rows).all() or (rows != rows[0]).any():
            raise NotRecurrent("its body has a constant that is not finite, or not the same for every sample")
        return Part.whole(Vector("constant", rows.shape[1], values=rows[0].astype(np.float64)))

    def _lone_part(self, numbers: Array) -> Part:
        part, *others = self._parts(numbers)
        if others:
            raise NotRecurrent("its body rearranges the values of a gate or of the state")
        return part

    def _parts(self, numbers: Array) -> tuple[Part, ...]:
        """The runs of values that each sample holds, one after another. They must be that sample's own."""
        self._allowance.spend(numbers.shape, 8)
        rows = numbers.reshape(self.samples, -1)
        is_first = np.isin(rows[0, 1:], self._firsts) | (np.diff(rows[0]) != 1)
        if np.count_nonzero(is_first) >= _MOST_PARTS:
            raise NotRecurrent("its body rearranges the values of a gate or of the state")
        parts = []
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(is_first) + 1).tolist(), rows.shape[1]]):
            index = bisect.bisect_right(self._firsts, rows[0, start]) - 1
            vector, place = self.vectors[index], int(rows[0, start]) - self._firsts[index]
            own = rows[0, start:stop] + vector.width * np.arange(self.samples)[:, None]
            if place + stop - start > vector.width or not np.array_equal(rows[:, start:stop], own):
                raise NotRecurrent("its body mixes the samples of a batch")
            parts.append(Part(vector, range(place, place + stop - start)))
        return tuple(parts)
