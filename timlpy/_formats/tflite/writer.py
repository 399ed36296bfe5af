"""Export: a few builtin operators for each layer, for a batch of one."""

from __future__ import annotations

import itertools
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from timlpy._formats.exporting import metadata_of
from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    input_types,
    output_type,
)
from timlpy._formats.messages import listed, plain
from timlpy._formats.tflite import ops  # noqa: F401 (fills the table)
from timlpy._formats.tflite.export.builder import Builder, Operator, Tensor, tensors_of
from timlpy._formats.tflite.export.context import WRITERS, LayerContext, Map, channels_last
from timlpy._formats.tflite.export.encoding import encode
from timlpy._formats.tflite.export.rescaling import check_factors, saturated
from timlpy._formats.tflite.file import schema
from timlpy._layers.integers import gains_of, gains_read_by
from timlpy._numbers.gains import ratios
from timlpy.errors import FormatError

_MOVES = ("reshape", "transpose")
_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX")  # LiteRT may write their output over an input


def write(net: Any, file: IO[bytes]) -> None:
    """Write the network's inference graph, preprocessing included, to a binary file."""
    metadata = {schema.OURS + key: text.encode() for key, text in metadata_of(net).items()}
    with net._exclusive(), np.errstate(all="ignore"):
        try:
            graph = _Graph(net.layers)
            outputs = [graph.output(net[name]) for name in net.outputs]
            operators = _with_copies(_leading_to(outputs, graph.tfl.operators))
            _name_uniquely([*graph.inputs, *outputs], operators)
            if graph.tfl.stateful:
                metadata[schema.STATEFUL] = json.dumps(graph.tfl.stateful).encode()
            encode(file, operators, graph.tfl.start_up, graph.inputs, outputs, metadata)
        except Unsupported as error:
            raise FormatError(f"can't save this network as TFLite ({error}); save it as .timl") from None
    if lacking := graph.tfl.beyond_micro:
        warnings.warn(f"LiteRT runs this file, but TFLite Micro lacks {_needs(lacking)}", stacklevel=4)
    if lacking := graph.tfl.beyond_litert:
        warnings.warn(f"TFLite Micro runs this file, but LiteRT lacks {_needs(lacking)}", stacklevel=4)
    if names := [name for name in graph.tfl.stateful if net[name].quantization]:
        warnings.warn(
            "with CMSIS-NN's kernels, TFLite Micro may restart a stateful integer LSTM "
            f"({listed(map(plain, names), most=3)}) from zeros at each call; "
            "for a Cortex-M, save a .c file, which keeps the state",
            stacklevel=4,
        )
    if names := list(dict.fromkeys(graph.tfl.inexact)):
        warnings.warn(
            f"TFLite Micro has no integer operator for {listed(map(plain, names), most=3)}; "
            "the file computes that in float or with wider sums, "
            "so its results may differ from this network's by rounding",
            stacklevel=4,
        )


def _needs(lacking: Mapping[str, Sequence[str]]) -> str:
    return listed(f"{what} ({listed(map(plain, names), most=3)})" for what, names in lacking.items())


class _Graph:
    def __init__(self, layers: Sequence[Any]) -> None:
        self.tfl = Builder()
        self.inputs: list[Tensor] = []
        self._maps: dict[str, Map] = {}
        self._saturated: dict[tuple[Tensor, QuantizedType], Tensor] = {}
        self._ends: set[Tensor] = set()
        self._gains = {layer.name: gains_of(layer) for layer in layers}
        problems, by_name, readers = [], {layer.name: layer for layer in layers}, defaultdict(list)
        for layer in layers:
            for name in layer.inputs:
                readers[name].append(layer)
        for layer in layers:
            self.tfl.scope, own = layer.name, readers[layer.name]
            first = len(self.tfl.operators)
            maps = [self._raw(layer, own)] if layer._kind == "input" else self._taken_by(layer)
            ctx = LayerContext(self.tfl, layer, [by_name[name] for name in layer.inputs], own, maps)
            try:
                y = WRITERS[layer._kind](self.tfl, ctx)
                if isinstance(y, Tensor):
                    y = self._converted(y, ctx.numbers)
                for operator in self.tfl.operators[first:]:
                    check_factors(operator)
            except Unsupported as error:
                problems.append(f"{plain(layer.name)}: {error}")
                y = Tensor.map("", (1, *layer._shape), ctx.numbers)
            self._maps[layer.name] = y = (
                y if isinstance(y, Map) else Map(y, layer._shape, channels_last(len(layer._shape)))
            )
            if len(own) != 1:
                self.tfl.shared.update((y.tensor, y.tensor.unshaped()))
            if y.tensor not in self._ends and layer._kind not in (*_MOVES, "input"):
                y.tensor.name = layer.name
        if self.tfl.beyond_micro and self.tfl.beyond_litert:
            problems.append(f"TFLite Micro lacks {_needs(self.tfl.beyond_micro)}")
            problems.append(f"LiteRT lacks {_needs(self.tfl.beyond_litert)}")
        if problems:
            raise Unsupported(listed(problems, "; "))

    def _raw(self, layer: Any, readers: Sequence[Any]) -> Map:
        """An image has its channels last. What is only reshaped or transposed, as in an import, is none."""
        shape, settings = layer._raw_shape, layer._settings
        only_moved = bool(readers) and all(each._kind in _MOVES for each in readers)
        moves_pixels = layer._shape != shape or any(layer.input_params.padding)
        is_plain = not moves_pixels and np.ndim(settings.mean) == np.ndim(settings.scale) == 0
        order = _order(shape, is_image=not (only_moved and is_plain) or shape[0] == 1)
        numbers = input_types(layer._quantized)[0] if layer._quantized else None
        self.inputs.append(Tensor.map(layer.name, (1, *(shape[axis] for axis in order)), numbers))
        self._ends.add(self.inputs[-1])
        return Map(self.inputs[-1], shape, order)

    def _taken_by(self, layer: Any) -> list[Map]:
        maps = [
            self._with_gains(name, gains_read_by(layer, place)) for place, name in enumerate(layer.inputs)
        ]
        if layer._traits.values == "indices":  # it reads any format
            return maps
        wanted = input_types(layer._quantized) if layer._quantized else [None] * len(maps)
        return [
            x._replace(tensor=self._converted(x.tensor, numbers))
            for x, numbers in zip(maps, wanted, strict=True)
        ]

    def _with_gains(self, name: str, wanted: bytes) -> Map:
        """A layer's map with the gains that its reader expects. Where those differ, it becomes float."""
        x = self._maps[name]
        if self._gains[name] == wanted:
            return x
        order = channels_last(len(x.shape))
        floats = self._converted(x.laid(self.tfl, order), None)
        factors = self.tfl.constant("gains", ratios(self._gains[name], wanted))
        return Map(self.tfl.op("MUL", floats, factors), x.shape, order)

    def _converted(self, x: Tensor, numbers: QuantizedType | None) -> Tensor:
        if numbers and not x.quantization and x.unshaped().producer:  # computed floats may be of any size
            if (x, numbers) not in self._saturated:
                self._saturated[x, numbers] = saturated(self.tfl, x, numbers)
            x = self._saturated[x, numbers]
        return self.tfl.converted(x, numbers)

    def output(self, layer: Any) -> Tensor:
        self.tfl.scope = layer.name
        y = self._with_gains(layer.name, b"").laid(
            self.tfl, _order(layer._shape, is_image=layer._kind not in _MOVES)
        )
        if gains_of(layer):
            y = self._converted(y, output_type(layer._quantized))
        if y in self._ends:  # each needs a tensor of its own
            y = self.tfl.op("RESHAPE", y, self.tfl.integers("shape", y.shape))
        y.name = layer.name
        self._ends.add(y)
        return y


def _order(shape: Shape, *, is_image: bool) -> Shape:
    return channels_last(len(shape)) if is_image else tuple(range(len(shape)))


def _leading_to(outputs: Sequence[Tensor], operators: Sequence[Operator]) -> list[Operator]:
    needed: set[Tensor | None] = {None, *outputs}  # an assignment has no output
    for operator in reversed(operators):
        if operator.output in needed:
            needed.update(operator.inputs)
    return [operator for operator in operators if operator.output in needed]


def _with_copies(operators: Sequence[Operator]) -> list[Operator]:
    """LiteRT loses count of a tensor's readers between an in-place operator, a RESHAPE and another.

    It would overwrite values that are still needed, so the second operator gets a copy of them.
    """
    tfl, readers = Builder(), Counter(tensor for each in operators for tensor in each.inputs)
    for operator in operators:
        for place, x in enumerate(operator.inputs if operator.kind in _IN_PLACE else ()):
            if x is None or (source := x.unshaped()) is x or readers[x] > 1 or readers[source] == 1:
                continue
            if source.producer and source.producer.kind in _IN_PLACE:
                tfl.scope = x.name
                bounds = tfl.integers("begin", [0] * len(x.shape)), tfl.integers("size", x.shape)
                operator.inputs[place] = tfl.op("SLICE", x, *bounds)
        tfl.operators.append(operator)
    return tfl.operators


def _name_uniquely(ends: Sequence[Tensor], operators: Sequence[Operator]) -> None:
    taken, ordinals = set(), itertools.count(2)
    for tensor in tensors_of(operators, ends):
        while tensor.name in taken:
            tensor.name += f"_{next(ordinals)}"
        taken.add(tensor.name)
