"""Which of the file's named tensors each constant is made of, through the ops that only move values."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.tensors.views import Value
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.nodes import OnnxNode

_MOVES = {
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Gather", "Expand", "Tile"),
}
_CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "Neg", "Abs", "Clip", "Pad"}
_COMBINATIONS = {"Concat", "Add", "Sub", "Mul", "Div"}
_MOST_SOURCES = 8  # a bidirectional layer's biases are four
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_SIGNED = re.compile(
    r"^\S+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*)'(?: persistent=True|( persistent=False))?$", re.M
)
_ANONYMOUS = re.compile(r"onnx::.*|\d+|_v_\d+|val_\d+|/.*")
_LEARNED = re.compile(r"(.+\.)?(weight|bias|gamma|beta|layer_scale)")


class Source(NamedTuple):
    name: str
    values: Array


class Sources:
    """PyTorch's newer exporter lists the module's tensors. From the older one, the names must tell."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.from_pytorch = model.producer_name == "pytorch"
        self.are_ours = model.producer_name == PRODUCER
        self.stored = {tensor.name for tensor in graph.initializer}
        self.read: dict[str, Source] = {}  # the named tensors that some node reads
        self._of: dict[str, tuple[Source, ...]] = {}
        self._roots: dict[str, tuple[Source, ...]] = {}
        self._first_states: set[str] = set()  # a module stores one in order to learn it
        signature = "".join(str(entry.value) for entry in graph.metadata_props if entry.key == _SIGNATURE)
        signed = _SIGNED.findall(signature)
        self._kinds = {
            name: kind for kind, name, passing in signed if kind != "CONSTANT_TENSOR" and not passing
        }
        self._is_signed = bool(signature)
        # The optimiser leaves a mark or new tensors. Without it, what is missing was never used.
        is_optimised = not self.stored <= {name for _, name, _ in signed} or any(
            str(entry.key).startswith("pkg.onnxscript.rewriter")
            for node in graph.node
            for entry in node.metadata_props
        )
        self.lost = [
            name
            for name in self._kinds
            if is_optimised and name not in self.stored and not name.endswith("num_batches_tracked")
        ]

    def of(self, tensor: str) -> tuple[Source, ...]:
        return self._of.get(tensor, ())

    def roots_of(self, tensor: str) -> tuple[Source, ...]:
        """The same, also through ops that change values."""
        return self._roots.get(tensor, ())

    def is_named(self, name: str) -> bool:
        """Whether a source has the name of a module's parameter or buffer."""
        return name in self._kinds if self._is_signed else not _ANONYMOUS.fullmatch(name)

    def is_folded(self, name: str) -> bool:
        """Whether the older exporter computed a source from the module's tensors."""
        return not self._is_signed and (name.startswith("onnx::") or (self.from_pytorch and name.isdigit()))

    def is_parameter(self, tensor: str) -> bool:
        """Whether a tensor is one of a module's parameters, as far as the file tells."""
        return len(sources := self.of(tensor)) == 1 and self.learns(sources[0].name)

    def learns(self, name: str) -> bool:
        if self._is_signed:
            return self._kinds.get(name) == "PARAMETER"
        is_usual = name in self._first_states or bool(_LEARNED.fullmatch(name))
        return name.endswith(".weight") or (self.from_pytorch and is_usual)

    def add_inputs(self, node: OnnxNode) -> None:
        for name, value in zip(node.proto.input, node.inputs, strict=False):
            if name in self.stored and isinstance(value, np.ndarray):
                self._add(name, value)
        if node.proto.op_type in ("LSTM", "GRU", "RNN"):
            self._first_states.update(each.name for name in node.proto.input[5:7] for each in self.of(name))

    def follow(self, node: OnnxNode, results: list[Value]) -> None:
        proto = node.proto
        if not results or not isinstance(results[0], np.ndarray):
            return
        kind, name = proto.op_type, proto.output[0]
        # PyTorch stores equal tensors once, and names the others by an Identity.
        is_twin = self.from_pytorch and kind == "Identity" and proto.input[0] in self.stored
        if (is_twin and self.is_named(name)) or (kind == "Constant" and not self.from_pytorch):
            self._add(name, results[0])
            return
        inputs = proto.input if kind in _COMBINATIONS else proto.input[:1]
        if kind in _MOVES or kind == "Concat":
            self._of.update(dict.fromkeys(proto.output, _distinct(map(self.of, inputs))))
        if kind in _MOVES or kind in _CONVERSIONS or kind in _COMBINATIONS:
            self._roots.update(dict.fromkeys(proto.output, _distinct(map(self.roots_of, inputs))))

    def _add(self, name: str, values: Array) -> None:
        if isinstance(name, str):  # protobuf gives bytes for a name that is not UTF-8
            self.read[name] = Source(name, values)
            self._of[name] = self._roots[name] = (self.read[name],)


def _distinct(groups: Iterable[tuple[Source, ...]]) -> tuple[Source, ...]:
    found = {source.name: source for group in groups for source in group}
    return tuple(found.values())[:_MOST_SOURCES]
