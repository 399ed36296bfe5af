"""An operator as its converter sees it, and the tables of those that can be imported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.file.model import Model, Operator, Tensor
from timlpy._layers.integers import Quantized
from timlpy._numbers.formats import Quantization
from timlpy._support.mapped import in_pieces

_MAX_LISTED_INTEGERS = 4096
# With float maps, these take their integer weights as signed, and without zero points.
_HYBRID = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")

Value = Array | TensorView


@dataclass
class TfliteNode:
    model: Model
    operator: Operator
    inputs: list[Value | None]
    has_the_input: bool  # its first input is a model's, which nothing else reads

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def output(self) -> Tensor:
        return self.model.tensor(self.operator.outputs[0])

    @property
    def is_integer(self) -> bool:
        """Whether it takes 8-bit maps, and gives one."""
        maps = [
            self.described(index) for index, each in enumerate(self.inputs) if isinstance(each, TensorView)
        ]
        return all(tensor.quantization for tensor in (*maps, self.output))

    @property
    def _is_hybrid(self) -> bool:
        return self.output.is_float and (self.kind in _HYBRID or self.kind.endswith("LSTM"))

    def option(self, field: str) -> Any:
        return self.operator.option(field)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def is_constant(self, index: int) -> bool:
        return isinstance(self.value(index), np.ndarray)

    def value(self, index: int = 0) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise Unsupported(f"input {index} is missing")
        return value

    def described(self, index: int) -> Tensor:
        self.value(index)
        return self.model.tensor(self.operator.inputs[index])

    def view(self, index: int = 0, rank: int | None = None) -> TensorView:
        value = self.value(index)
        if not isinstance(value, TensorView):
            raise Unsupported(f"input {index} is a constant; expected it to come from the model's input")
        if rank not in (None, value.ndim):
            raise Unsupported(f"input {index} has shape {value}; expected {rank} axes")
        return value

    def operand(self, index: int = 0) -> TensorView:
        """A view to compute with. The model's own input becomes an image first, as for a Conv."""
        x = self.view(index)
        return as_image(x) if x.step.kind == "Input" and x.ndim == 4 and min(x.shape[1:3]) > 1 else x

    def constant(self, index: int = 0, shape: Sequence[int] | None = None) -> Array:
        """The values as they are stored."""
        value = self.value(index)
        if not isinstance(value, np.ndarray):
            raise Unsupported(f"input {index} comes from the model's input; expected a constant")
        if shape is not None and value.shape != tuple(shape):
            raise Unsupported(f"input {index} has shape {value.shape}; expected {tuple(shape)}")
        return value

    def integers(self, index: int) -> list[int]:
        values = self.constant(index)
        if values.dtype.kind not in "iu" or values.size > _MAX_LISTED_INTEGERS:
            raise Unsupported(f"input {index} holds {values.size} of {values.dtype}; expected a few integers")
        return [int(value) for value in values.flat]

    def floats(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant's real values, which may be huge: make views of them, and copy only by the spool."""
        values, tensor = self.constant(index, shape), self.described(index)
        self.model.spend(values.shape, min(values.itemsize, 4))
        if not len(tensor.scales):
            return values if values.dtype.kind == "f" else self.model.spool.converted(values, np.float32)
        zero_points = tensor.zero_points
        if values.itemsize == 1 and self._is_hybrid:  # old converters stored signed weights as UINT8
            if self.kind in ("FULLY_CONNECTED", "BATCH_MATMUL") and zero_points.any():  # as LiteRT refuses
                raise Unsupported("weights with a zero point for a float map; expected symmetric ones")
            values, zero_points = values.view(np.int8), np.zeros(1)
        numbers = [
            np.broadcast_to(tensor.spread(each), values.shape) for each in (zero_points, tensor.scales)
        ]
        real = self.model.spool.keep(
            lambda: map(_real, *map(in_pieces, (values, *numbers))), values.size, np.float32
        )
        return real.reshape(values.shape)

    def int8(self, index: int) -> tuple[Array, Quantization] | None:
        """A constant with one scale and zero point, if this is an integer node and has such."""
        values, numbers = self.constant(index), self.described(index).quantization
        if not (numbers and self.is_integer):
            return None
        self.model.spend(values.shape)
        return values.astype(np.int32) - 128 * (values.dtype == np.uint8), numbers

    def computed(self, y: TensorView, **inner: Quantization) -> TensorView:
        """Make a new step an int8 one, if this is an integer node. It takes its inputs as they are."""
        inputs = tuple(source.quantization for source in y.step.inputs)
        if self.is_integer and all(inputs) and (output := self.output.quantization):
            y.step.quantized = Quantized(output, inputs, inner)
        return y

    def kept(self, y: TensorView) -> TensorView:
        """The same for a step whose output has the quantization of its inputs."""
        if self.is_integer and not y.step.quantized:
            y.step.as_its_inputs()
        return y


def _real(stored: Array, zero_points: Array, scales: Array) -> Array:
    return np.asarray((stored - zero_points.astype(np.float32)) * scales)


def as_image(x: TensorView) -> TensorView:
    """A tensor of (batch, row, col, channel), over a step that has it as one of our images."""
    order = (0, 3, 1, 2)
    if x.sizes[0] != 1:
        return x
    return TensorView.over(x.lay(order, tuple(x.sizes[axis] for axis in order[1:])), x.sizes, order, x.batch)


Convert = Callable[[TfliteNode], Value | list[Value]]
_C = TypeVar("_C", bound=Convert)


class Converter(NamedTuple):
    """One that `keeps_integers` passes on the stored values, whatever scale its output claims."""

    convert: Convert
    keeps_integers: bool


CONVERTERS: dict[
    str, Converter
] = {}  # for operators that depend on the model's input, and for moves of constants
FOLDERS: dict[str, Converter] = {}  # for those whose inputs are all constants


def _registrar(table: dict[str, Converter], ops: Sequence[str], keeps_integers: bool) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        table.update(dict.fromkeys(ops, Converter(converter, keeps_integers)))
        return converter

    return register


def converts(*ops: str, keeps_integers: bool = False) -> Callable[[_C], _C]:
    return _registrar(CONVERTERS, ops, keeps_integers)


def folds(*ops: str) -> Callable[[_C], _C]:
    return _registrar(FOLDERS, ops, keeps_integers=False)
