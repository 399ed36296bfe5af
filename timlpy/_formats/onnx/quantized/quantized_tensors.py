"""A quantised model's integer tensors. They are converted as real values, with a step for each rounding."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
)
from timlpy._formats.importing.tensors.scaling import affine, clip
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.onnx.file.storage import Storage, dtype_of, element_of
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._numbers.formats import INT8, INT16, real_range

ROUND = "Round"  # the kind of a step that integer_steps.py replaces

_MAPS = {"int8": INT8, "uint8": INT8, "int16": INT16, "uint16": INT16}
_SMALLEST_SCALE, _LARGEST_SCALE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_ON_INTEGERS = {  # ops whose results are among their operands, or between them; and which inputs those are
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), slice(1)),
    **dict.fromkeys(("Slice", "Split", "Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"), slice(1)),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool", "ReduceMax", "Resize", "Upsample"), slice(1)),
    **dict.fromkeys(("Concat", "Max", "Min", "Clip"), slice(None)),
    "Pad": slice(0, 3, 2),
}


class QuantParams(NamedTuple):
    """An integer q of `dtype` stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    @property
    def signed(self) -> QuantizedType:
        """The same real values as signed integers."""
        element = _MAPS[self.dtype.name]
        shift = element.low if self.dtype.kind == "u" else 0
        return QuantizedType(self.scale, self.zero_point + shift, element)

    @property
    def is_held(self) -> bool:
        """Whether a layer can have these integers. Our 16-bit maps have no zero point."""
        return self.signed.element == INT8 or not self.signed.zero_point


@dataclasses.dataclass
class QuantizedTensor(Pending):
    """A tensor of integers. Its `source` has the real values that they stand for."""

    source: TensorView
    params: QuantParams

    def __post_init__(self) -> None:
        self.shape = self.source.shape

    def force(self, allowance: Allowance) -> TensorView:
        return affine(allowance, self.source, 1 / self.params.scale, self.params.zero_point)


class Dequantized(np.ndarray[Any, Any]):
    """Real weights that remember their `scales` and whether they had 4 bits, as do their views."""

    scales: Array | None
    has_4_bits: bool

    def __array_finalize__(self, origin: Any) -> None:
        self.scales = getattr(origin, "scales", None)
        self.has_4_bits = getattr(origin, "has_4_bits", False)


def checked_params(scales: Array, zeros: Array) -> QuantParams:
    """That of a map."""
    name = element_of(zeros.dtype).name if zeros.dtype.kind in "iu" else zeros.dtype.name
    if name not in _MAPS:
        raise Unsupported(f"maps of {name}; expected integers of 8 or 16 bits")
    if scales.size != 1 or zeros.size != 1:
        raise Unsupported(f"a map with {max(scales.size, zeros.size)} scales; only weights may have several")
    if not _SMALLEST_SCALE <= scales.item() <= _LARGEST_SCALE:
        raise Unsupported(f"a scale of {scales.item():g}; expected a positive number")
    return QuantParams(float(np.float32(scales.item())), zeros.item(), zeros.dtype)


def _takes_integers(op: str) -> bool:
    """Whether an op's integer inputs are each followed by their scale and zero point."""
    return op.startswith("QLinear") or op in ("DequantizeLinear", "QGemm")


def rounded_to(x: TensorView, params: QuantParams) -> QuantizedTensor:
    """Values that no layer can round so are only cut to the range."""
    if not params.is_held:
        return QuantizedTensor(clip(x, *real_range(params.signed.pair, INT16)), params)
    return QuantizedTensor(x.of(x.step.then(ROUND, numbers=params.signed)), params)


def real_view(allowance: Allowance, x: QuantizedTensor, params: QuantParams) -> TensorView:
    """What the integers stand for to a reader, whose scale and zero point need not be their producer's."""
    if x.params == params:
        return x.source
    shift = params.scale * (x.params.zero_point - params.zero_point)
    return rounded_to(affine(allowance, x.source, params.scale / x.params.scale, shift), params).source


def _real(stored: Array, scales: Array, zeros: Array) -> Array:
    return np.asarray((stored.astype(np.float64) - zeros) * scales)


def real_constant(allowance: Allowance, integers: Array, scales: Array, zeros: Array) -> Array:
    allowance.count_bytes_as_floats()
    allowance.spend(integers.shape)
    values = allowance.by_pieces(_real, np.float32, integers, scales, zeros).view(Dequantized)
    values.scales = scales.reshape(-1)
    values.has_4_bits = integers.dtype.kind in "iu" and element_of(integers.dtype).is_packed
    return values


def on_integers(op: Converter, node: OnnxNode) -> Value | list[Value] | None:
    """The result of an ordinary op that reads quantised integers, or None if it reads none."""
    kind = node.proto.op_type
    x = next((value for value in node.inputs if isinstance(value, QuantizedTensor)), None)
    if x is None or kind in ("Shape", "Size") or _takes_integers(kind):
        return None
    params, inputs = x.params, list(node.inputs)
    if op.gives_indices:  # the real values are in the same order
        return op.convert(dataclasses.replace(node, inputs=[x.source]))
    if kind == "Cast":
        if dtype_of(node.attributes.get("to", 0)) == params.dtype:  # as PyTorch writes
            return x
        return op.convert(dataclasses.replace(node, inputs=[x.force(node.file)]))
    if kind == "Relu":
        return rounded_to(clip(x.source, -params.scale * params.zero_point, np.inf), params)
    if kind not in _ON_INTEGERS:
        raise Unsupported("it works on quantised integers; expected a DequantizeLinear first")
    if kind == "Pad" and not node.has(2):
        inputs[2:3] = [np.zeros((), params.dtype)]
    for index in range(len(inputs))[_ON_INTEGERS[kind]]:
        if isinstance(value := inputs[index], QuantizedTensor):
            inputs[index] = real_view(node.file, value, params)
        elif isinstance(value, np.ndarray):
            inputs[index] = real_constant(node.file, value, *map(np.array, params[:2]))
    results = op.results(dataclasses.replace(node, inputs=inputs))
    return [rounded_to(dataclasses.replace(node, inputs=[y]).view(), params) for y in results]


def input_params(
    storage: Storage, given: Mapping[str, Array], name: str, dtype: np.dtype[Any]
) -> QuantParams | None:
    """What an integer input stands for, by the first node that dequantises it, if one does."""
    graph = storage.model.graph
    if dtype.kind == "f" or not (names := _scale_and_zero_point(graph, name)):
        return None
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        has_tensor = node.attribute and node.attribute[0].name == "value"
        if node.op_type == "Constant" and node.output and has_tensor:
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
            if _takes_integers(node.op_type):
                return list(filter(None, node.input[index + 1 : index + 3]))
            passed_on = range(len(node.input))[_ON_INTEGERS.get(node.op_type, slice(0))]
            if node.op_type == "Relu" or index in passed_on:
                waiting += node.output
    return []
