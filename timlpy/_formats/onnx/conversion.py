"""One pass over a graph, which converts what it can and notes every node that it can't."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.problems import MALFORMED, Lost, Problems
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.messages import plain
from timlpy._formats.onnx import ops  # noqa: F401 (fills the tables)
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.file.order import label, schedule
from timlpy._formats.onnx.file.storage import Storage
from timlpy._formats.onnx.nodes import CONVERTERS, FOLDERS, Converter, OnnxNode, attributes_of
from timlpy._formats.onnx.open_batch import OpenBatch
from timlpy._formats.onnx.ops.preprocessing import absorb
from timlpy._formats.onnx.ops.selection import EMBEDDING
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes
from timlpy._formats.onnx.patterns.idioms import aligned, recognise
from timlpy._formats.onnx.quantized.quantized_tensors import on_integers
from timlpy.errors import FormatError

STANDARD_DOMAINS = ("", "ai.onnx")

MEASURING = ("Shape", "Size")
_MOVING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather")
_ADVICE = {
    "If": "its condition comes from the model's input; expected a constant, as from constants=",
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "com.microsoft.DynamicQuantizeLSTM"),
        "unsupported op, which belongs to dynamic quantisation; expected static quantisation",
    ),
    "NonMaxSuppression": "unsupported op, which belongs to box decoding",
    "TopK": "unsupported op, which belongs to box decoding or ranking",
}


class Conversion(Problems):
    def __init__(self, storage: Storage, opset: int, constants: dict[str, Array], *, is_open: bool) -> None:
        super().__init__()
        self.storage, self.opset = storage, opset
        self.values: dict[str, Value | Lost] = dict(constants)
        self.first_failure: type[Exception] | None = None
        self.open_batch = OpenBatch() if is_open else None
        self.integers: set[str] = set()  # tensors of them that come from an input
        self._fixed = set(constants)
        self._raw: set[str] = set()  # the tensors that the Input layers give
        self._readers: Counter[str] = Counter()
        self.earlier = ConvertedNodes(storage, self._readers)

    def start(self, name: str, x: TensorView, *, integer: bool) -> None:
        self.values[name] = x
        self._raw.add(name)
        if integer:
            self.integers.add(name)

    def run(self, graph: onnx.GraphProto, outputs: Iterable[str]) -> None:
        nodes, readers = schedule(graph, outputs)
        self._readers.update(readers)
        for tensor in graph.initializer:
            if tensor.name in self._fixed:
                continue
            try:
                self.values[tensor.name] = self.storage.tensor(tensor)
            except Unsupported as error:
                self.values[tensor.name] = Lost.CONSTANT
                if tensor.name in readers:
                    self.note(f"initializer: {error}", tensor.name)
        with np.errstate(all="ignore"):
            for node in nodes:
                self._visit(node)

    def lookup(self, name: str, reader: str) -> Value | Lost:
        if name not in self.values:
            raise FormatError(f"{reader} reads the tensor {name!r}, which nothing defines")
        return self.values[name]

    def _visit(self, proto: onnx.NodeProto) -> None:
        kind, where = proto.op_type, label(proto)
        if proto.domain not in STANDARD_DOMAINS:
            kind = f"{proto.domain!s}.{kind!s}"
        inputs = [self.lookup(name, f"node {where!r}") if name else None for name in proto.input]
        constant = not any(
            isinstance(value, (TensorView, Pending)) or value is Lost.TENSOR for value in inputs
        )
        self.storage.count_operands(sum(isinstance(value, (TensorView, Pending)) for value in inputs))
        attributes = attributes_of(proto)
        op = (FOLDERS.get(kind) if constant else None) or CONVERTERS.get(kind)
        if kind == "If" and constant:
            op = Converter(self._branch, {"then_branch": onnx.GraphProto, "else_branch": onnx.GraphProto})
        problems = [_ADVICE.get(kind, "unsupported op")]
        if op:
            problems = [f"unsupported {text}" for text in op.objections(attributes)]
        if kind == "If" and any(value is Lost.TENSOR for value in inputs):
            problems = []  # what the condition would have been is not known
        if kind == "Gather" and [type(value) for value in inputs] == [np.ndarray, Lost] and not constant:
            problems = [EMBEDDING]  # as after a cast to integers
        results: list[Value] = []
        if op and not problems and not any(isinstance(value, Lost) for value in inputs):
            known = [value for value in inputs if not isinstance(value, Lost)]
            try:
                results = self._convert(
                    op, OnnxNode(proto, attributes, known, self.opset, self.storage, self._readers)
                )
            except FormatError:
                raise
            except (Unsupported, *MALFORMED) as error:
                self.first_failure = self.first_failure or type(error)
                problems = [str(error) if isinstance(error, Unsupported) else f"malformed: {error!r:.200}"]
        for problem in problems:
            self.note(f"{plain(kind)}: {problem}", where)
        lost = Lost.CONSTANT if (constant and kind != "If") or kind in MEASURING else Lost.TENSOR
        for index, name in enumerate(proto.output):
            self.values[name] = results[index] if index < len(results) else lost

    def _convert(self, op: Converter, node: OnnxNode) -> list[Value]:
        proto = node.proto
        if not self.integers.isdisjoint(proto.input):
            if proto.op_type in _MOVING:
                self.integers.update(proto.output)
            elif proto.op_type not in ("Cast", "CastLike", *MEASURING):
                raise Unsupported(
                    "it works on integers from the model's input; "
                    "expected a Cast to float first, or constants="
                )
        self.earlier.sources.note_inputs(node)
        counts_samples = self.open_batch and self.open_batch.reaches(node)
        first = next(iter(proto.input), "")
        if first in self._raw and self._readers[first] == 1 and not counts_samples:
            raw = absorb(node, node.view(), self.storage.model.producer_name == PRODUCER)
            if raw is not None:
                self._raw.add(proto.output[0])
                return [raw]
            if proto.op_type in ("Cast", "Identity"):
                self._raw.add(proto.output[0])
        converted = (
            on_integers(op, node) or recognise(self.earlier, node) or op.convert(aligned(self.earlier, node))
        )
        results = converted if isinstance(converted, list) else [converted]
        if proto.op_type != "If":
            node.refuse_outputs(len(results), "more than the op gives")
        if self.open_batch:
            self.open_batch.follow(op, node, results)
        self.earlier.follow(node, results)
        for name, value in zip(proto.output, results, strict=False):
            if isinstance(value, TensorView) and not value.step.name:
                value.step.name = name
        return results

    def _branch(self, node: OnnxNode) -> list[Any]:
        """An If that constants decide, or shapes, as PyTorch writes for `squeeze(dim)`."""
        graph = node.attributes["then_branch" if node.constant().item() else "else_branch"]
        if len(graph.output) != len(node.proto.output):
            raise Unsupported(f"a branch with {len(graph.output)} outputs; expected {len(node.proto.output)}")
        self.run(graph, (output.name for output in graph.output))
        return [self.lookup(output.name, "a branch of an If") for output in graph.output]
