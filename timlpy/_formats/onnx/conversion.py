"""What is particular to ONNX in a pass over a graph: attributes, branches, integers and idioms."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.conversion import Conversion, Lost, Operands, needed_for
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.messages import plain
from timlpy._formats.onnx import ops  # noqa: F401 (fills the tables)
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.file.operators import Operator, operators_of
from timlpy._formats.onnx.file.storage import Storage, dtype_of
from timlpy._formats.onnx.inputs import OPEN, Declared, Placement, enter
from timlpy._formats.onnx.nodes import CONVERTERS, FOLDERS, OnnxNode, allows
from timlpy._formats.onnx.open_batch import OpenBatch, ReadsBatchSize
from timlpy._formats.onnx.ops.loops import read_from_outside, recurrent_loop
from timlpy._formats.onnx.ops.moves import cast_type
from timlpy._formats.onnx.ops.preprocessing import absorb
from timlpy._formats.onnx.ops.selection import EMBEDDING
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes
from timlpy._formats.onnx.patterns.idioms import aligned, recognise
from timlpy._formats.onnx.quantized.quantized_tensors import (
    QuantizedTensor,
    QuantParams,
    input_params,
    on_integers,
    rounded_to,
)
from timlpy.errors import FormatError

_MOVING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather")
_CASTS = ("Cast", "CastLike")
_ADVICE = {
    "If": "its condition comes from the model's input; expected a constant, as from constants=",
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "com.microsoft.DynamicQuantizeLSTM"),
        "unsupported op, which belongs to dynamic quantisation; expected static quantisation",
    ),
    "NonMaxSuppression": "unsupported op, which belongs to box decoding",
    "TopK": "unsupported op, which belongs to box decoding or ranking",
}


def _notices_of(end: str, params: QuantParams) -> list[str]:
    """For an input or an output, which must have integers that a layer can hold."""
    if not params.is_held:
        raise Unsupported(
            f"{params.dtype} with the zero point {params.zero_point}; expected floats, or symmetric integers"
        )
    if params.dtype.kind != "u":
        return []
    integers = f"the file's integers less {-params.signed.element.low}"
    return [f"{end} is {params.dtype}; here it has real values, or with quantized=True {integers}"]


class OnnxConversion(Conversion[str, Operator]):
    CONVERTERS, FOLDERS, ADVICE = CONVERTERS, FOLDERS, _ADVICE
    MEASURING = ("Shape", "Size")

    def __init__(self, storage: Storage, opset: int, constants: dict[str, Array]) -> None:
        super().__init__(storage)
        self.values.update(constants)
        self.earlier = ConvertedNodes(storage, self.readers)
        self._storage, self._opset, self._constants = storage, opset, constants
        self._open_batch: OpenBatch | None = None
        self._integers = self.unfit_ends  # the tensors of integers that are not constants
        self._settings: list[str] = []  # the inputs that may be no samples, but settings

    def start(self, inputs: Sequence[Declared], placement: Placement) -> None:
        self._open_batch = OpenBatch() if placement.size == OPEN else None
        self._settings = [each.name for each in inputs if len(each.sizes) == 1 and len(inputs) > 1]
        for each, axis in zip(inputs, placement.axes, strict=True):
            with self.taking_input(each.name, each.name):
                self._add_input(
                    each.name, dtype_of(each.element), enter(each, axis, placement.size, self.notices)
                )

    def _add_input(self, name: str, dtype: np.dtype[Any], x: TensorView) -> None:
        if params := input_params(self._storage, self._constants, name, dtype):
            self.values[name] = rounded_to(x, params)
            self.notices += _notices_of(f"input {name!r}", params)
            return
        self.values[name] = x
        self.raw.add(name)
        if dtype.kind != "f":
            self._integers.add(name)

    def run_graph(self, graph: onnx.GraphProto, needed: Sequence[Operator], outputs: Collection[str]) -> None:
        read = [*outputs, *(name for operator in needed for name in operator.reads)]
        self.readers.update(read)
        used = set(read)
        for tensor in graph.initializer:
            if tensor.name in self._constants:
                continue
            try:
                self.values[tensor.name] = self._storage.tensor(tensor)
            except Unsupported as error:
                self.values[tensor.name] = Lost.CONSTANT
                if tensor.name in used:
                    self.add_problem(f"initializer: {error}", tensor.name)
        self.run(needed)

    def lookup(self, key: str, reader: str = "the model's output") -> Value | Lost:
        if key not in self.values:
            raise FormatError(f"{reader} reads the tensor {key!r}, which nothing defines")
        return self.values[key]

    def operands(self, operator: Operator) -> Operands:
        reader = f"node {operator.label!r}"
        return [self.lookup(name, reader) if name else None for name in operator.inputs]

    def label(self, operator: Operator) -> str:
        return operator.label

    def converter_of(self, kind: str, is_constant: bool) -> Converter | None:
        if kind == "If" and is_constant:
            return Converter(self._branch, {"then_branch": onnx.GraphProto, "else_branch": onnx.GraphProto})
        if kind == "Loop":
            return Converter(self._loop, {"body": onnx.GraphProto})
        return super().converter_of(kind, is_constant)

    def objections(self, converter: Converter | None, operator: Operator, inputs: Operands) -> list[str]:
        if operator.kind == "If" and any(value is Lost.TENSOR for value in inputs):
            return []  # what the condition would have been is not known
        is_lookup = operator.kind == "Gather" and len(inputs) == 2 and type(inputs[0]) is np.ndarray
        if is_lookup and inputs[1] is Lost.TENSOR:
            return [EMBEDDING]  # as after a cast to integers
        if not converter:
            return super().objections(converter, operator, inputs)
        return [
            f"unsupported attribute {name}={value!r:.60}"
            for name, value in operator.attributes().items()
            if not allows(converter.rules.get(name, ()), value)
        ]

    def convert(self, converter: Converter, operator: Operator, inputs: list[Value | None]) -> list[Value]:
        proto, kind = operator.proto, operator.proto.op_type
        node = OnnxNode(self._storage, inputs, proto, operator.attributes(), self._opset, self.readers)
        if not self._integers.isdisjoint(operator.inputs):
            if kind in _MOVING:
                self._integers.update(operator.outputs)
            elif kind not in (*_CASTS, *self.MEASURING):
                raise Unsupported(
                    "it works on integers from the model's input; "
                    "expected a Cast to float first, or constants="
                )
        self.earlier.sources.add_inputs(node)
        if self.alone_reads_an_input(operator) and not (self._open_batch and self._open_batch.reaches(node)):
            raw = absorb(node, node.view(), self._storage.model.producer_name == PRODUCER)
            if raw or kind in ("Cast", "Identity"):
                self.raw.add(operator.outputs[0])
            if raw:
                return [raw]
        converted = (
            on_integers(converter, node)
            or recognise(self.earlier, node)
            or converter.convert(aligned(self.earlier, node))
        )
        results = converted if isinstance(converted, list) else [converted]
        if kind != "If":
            node.refuse_outputs(len(results), "more than the op gives")
        if self._open_batch:
            self._open_batch.follow(converter, node, results)
        self.earlier.follow(node, results)
        casts_a_view = kind in _CASTS and isinstance(results[0], TensorView)
        if converter.gives_indices or (casts_a_view and cast_type(node).kind != "f"):
            self._integers.update(operator.outputs)
        for name, value in zip(operator.outputs, results, strict=False):
            if isinstance(value, TensorView) and not value.step.name:
                value.step.name = name
        return results

    def _branch(self, node: OnnxNode) -> list[Any]:
        """An If that constants decide, or shapes, as PyTorch writes for `squeeze(dim)`."""
        graph = node.attributes["then_branch" if node.constant().item() else "else_branch"]
        names = [output.name for output in graph.output]
        if len(names) != len(node.proto.output):
            raise Unsupported(f"a branch with {len(names)} outputs; expected {len(node.proto.output)}")
        self.run_graph(graph, needed_for(filter(None, names), operators_of(graph)), names)
        return [self.lookup(name, "a branch of an If") for name in names]

    def _loop(self, node: OnnxNode) -> list[Value]:
        outside: dict[str, Value] = {}
        for name in read_from_outside(node.attributes["body"]):
            if isinstance(value := self.lookup(name, "the body of a Loop"), Lost):
                raise Unsupported("its body reads a tensor that can't be imported")
            outside[name] = value
        if self._open_batch and self._open_batch.changes(outside):
            raise ReadsBatchSize
        return recurrent_loop(node, outside)

    def define(self, operator: Operator, results: list[Value], lost: Lost) -> None:
        if operator.kind in ("If", "Loop"):  # their subgraphs may read any tensor
            lost = Lost.TENSOR
        for index, name in enumerate(operator.outputs):
            self.values[name] = results[index] if index < len(results) else lost

    def output(self, y: Value, name: str, notices: list[str]) -> Step:
        if isinstance(y, QuantizedTensor):
            notices += _notices_of(f"output {name!r}", y.params)
            y = y.source
        return super().output(y, name, notices)

    def report(self) -> str:
        if not self._settings:
            return super().report()
        return f"{super().report()}. If {plain(self._settings[0])!r} is a setting, fix it with constants="
