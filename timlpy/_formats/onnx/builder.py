"""An ONNX model under construction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

OPSET = 17
IR_VERSION = 8  # the one that came with the opset, so that older runtimes open the file
PRODUCER = "timlpy"


class Builder:
    """Adds nodes and constants, and names their tensors after `scope`, the layer being written."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
        self.model.opset_import.add(domain="", version=OPSET)
        self.model.graph.name = PRODUCER
        self.scope = ""
        self._taken = set(reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._transposed: dict[str, tuple[str, Sequence[int]]] = {}

    def _fresh(self, wanted: str) -> str:
        name, ordinal = wanted, 1
        while name in self._taken:
            ordinal += 1
            name = f"{wanted}_{ordinal}"
        self._taken.add(name)
        return name

    def constant(self, key: str, values: ArrayLike, dtype: type = np.float32) -> str:
        name = self._fresh(f"{self.scope}.{key}")
        self.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, key: str, values: Sequence[int]) -> str:
        return self.constant(key, values, np.int64)

    def node(self, op: str, *inputs: str, output: int = 0, **attributes: Any) -> str:
        """Add a node, and return the name of its output number `output`; earlier ones are left out."""
        name = self._fresh(f"{self.scope}/{op}")
        self._nodes.append(onnx.helper.make_node(op, inputs, [""] * output + [name], name, **attributes))
        return name

    def reshape(self, tensor: str, sample: Sequence[int]) -> str:
        return self.node("Reshape", tensor, self.integers("shape", [-1, *sample]))

    def transpose(self, tensor: str, axes: Sequence[int]) -> str:
        """Transpose, merging with a transposition just before, as between two LSTMs or 1-D convolutions."""
        if tensor in self._transposed:
            tensor, first = self._transposed[tensor]
            axes = [first[axis] for axis in axes]
        if list(axes) == sorted(axes):
            return tensor
        result = self.node("Transpose", tensor, perm=list(axes))
        self._transposed[result] = tensor, axes
        return result

    def finish(self, names: dict[str, str], outputs: Sequence[str]) -> None:
        """Give tensors their final `names`, and keep the nodes that lead to the (renamed) `outputs`."""
        needed, kept = set(outputs), []
        for node in reversed(self._nodes):
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(tensor, tensor) for tensor in tensors]
            if node.output[-1] in needed:
                needed.update(node.input)
                kept.append(node)
        self.model.graph.node.extend(reversed(kept))
