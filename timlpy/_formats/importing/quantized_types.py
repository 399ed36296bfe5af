"""A file says for each tensor what its integers are, where a layer has one format for all its maps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from timlpy._formats.importing.allowance import Array
from timlpy._layers.integers import Quantized
from timlpy._numbers.formats import INT8, INT32, Format, Quantization, fixed_output, stored_value
from timlpy._support.mapped import in_pieces


class QuantizedType(NamedTuple):
    """An integer q of the format `element` stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int
    element: Format = INT8

    @property
    def pair(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)

    @property
    def mirrored(self) -> QuantizedType:
        """The type for the negatives of its values. In 16 bits, that of the lowest is cut by a step."""
        return self._replace(zero_point=-1 - self.zero_point) if self.element == INT8 else self

    def stored(self, value: float) -> int:
        """The integer for a real value, which may be infinite."""
        return stored_value(value, self.pair, self.element)

    def after(self, function: str) -> QuantizedType | None:
        """The type in which TFLite's kernel for a function of these integers must leave its results."""
        required = fixed_output(function, self.element)
        return required and QuantizedType(*required, self.element)


def layer_numbers(
    output: QuantizedType,
    inputs: Iterable[QuantizedType | None],
    inner: Mapping[str, QuantizedType] = MappingProxyType({}),
    weight_element: Format = INT8,
    bias_element: Format = INT32,
) -> Quantized:
    """Those of a layer whose inputs have its output's element."""
    pairs = tuple(each and each.pair for each in inputs)
    inner_pairs = {name: each.pair for name, each in inner.items()}
    return Quantized(output.pair, pairs, inner_pairs, False, output.element, weight_element, bias_element)


def type_in(numbers: Quantized, pair: Quantization) -> QuantizedType:
    """That of one of a layer's maps."""
    return QuantizedType(*pair, numbers.element)


def output_type(numbers: Quantized | None) -> QuantizedType | None:
    return numbers and type_in(numbers, numbers.output)


def input_types(numbers: Quantized) -> list[QuantizedType | None]:
    return [pair and type_in(numbers, pair) for pair in numbers.inputs]


def fits(integers: Array, element: Format) -> bool:
    return all(element.low <= piece.min() and piece.max() <= element.high for piece in in_pieces(integers))
