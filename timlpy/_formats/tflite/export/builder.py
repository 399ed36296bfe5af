"""A TFLite graph under construction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tflite
from numpy.typing import ArrayLike

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
)
from timlpy._formats.tflite.file import schema
from timlpy._layers.integers import BIASES, MAPS
from timlpy._numbers.formats import INT4, INT16
from timlpy._support.checks import FLOAT32_MAX

RESOURCE = np.dtype(object)  # the type of a variable's handle
_FUSING = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")
_BROADCASTING = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM")
_ELEMENTS = MAPS | BIASES
_NOT_IN_16_BITS = ("GATHER", "MIRROR_PAD")  # in TFLite Micro
_MOST_JOINED = 10  # by one CONCATENATION of TFLite Micro's


@dataclass(eq=False)
class Tensor:
    """A constant's `pieces`, in C order, are read only when the file is written."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    scales: ArrayLike = ()  # one, or one for each index of `axis`
    zero_point: int = 0
    axis: int = 0
    pieces: Iterable[Array] | None = None
    is_variable: bool = False
    producer: Operator | None = None
    has_4_bits: bool = False  # its int8 values fit
    is_packed: bool = False  # and the file has two in a byte

    @staticmethod
    def map(name: str, shape: Sequence[int], numbers: QuantizedType | None) -> Tensor:
        if numbers is None:
            return Tensor(name, tuple(shape), np.dtype(np.float32))
        return Tensor(name, tuple(shape), numbers.element.dtype, [numbers.scale], numbers.zero_point)

    @property
    def quantization(self) -> QuantizedType | None:
        if not np.size(self.scales):
            return None
        return QuantizedType(float(np.ravel(self.scales)[0]), self.zero_point, _ELEMENTS[self.dtype.name])

    @property
    def is_16_bit(self) -> bool:
        return self.dtype == INT16.dtype

    @property
    def type(self) -> str:
        """The schema's name for it."""
        if self.is_packed:
            return "INT4"
        return "RESOURCE" if self.dtype == RESOURCE else self.dtype.name.upper()

    @property
    def nbytes(self) -> int:
        count = math.prod(self.shape)
        return INT4.nbytes(count) if self.is_packed else count * self.dtype.itemsize

    def unshaped(self) -> Tensor:
        source = self.producer.inputs[0] if self.producer and self.producer.kind == "RESHAPE" else None
        return source or self


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Tensor | None]
    output: Tensor | None
    options: dict[str, Any]  # by the schema's names
    intermediates: list[Tensor] = field(default_factory=list)
    folded: list[tuple[Array, Array]] | None = None  # factors and shifts that its weights will take in


def tensors_of(operators: Iterable[Operator], first: Iterable[Tensor] = ()) -> list[Tensor]:
    used = (
        tensor for each in operators for tensor in (*each.inputs, *each.intermediates, each.output) if tensor
    )
    return list(dict.fromkeys([*first, *used]))


class Builder:
    """Adds operators and constants, and names their tensors after `scope`, the layer being written."""

    def __init__(self) -> None:
        self.scope = ""
        self.operators: list[Operator] = []
        self.start_up: list[Operator] = []  # these run once, and give variables their first values
        self.shared: set[Tensor] = set()  # more than one layer reads these, so they must stay as they are
        self.beyond_micro: dict[str, list[str]] = {}  # what TFLite Micro lacks, and the layers that need it
        self.beyond_litert: dict[str, list[str]] = {}
        self.inexact: list[str] = []  # integer layers that the file rounds in another way
        self.stateful: list[str] = []  # the LSTMs that keep their state
        self.last_cells: dict[str, Tensor] = {}  # of the LSTMs that are spelled out
        self._made: dict[object, Tensor] = {}

    def micro_lacks(self, feature: str) -> None:
        self.beyond_micro.setdefault(feature, []).append(self.scope)

    def litert_lacks(self, feature: str) -> None:
        self.beyond_litert.setdefault(feature, []).append(self.scope)

    def op(
        self,
        kind: str,
        x: Tensor,
        *others: Tensor | float | None,
        shape: Sequence[int] | None = None,
        numbers: QuantizedType | None = None,
        **options: Any,
    ) -> Tensor:
        """An operator's output, which by default has the shape and the quantization of `x`."""
        if x.is_16_bit and kind in _NOT_IN_16_BITS:  # floats hold the values exactly
            moved = self.op(kind, self.converted(x, None), *others, shape=shape, **options)
            return self.converted(moved, x.quantization)
        if x.is_16_bit and kind == "ADD":
            options["PotScaleInt16"] = False  # or else scales that are powers of two get another kernel
        inputs = [x, *(self.like(x, each) if isinstance(each, (int, float)) else each for each in others)]
        if shape is None:
            shapes = [each.shape for each in inputs if each]
            shape = np.broadcast_shapes(*shapes) if kind in _BROADCASTING else x.shape
        numbers = None if kind == "DEQUANTIZE" else numbers or x.quantization
        y = Tensor.map(f"{self.scope}/{kind}", shape, numbers)
        y.producer = Operator(kind, inputs, y, options)
        self.operators.append(y.producer)
        return y

    def constant(self, key: str, values: ArrayLike, numbers: QuantizedType | None = None) -> Tensor:
        """Floats, or with `numbers` the integers themselves."""
        tensor = Tensor.map(f"{self.scope}.{key}", np.shape(values), numbers)
        tensor.pieces = [np.asarray(values, tensor.dtype)]
        return tensor

    def like(self, x: Tensor, value: float) -> Tensor:
        """One real value, stored as those of `x` are."""
        numbers = x.quantization
        return self.constant(
            "value", [numbers.stored(value) if numbers else max(value, -FLOAT32_MAX)], numbers
        )

    def integers(self, key: str, values: ArrayLike) -> Tensor:
        array = np.asarray(values, np.int32)
        tensor = Tensor(f"{self.scope}.{key}", array.shape, array.dtype, pieces=[array])
        return self._made.setdefault((self.scope, array.shape, array.tobytes()), tensor)

    def converted(self, x: Tensor, numbers: QuantizedType | None) -> Tensor:
        """The nearest values in this quantization, or floats."""
        if x.quantization != numbers and (x, numbers) not in self._made:
            self._made[x, numbers] = self.op("QUANTIZE" if numbers else "DEQUANTIZE", x, numbers=numbers)
        return x if x.quantization == numbers else self._made[x, numbers]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        source, key = x.unshaped(), (x.unshaped(), "RESHAPE", *shape)
        if source.shape != tuple(shape) and key not in self._made:
            self._made[key] = self.op("RESHAPE", source, self.integers("shape", shape), shape=shape)
        return source if source.shape == tuple(shape) else self._made[key]

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        key = (x, "TRANSPOSE", *order)
        if key not in self._made:
            shape = [x.shape[axis] for axis in order]
            self._made[key] = self.op("TRANSPOSE", x, self.integers("axes", order), shape=shape)
        return self._made[key]

    def select(self, x: Tensor, kept: Mapping[int, range]) -> Tensor:
        """These indices of some axes."""
        spans = [kept.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        spans = [span if len(span) > 1 else range(span[0], span[0] + 1) for span in spans]
        if spans == list(map(range, x.shape)):
            return x
        bounds = {
            "begin": [span.start for span in spans],
            "end": [max(span[-1] + (1 if span.step > 0 else -1), 0) for span in spans],
            "strides": [span.step for span in spans],
        }
        to_the_start = sum(1 << axis for axis, span in enumerate(spans) if span.step < 0 == span[-1])
        inputs = (self.integers(key, values) for key, values in bounds.items())
        return self.op("STRIDED_SLICE", x, *inputs, shape=list(map(len, spans)), EndMask=to_the_start)

    def gather(self, x: Tensor, axis: int, indices: Array) -> Tensor:
        if np.array_equal(indices, np.arange(x.shape[axis])):
            return x
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        return self.op("GATHER", x, self.integers("indices", indices), shape=shape, Axis=axis)

    def pad(
        self, x: Tensor, sides: Mapping[int, tuple[int, int]], value: float = 0, *, reflect: bool = False
    ) -> Tensor:
        pairs = [sides.get(axis, (0, 0)) for axis in range(len(x.shape))]
        if not any(map(any, pairs)):
            return x
        shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
        amounts = self.integers("padding", pairs)
        if reflect:
            return self.op("MIRROR_PAD", x, amounts, shape=shape, Mode=tflite.MirrorPadMode.REFLECT)
        if value:
            return self.op("PADV2", x, amounts, value, shape=shape)
        return self.op("PAD", x, amounts, shape=shape)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        while len(parts) > _MOST_JOINED:
            parts = [
                self.concat(parts[at : at + _MOST_JOINED], axis) for at in range(0, len(parts), _MOST_JOINED)
            ]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", *parts, shape=shape, Axis=axis)

    def open_operator(self, x: Tensor) -> Operator | None:
        """The operator that gives `x`, if it may still take in what follows."""
        operator = x.producer
        is_open = operator and operator.kind in _FUSING and "FusedActivationFunction" not in operator.options
        return operator if is_open and x not in self.shared else None

    def fuses(self, x: Tensor, limits: tuple[float, float]) -> bool:
        """Let the operator that gives `x` clamp it, if it can."""
        names = [name for name, clamp in schema.FUSED_CLAMPS.items() if clamp == limits]
        if not (names and (operator := self.open_operator(x))):
            return False
        if x.quantization and limits[1] < math.inf and limits[1] / x.quantization.scale >= 2**30:
            return False  # runtimes refuse a limit whose integer passes 32 bits
        operator.options["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, names[0])
        return True
