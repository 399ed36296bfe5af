"""QuantizeLinear, DequantizeLinear, and the ops that are a float op between the two."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.views import TensorView, Value, axis_of
from timlpy._formats.onnx.file.storage import dtype_of, element_of
from timlpy._formats.onnx.nodes import CONVERTERS, FLAG, FOLDERS, OnnxNode, converts
from timlpy._formats.onnx.ops.windows import CONV, WINDOW
from timlpy._formats.onnx.quantized.quantized_tensors import (
    QuantizedTensor,
    QuantParams,
    checked_params,
    real_constant,
    real_view,
    rounded_to,
)

_THEIRS = "com.microsoft."


def _zero_points(node: OnnxNode, at: int, dtype: np.dtype[Any]) -> Array:
    """They follow the scale, which is input `at`."""
    return node.constant(at + 1) if node.has(at + 1) else np.zeros((), dtype)


def _params(node: OnnxNode, at: int, dtype: np.dtype[Any]) -> QuantParams:
    """That of a map. Without a zero point, it has this `dtype`."""
    return checked_params(node.floats(at), _zero_points(node, at, dtype))


def _along(node: OnnxNode, numbers: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Scales or zero points, so that they broadcast over a constant of this shape."""
    if numbers.size == 1:
        return numbers.reshape(())
    axis = axis_of(axis, len(shape))
    if block := node.attributes.get("block_size"):
        node.file.spend(shape, numbers.itemsize)
        return np.asarray(numbers.take(np.arange(shape[axis]) // block, axis))
    if numbers.size != shape[axis]:
        raise Unsupported(f"{numbers.size} scales or zero points for axis {axis} of the shape {shape}")
    return numbers.reshape(-1, *[1] * (len(shape) - axis - 1))


def _real(node: OnnxNode, index: int, axis: int = 1) -> Array | TensorView:
    """What an input stands for, by the scale and the zero point after it."""
    x = node.value(index)
    if isinstance(x, np.ndarray):
        numbers = node.floats(index + 1), _zero_points(node, index + 1, x.dtype)
        return real_constant(node.file, x, *(_along(node, each, x.shape, axis) for each in numbers))
    if not isinstance(x, QuantizedTensor):
        raise Unsupported(f"input {index} is not quantised; expected integers of 8 or 16 bits")
    params = _params(node, index + 1, x.params.dtype)
    if params.dtype != x.params.dtype:
        raise Unsupported(f"a zero point of {params.dtype} for a tensor of {x.params.dtype}")
    return real_view(node.file, x, params)


def _integers(node: OnnxNode, y: Array | TensorView, at: int, dtype: np.dtype[Any]) -> Value:
    """`y`, quantised by the scale at input `at`."""
    if isinstance(y, TensorView):
        y.step.name = y.step.name or node.proto.output[0]
        return rounded_to(y, _params(node, at, dtype))
    zeros, axis = _zero_points(node, at, dtype), node.attributes.get("axis", 1)
    limits = element_of(zeros.dtype)
    numbers = [_along(node, each, y.shape, axis) for each in (node.floats(at), zeros)]
    node.file.spend(y.shape, zeros.itemsize)
    integers = node.file.by_pieces(
        lambda x, scale, zero: (np.rint(x / scale) + zero).clip(limits.low, limits.high),
        zeros.dtype,
        y,
        *numbers,
    )
    return integers.view(zeros.dtype)


_LINEAR = {"axis": int, "block_size": lambda size: isinstance(size, int) and size >= 0, "output_dtype": int}


@converts("QuantizeLinear", _THEIRS + "QuantizeLinear", **_LINEAR, saturate=FLAG, precision=(0, 1))
def _quantize(node: OnnxNode) -> Value:
    dtype = dtype_of(node.attributes.get("output_dtype") or onnx.TensorProto.UINT8)
    return _integers(node, node.tensor(), 1, dtype)


@converts("DequantizeLinear", _THEIRS + "DequantizeLinear", **_LINEAR)
def _dequantize(node: OnnxNode) -> Value:
    return _real(node, 0, node.attributes.get("axis", 1))


def _float_op(node: OnnxNode, op: str, *inputs: Array | TensorView | None) -> Array | TensorView:
    """The result of an ordinary op with the node's attributes. It moves channels that come last."""
    operands, is_turned = list[Value | None](inputs), bool(node.attributes.get("channels_last"))
    if is_turned and (x := inputs[0]) is not None:
        operands[0] = x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))
    proto = onnx.NodeProto(op_type=op, input=[""] * len(inputs))
    is_constant = not any(isinstance(each, TensorView) for each in inputs)
    converter = (FOLDERS.get(op) if is_constant else None) or CONVERTERS[op]
    result = converter.convert(dataclasses.replace(node, proto=proto, inputs=operands))
    assert not isinstance(result, list)
    y = dataclasses.replace(node, inputs=[result]).tensor()
    return y.transpose((0, *range(2, y.ndim), 1)) if is_turned else y


def _ended(node: OnnxNode, y: Array | TensorView, at: int, first: int = 0) -> Value:
    """Without a zero point, a result has the type of the first operand."""
    x = node.value(first)
    dtype = x.params.dtype if isinstance(x, QuantizedTensor) else node.constant(first).dtype
    return _integers(node, y, at, dtype)


def _bias(node: OnnxNode, index: int) -> Array | None:
    """It has the scale of the sums, whose factors have theirs at inputs 1 and 4."""
    if not node.has(index):
        return None
    scales = node.floats(1).reshape(-1) * node.floats(4).reshape(-1)
    node.file.spend(np.broadcast_shapes(node.constant(index).shape, scales.shape))
    return np.asarray(node.floats(index) * scales)


@converts("QLinearConv", **CONV)
@converts(_THEIRS + "QLinearConv", **CONV, channels_last=FLAG)
def _conv(node: OnnxNode) -> Value:
    return _ended(node, _float_op(node, "Conv", _real(node, 0), _real(node, 3, 0), _bias(node, 8)), 6)


@converts("QLinearMatMul")
def _matmul(node: OnnxNode) -> Value:
    return _ended(node, _float_op(node, "MatMul", _real(node, 0, -2), _real(node, 3, -1)), 6)


@converts(_THEIRS + "QGemm", alpha=float, transA=FLAG, transB=FLAG)
def _gemm(node: OnnxNode) -> Value:
    get = node.attributes.get
    operands = _real(node, 0), _real(node, 3, 0 if get("transB") else 1), _bias(node, 6)
    scaled = dataclasses.replace(node, attributes={**node.attributes, "beta": get("alpha", 1.0)})
    y = _float_op(scaled, "Gemm", *operands)
    return _ended(node, y, 7) if node.has(7) else y


def _op_of(node: OnnxNode) -> str:
    return str(node.proto.op_type).removeprefix("QLinear")


@converts(_THEIRS + "QLinearAdd", _THEIRS + "QLinearMul")
def _binary(node: OnnxNode) -> Value:
    return _ended(node, _float_op(node, _op_of(node), _real(node, 0), _real(node, 3)), 6)


@converts(_THEIRS + "QLinearConcat", axis=int)
def _concat(node: OnnxNode) -> Value:
    parts = [_real(node, index) for index in range(2, len(node.inputs), 3)]
    return _ended(node, _float_op(node, "Concat", *parts), 0, first=2)


@converts(_THEIRS + "QLinearSigmoid")
@converts(_THEIRS + "QLinearLeakyRelu", alpha=float)
@converts(_THEIRS + "QLinearSoftmax", axis=int, opset=int)
@converts(_THEIRS + "QLinearGlobalAveragePool", channels_last=FLAG)
@converts(
    _THEIRS + "QLinearAveragePool", **WINDOW, ceil_mode=FLAG, count_include_pad=FLAG, channels_last=FLAG
)
def _unary(node: OnnxNode) -> Value:
    # QLinearSoftmax says which opset's Softmax it is, but its default axis is always the last.
    own = dataclasses.replace(
        node, attributes={"axis": -1, **node.attributes}, opset=node.attributes.get("opset", node.opset)
    )
    return _ended(node, _float_op(own, _op_of(node), _real(node, 0)), 3)
