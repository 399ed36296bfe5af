"""What is particular to TFLite in a pass over a graph: inputs, types, fused activations and scales."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.conversion import MALFORMED, Conversion, Lost, Operands, described
from timlpy._formats.importing.ends import input_view, sample_sizes
from timlpy._formats.importing.graph import Shape, Step
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.quantized_types import (
    layer_numbers,
)
from timlpy._formats.importing.tensors.reductions import are_indices_within
from timlpy._formats.importing.tensors.scaling import clip
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.messages import plain
from timlpy._formats.tflite import ops  # noqa: F401 (fills the tables)
from timlpy._formats.tflite.cells import CELL
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.blocks import other_quantization
from timlpy._formats.tflite.file.model import DTYPES, Model, Operator, Tensor
from timlpy._formats.tflite.integers import relabelled, requantized
from timlpy._formats.tflite.nodes import CONVERTERS, FOLDERS, TfliteNode
from timlpy._formats.tflite.ops.sound import as_frames, continued, framed_tensors
from timlpy.errors import FormatError

_MEASURING = ("SHAPE", "RANK", "ZEROS_LIKE")
_MOVING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")
_DECODING = "unsupported op, which belongs to box decoding"
_ADVICE = {
    "READ_VARIABLE": (
        "a variable that is no ring buffer, and no recurrent loop's state that starts as zeros; expected the "
        "last steps of a CONCATENATION, or a layer with at most one unrolled step, whose states were "
        "reset before it was converted"
    ),
    "custom TFLite_Detection_PostProcess": _DECODING,
    "NON_MAX_SUPPRESSION_V4": _DECODING,
    "NON_MAX_SUPPRESSION_V5": _DECODING,
}


class TfliteConversion(Conversion[int, Operator]):
    """Of the operators that are `needed` for some `outputs`. Tensors go by their indices."""

    CONVERTERS, FOLDERS, ADVICE, MEASURING = CONVERTERS, FOLDERS, _ADVICE, _MEASURING

    def __init__(self, model: Model, needed: Sequence[Operator], outputs: Collection[int]) -> None:
        super().__init__(model)
        self.readers.update(outputs)
        self.readers.update(index for each in needed if each.kind not in _MEASURING for index in each.inputs)
        self.in_float: list[str] = []  # the integer operators that run between conversions
        self.has_integer_loops = False
        self._model = model
        self._read = {index for operator in needed for index in operator.inputs}.union(outputs)
        self._framed = framed_tensors(needed)
        self._shapes_hold = True  # whether maps have the shapes that the file gives them

    def start(
        self, inputs: dict[str, int], batch: int, shapes: Mapping[str, Shape], constants: Mapping[str, Array]
    ) -> None:
        for name, index in inputs.items():
            tensor = self._model.tensor(index)
            with self.taking_input(index, name):
                if name in constants:
                    self.values[index] = self._as_stored(tensor, constants[name])
                elif index in self._read:
                    self._model.count_operands(1)
                    self.values[index] = self._enter(name, tensor, batch, shapes.get(name))
                    self.raw.add(index)
        self._shapes_hold = batch == 1 and not shapes and not self.problems

    def _enter(self, name: str, tensor: Tensor, batch: int, sample: Shape | None) -> TensorView:
        """The view of a new Input step."""
        if not (tensor.is_float or "INT" in tensor.type):
            raise Unsupported(f"type {tensor.type}; expected floats or integers")
        shape = tensor.shape or (1, *(sample or ()))
        axis = shape.index(batch) if batch in shape[: min(len(shape) - 1, 1 + (len(shape) == 3))] else None
        own = tuple(size for place, size in enumerate(shape) if place != axis) or (1,)
        is_open = [each for place, each in enumerate(tensor.is_open) if place != axis]
        # An open size is stored as 1, unless someone has resized the file.
        shown = tuple(
            "?" if not size or (size == 1 and is_open[place : place + 1] == [True]) else size
            for place, size in enumerate(own)
        )
        sizes = sample_sizes(own, shown, sample, is_open="?" in shown)
        x = input_view(name, sizes, axis, batch, self.notices)
        if numbers := tensor.quantization:
            x.step.quantized = layer_numbers(numbers, (numbers,))
        return x

    def _as_stored(self, tensor: Tensor, given: Array) -> Array:
        """The caller's real values, as the input would store them."""
        if given.size != 1 and given.shape != tensor.shape:
            raise Unsupported(
                f"constants gives it the shape {given.shape}; expected {tensor.shape}, or one number"
            )
        self._model.spend(tensor.shape)
        if tensor.quantization:
            given = tensor.stored(given)
        elif not tensor.is_float and (given != np.floor(given)).any():
            raise Unsupported(f"constants gives it fractions; expected {tensor.type}")
        else:
            given = given.astype(np.float32 if tensor.is_float else np.int64)
        return np.broadcast_to(given.reshape(()) if given.size == 1 else given, tensor.shape)

    def lookup(self, key: int) -> Value | Lost:
        if key not in self.values:
            self.values[key] = self._constant(key)
        return self.values[key]

    def _constant(self, index: int) -> Array | Lost:
        name = self._model.tensor(index).name
        try:
            values = self._model.constant(index)
        except FormatError:
            raise
        except (Unsupported, *MALFORMED) as error:
            self.add_problem(f"constant: {described(error)}", name)
            return Lost.CONSTANT
        if values is None:
            raise FormatError(f"the tensor {plain(name)!r} is read before anything defines it")
        return values

    def operands(self, operator: Operator) -> Operands:
        if operator.kind not in CONVERTERS and operator.kind not in FOLDERS:
            return [Lost.TENSOR]  # it may have scratch tensors, which nothing defines
        return [None if index < 0 else self.lookup(index) for index in operator.inputs]

    def label(self, operator: Operator) -> str:
        return self._model.tensor(operator.outputs[0]).name

    def convert(self, converter: Converter, operator: Operator, inputs: list[Value | None]) -> list[Value]:
        node = TfliteNode(self._model, inputs, operator, self.alone_reads_an_input(operator))
        _check_types(node, converter)
        results = (
            [part] if (part := self._in_an_stft(node, converter)) is not None else converter.results(node)
        )
        if len(results) != len(operator.outputs):
            raise Unsupported(f"{len(operator.outputs)} outputs; expected {len(results)}")
        for place, (index, y) in enumerate(zip(operator.outputs, results, strict=True)):
            if not isinstance(y, TensorView):
                continue
            tensor = self._model.tensor(index)
            if not node.kind.endswith("LSTM"):  # whose activation is inside it
                y = _activated(node, y)
            if numbers := tensor.quantization:
                maker = y.step.inputs[0] if y.step.kind == "FinalState" else y.step  # a last cell is float
                if not maker.quantization and node.kind != "QUANTIZE":
                    self.in_float.append(node.kind)
                if converter.rules.get("keeps_integers"):
                    y = relabelled(y, numbers)
                y = requantized(y, numbers)
            if node.kind in ("WHILE", CELL) and y.step.quantized and not any(y is each for each in inputs):
                self.has_integer_loops = True
            if node.has_the_input and y.step.kind == "Input" and len(results) == 1:
                self.raw.add(index)
            y.step.name = y.step.name or tensor.name
            results[place] = y
        return results

    def _in_an_stft(self, node: TfliteNode, converter: Converter) -> Value | None:
        if node.kind == "GATHER" and node.operator.outputs[0] in self._framed:
            return as_frames(node)
        return continued(node, converter)

    def define(self, operator: Operator, results: list[Value], lost: Lost) -> None:
        if not results or not self.unfit_ends.isdisjoint(operator.inputs):
            self.unfit_ends.update(operator.outputs)  # at or after a problem
        for place, index in enumerate(operator.outputs):
            self.values[index] = results[place] if results else self._stand_in(index, lost)

    def _stand_in(self, index: int, lost: Lost) -> TensorView | Lost:
        """The file gives each tensor's shape, so the operators after a failure can be checked in full."""
        tensor = self._model.tensor(index)
        is_known = self._shapes_hold and tensor.shape and all(tensor.shape) and not any(tensor.is_open[1:])
        if lost is Lost.CONSTANT or not (is_known and (tensor.is_float or len(tensor.scales))):
            return lost
        step = Step("Input", (), (math.prod(tensor.shape),))
        with contextlib.suppress(Unsupported):  # which its readers will report
            if numbers := tensor.quantization:
                step.quantized = layer_numbers(numbers, (numbers,))
        return TensorView.over(step, tensor.shape, range(len(tensor.shape)), None)


def _check_types(node: TfliteNode, converter: Converter) -> None:
    """Maps are floats, or quantized to 8 or 16 bits. Plain integers may be moved and cast."""
    maps = node.maps
    if not maps or node.kind in _MEASURING or converter.rules.get("has_any_types"):
        return
    gives_indices = converter.gives_indices
    if node.kind == "CAST" and node.output.type in DTYPES:
        gives_indices = are_indices_within(node.value(0), DTYPES[node.output.type])
    for tensor in maps if converter.rules.get("gives_complex") else (*maps, node.output):
        if tensor.details:
            raise Unsupported(f"a map with {other_quantization(tensor.details)}")
        may_be_plain = node.kind in _MOVING or (node.kind == "CAST" and tensor is maps[0])
        may_be_plain |= gives_indices and tensor is node.output
        if not (tensor.is_float or tensor.quantization or (may_be_plain and not len(tensor.scales))):
            raise Unsupported(f"a map of type {tensor.type}; expected floats, or 8 or 16 bits with one scale")


def _activated(node: TfliteNode, y: TensorView) -> TensorView:
    name = schema.ACTIVATIONS.get(node.option("FusedActivationFunction") or 0)
    if name == "NONE":
        return y
    if name not in schema.FUSED_CLAMPS:
        raise Unsupported(f"the fused activation {name}; expected a ReLU")
    return node.kept(clip(y, *schema.FUSED_CLAMPS[name]))
