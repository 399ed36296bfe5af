"""What a quantised model's integer input stands for, which only a later node says."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array
from timlpy._formats.onnx.file.storage import Storage
from timlpy._formats.onnx.quantized.quantized_tensors import (
    ON_INTEGERS,
    QuantParams,
    checked_params,
    takes_integers,
)


def input_params(
    storage: Storage, given: Mapping[str, Array], name: str, dtype: np.dtype[Any]
) -> QuantParams | None:
    """By the first node that dequantises the input, if one does."""
    graph = storage.model.graph
    if dtype.kind == "f" or not (names := _scale_and_zero_point(graph, name)):
        return None
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (
            node.op_type == "Constant"
            and node.output
            and [each.name for each in node.attribute[:1]] == ["value"]
        ):
            tensors[node.output[0]] = node.attribute[0].t
    if not all(each in given or each in tensors for each in names):
        return None
    scale, *zero = (given[each] if each in given else storage.tensor(tensors[each]) for each in names)
    return checked_params(scale, zero[0] if zero else np.zeros((), dtype))


def _scale_and_zero_point(graph: onnx.GraphProto, name: str) -> list[str]:
    readers = defaultdict(list)
    for node in graph.node:
        for index, each in enumerate(node.input):
            readers[each].append((node, index))
    waiting = [name]
    while waiting:
        for node, index in readers.pop(waiting.pop(), ()):
            if takes_integers(node.op_type):
                return list(filter(None, node.input[index + 1 : index + 3]))
            passed_on = range(len(node.input))[ON_INTEGERS.get(node.op_type, slice(0))]
            if node.op_type == "Relu" or index in passed_on:
                waiting += node.output
    return []
