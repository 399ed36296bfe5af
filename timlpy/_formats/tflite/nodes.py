"""An operator as its converter sees it, and the tables of those that can be imported."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.nodes import Converters, FileNode, few_integers
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
)
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.file.model import Model, Operator, Tensor
from timlpy._numbers.formats import INT8, Format

# With float maps, these take their integer weights as signed, and without zero points.
_HYBRID = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")

# A converter with the rule `keeps_integers` passes on the stored values, whatever scale its output claims.
CONVERTERS, FOLDERS = Converters(), Converters()
converts, folds = CONVERTERS.register, FOLDERS.register

Operand = Array | TensorView


@dataclass
class TfliteNode(FileNode[Model]):
    operator: Operator
    has_the_input: bool  # its first input is a model's, which nothing else reads

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def output(self) -> Tensor:
        return self.file.tensor(self.operator.outputs[0])

    @property
    def maps(self) -> list[Tensor]:
        """Its inputs that come from the model's."""
        return [self.described(at) for at, each in enumerate(self.inputs) if isinstance(each, TensorView)]

    @functools.cached_property
    def is_integer(self) -> bool:
        """Whether it takes integer maps of one format, and gives one of that too."""
        types = [tensor.quantization for tensor in (*self.maps, self.output)]
        return all(types) and len({each.element for each in types if each}) == 1

    @property
    def element(self) -> Format | None:
        """The format of its maps, if it is an integer node."""
        return self.output.quantization.element if self.is_integer and self.output.quantization else None

    def option(self, field: str) -> Any:
        return self.operator.option(field)

    def described(self, index: int) -> Tensor:
        self.value(index)
        return self.file.tensor(self.operator.inputs[index])

    def operand(self, index: int = 0) -> TensorView:
        """A view to compute with. The model's own input becomes an image first, as for a Conv."""
        x = self.view(index)
        return as_image(x) if x.step.kind == "Input" and x.ndim == 4 and min(x.shape[1:3]) > 1 else x

    def integers(self, index: int) -> list[int]:
        return few_integers(self.constant(index), f"input {index}")

    def floats(self, index: int, shape: Sequence[int] | None = None) -> Array:
        """A constant's real values, which may be huge: make views of them, and copy only by the spool."""
        values, tensor = self.constant(index, shape), self.described(index)
        self.file.spend(values.shape, min(values.itemsize, 4))
        if not len(tensor.scales):
            return values if values.dtype.kind == "f" else self.file.spool.converted(values, np.float32)
        zero_points = tensor.zero_points
        may_be_hybrid = self.kind in _HYBRID or self.kind.endswith("LSTM")
        # Old converters stored signed weights as UINT8.
        if values.itemsize == 1 and self.output.is_float and may_be_hybrid:
            if self.kind in ("FULLY_CONNECTED", "BATCH_MATMUL") and zero_points.any():  # as LiteRT refuses
                raise Unsupported("weights with a zero point for a float map; expected symmetric ones")
            values, zero_points = values.view(np.int8), np.zeros(1)
        numbers = tensor.spread(zero_points), tensor.spread(tensor.scales)
        return self.file.by_pieces(_real, np.float32, values, *numbers)

    def stored(self, index: int, element: Format | None) -> tuple[Array, QuantizedType] | None:
        """A constant with one scale and zero point, if it has this format and the node is an integer one."""
        values, numbers = self.constant(index), self.described(index).quantization
        if not (numbers and numbers.element == element and self.is_integer):
            return None
        self.file.spend(values.shape)
        return values.astype(np.int32) + (INT8.low if values.dtype == np.uint8 else 0), numbers

    def computed(self, y: TensorView, **inner: QuantizedType) -> TensorView:
        """Make a new step an integer one, if this is an integer node. It takes its inputs as they are."""
        inputs = tuple(source.quantization for source in y.step.inputs)
        if self.is_integer and all(inputs) and (output := self.output.quantization):
            y.step.quantized = layer_numbers(output, inputs, inner)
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
