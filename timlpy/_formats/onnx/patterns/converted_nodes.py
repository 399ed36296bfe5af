"""The nodes that have been converted, for what must look back: idioms, and the names of weights."""

from __future__ import annotations

from collections.abc import Mapping

from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.onnx.file.storage import Storage
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.quantized.quantized_tensors import QuantizedTensor
from timlpy._formats.onnx.weight_names.sources import Sources


class ConvertedNodes:
    def __init__(self, storage: Storage, readers: Mapping[str, int]) -> None:
        self.readers = readers  # how many each tensor has
        self.producers: dict[str, OnnxNode] = {}  # by tensor
        self.places: dict[str, int] = {}  # a tensor's is higher than those of the ones it is made from
        self.sources = Sources(storage.model)
        self._seen: set[Step] = set()

    def follow(self, node: OnnxNode, results: list[Value]) -> None:
        """Note a node, and in its new steps which tensors their weights may be."""
        for name in node.proto.output:
            self.producers[name], self.places[name] = node, len(self.places)
        self.sources.follow(node, results)
        views = [result.source if isinstance(result, QuantizedTensor) else result for result in results]
        waiting = [view.step for view in views if isinstance(view, TensorView)]
        while waiting:
            if (step := waiting.pop()) not in self._seen:
                self._seen.add(step)
                waiting += step.inputs
                if step.weights and not step.reads:
                    step.reads = _reads(node, step)


def _reads(node: OnnxNode, step: Step) -> dict[str, tuple[str, ...]]:
    kind, names = node.proto.op_type, tuple(node.proto.input)
    if step.kind == "Scale":  # its other half is ones or zeros, which an untrained weight may be too
        return {"weight" if kind == "Mul" else "bias": names[2:] if kind == "Gemm" else names}
    if kind in ("QLinearConv", "QLinearMatMul", "QGemm"):
        return {"weight": names[3:4]}
    if step.kind == "BatchNorm":
        return {key: (name,) for key, name in zip(step.weights, names[1:], strict=False)}
    return {key: names[2:] if key == "bias" else names[:2] for key in step.weights}
