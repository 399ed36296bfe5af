"""One pass over a graph, which converts what it can and notes every operator that it can't."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.problems import MALFORMED, Lost, Problems
from timlpy._formats.importing.tensors.scaling import clip
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.messages import plain
from timlpy._formats.tflite import ops  # noqa: F401 (fills the tables)
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.blocks import other_quantization
from timlpy._formats.tflite.file.model import Model, Operator
from timlpy._formats.tflite.integers import relabelled, requantized
from timlpy._formats.tflite.nodes import CONVERTERS, FOLDERS, Converter, TfliteNode, Value
from timlpy._layers.integers import Quantized
from timlpy.errors import FormatError

MEASURING = ("SHAPE", "RANK", "ZEROS_LIKE")
_MOVING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")
_DECODING = "unsupported op, which belongs to box decoding"
_ADVICE = {
    "WHILE": "unsupported op; convert a recurrent layer with a fixed batch size, or unrolled",
    "READ_VARIABLE": "a variable that is no ring buffer; expected the last steps of a CONCATENATION",
    "custom TFLite_Detection_PostProcess": _DECODING,
    "NON_MAX_SUPPRESSION_V4": _DECODING,
    "NON_MAX_SUPPRESSION_V5": _DECODING,
}
# The operators that compilers put in place of a model's own.
_COMPILED = {
    "custom edgetpu-custom-op": "an Edge TPU",
    "custom ethos-u": "an Ethos-U",
    "custom NeutronGraph": "a Neutron NPU",
    "custom DISPATCH_OP": "an NPU",
}


class Conversion(Problems):
    """Of the operators that lead to some `outputs`. Tensors go by their indices."""

    def __init__(self, model: Model, outputs: Sequence[int]) -> None:
        super().__init__()
        self.model = model
        self.values: dict[int, Value | Lost] = {}
        self.in_float: list[str] = []  # the integer operators that run between conversions
        self.unreached: set[int] = set()  # the tensors at or after a problem
        self.shapes_hold = True  # whether maps have the shapes that the file gives them
        self.needed, self._readers = set(outputs), Counter(outputs)
        self._operators: list[Operator] = []
        self._raw: set[int] = set()  # the tensors that are an Input's only use
        for operator in reversed(model.operators):
            if not self.needed.isdisjoint(operator.outputs):
                if device := _COMPILED.get(operator.kind):
                    raise FormatError(
                        f"this is compiled for {device}; load the file that it was compiled from"
                    )
                self._operators.append(operator)
                self.needed.update(operator.inputs)
                self._readers.update(() if operator.kind in MEASURING else operator.inputs)

    def start(self, index: int, x: TensorView) -> None:
        self.values[index] = x
        self._raw.add(index)

    def convert_all(self) -> None:
        with np.errstate(all="ignore"):
            for operator in reversed(self._operators):
                self._visit(operator)

    def lookup(self, index: int) -> Value | Lost:
        if index not in self.values:
            name = self.model.tensor(index).name
            try:
                values = self.model.constant(index)
            except FormatError:
                raise
            except (Unsupported, *MALFORMED) as error:
                self.note(f"constant: {_described(error)}", name)
                self.values[index] = Lost.CONSTANT
                return Lost.CONSTANT
            if values is None:
                raise FormatError(f"the tensor {plain(name)!r} is read before anything defines it")
            self.values[index] = values
        return self.values[index]

    def _visit(self, operator: Operator) -> None:
        kind = operator.kind
        # An operator that we don't know may have scratch tensors, which nothing defines.
        indices = operator.inputs if kind in CONVERTERS or kind in FOLDERS else []
        inputs = [None if index < 0 else self.lookup(index) for index in indices]
        constant = not any(isinstance(value, TensorView) or value is Lost.TENSOR for value in inputs)
        self.model.count_operands(sum(isinstance(value, TensorView) for value in inputs))
        op = (FOLDERS.get(kind) if constant else None) or CONVERTERS.get(kind)
        problem = "" if op else _ADVICE.get(kind, "unsupported op")
        results: list[Value] = []
        if op and not any(isinstance(value, Lost) for value in inputs):
            known = [value for value in inputs if not isinstance(value, Lost)]
            is_alone = any(first in self._raw and self._readers[first] == 1 for first in operator.inputs[:1])
            try:
                results = self._convert(op, TfliteNode(self.model, operator, known, is_alone))
            except FormatError:
                raise
            except (Unsupported, *MALFORMED) as error:
                problem = _described(error)
        if problem:
            self.note(f"{plain(kind)}: {problem}", self.model.tensor(operator.outputs[0]).name)
        lost = Lost.CONSTANT if (constant and op) or kind in MEASURING else Lost.TENSOR
        if not results or not self.unreached.isdisjoint(operator.inputs):
            self.unreached.update(operator.outputs)
        for place, index in enumerate(operator.outputs):
            self.values[index] = results[place] if results else self._stand_in(index, lost)

    def _stand_in(self, index: int, lost: Lost) -> TensorView | Lost:
        """The file gives each tensor's shape, so the operators after a failure can be checked in full."""
        tensor = self.model.tensor(index)
        is_known = self.shapes_hold and tensor.shape and all(tensor.shape) and not any(tensor.is_open[1:])
        if lost is Lost.CONSTANT or not (is_known and (tensor.is_float or len(tensor.scales))):
            return lost
        step = Step("Input", (), (math.prod(tensor.shape),))
        with contextlib.suppress(Unsupported):  # which its readers will report
            if numbers := tensor.quantization:
                step.quantized = Quantized(numbers, (numbers,))
        return TensorView.over(step, tensor.shape, range(len(tensor.shape)), None)

    def _convert(self, op: Converter, node: TfliteNode) -> list[Value]:
        _check_types(node)
        converted = op.convert(node)
        results = converted if isinstance(converted, list) else [converted]
        if len(results) != len(node.operator.outputs):
            raise Unsupported(f"{len(node.operator.outputs)} outputs; expected {len(results)}")
        for place, (index, y) in enumerate(zip(node.operator.outputs, results, strict=True)):
            if not isinstance(y, TensorView):
                continue
            tensor = self.model.tensor(index)
            if not node.kind.endswith("LSTM"):  # whose activation is inside it
                y = _activated(node, y)
            if numbers := tensor.quantization:
                if not y.step.quantization and node.kind != "QUANTIZE":
                    self.in_float.append(node.kind)
                y = requantized(relabelled(y, numbers) if op.keeps_integers else y, numbers)
            if node.has_the_input and y.step.kind == "Input" and len(results) == 1:
                self._raw.add(index)
            y.step.name = y.step.name or tensor.name
            results[place] = y
        return results


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else f"malformed: {error!r:.200}"


def _check_types(node: TfliteNode) -> None:
    """Maps are floats or quantized bytes. An input of plain integers may be moved, and then cast."""
    maps = [node.described(index) for index, each in enumerate(node.inputs) if isinstance(each, TensorView)]
    if not maps or node.kind in MEASURING:
        return
    for tensor in (*maps, node.output):
        if tensor.details:
            raise Unsupported(f"a map with {other_quantization(tensor.details)}")
        may_be_plain = node.kind in _MOVING or (node.kind == "CAST" and tensor is maps[0])
        if not (tensor.is_float or tensor.quantization or (may_be_plain and not len(tensor.scales))):
            raise Unsupported(f"a map of type {tensor.type}; expected floats, or 8 bits with one scale")


def _activated(node: TfliteNode, y: TensorView) -> TensorView:
    name = schema.ACTIVATIONS.get(node.option("FusedActivationFunction") or 0)
    if name == "NONE":
        return y
    if name not in schema.FUSED_CLAMPS:
        raise Unsupported(f"the fused activation {name}; expected a ReLU")
    return node.kept(clip(y, *schema.FUSED_CLAMPS[name]))
