"""Constants, and the arithmetic on shapes and weights that exporters leave in a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported, check_rank
from timlpy._formats.importing.tensors.views import axis_of
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, folds, integer_list
from timlpy._support.mapped import PIECE_VALUES


def _divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)  # ONNX rounds towards zero


_ARITHMETIC: dict[str, tuple[int, Callable[..., Array]]] = {  # by op: how many inputs, and the function
    "Abs": (1, np.abs),
    "Ceil": (1, np.ceil),
    "Exp": (1, np.exp),
    "Floor": (1, np.floor),
    "Cos": (1, np.cos),
    "Log": (1, np.log),
    "Relu": (1, lambda x: np.maximum(x, 0)),
    "Round": (1, np.round),
    "Sigmoid": (1, lambda x: 1 / (1 + np.exp(-x))),
    "Sign": (1, np.sign),
    "Sin": (1, np.sin),
    "Softplus": (1, lambda x: np.logaddexp(x, 0)),
    "Tanh": (1, np.tanh),
    "Neg": (1, np.negative),
    "Not": (1, np.logical_not),
    "Reciprocal": (1, np.reciprocal),
    "Sqrt": (1, np.sqrt),
    "Add": (2, np.add),
    "And": (2, np.logical_and),
    "Div": (2, _divide),
    "Equal": (2, np.equal),
    "Greater": (2, np.greater),
    "GreaterOrEqual": (2, np.greater_equal),
    "Less": (2, np.less),
    "LessOrEqual": (2, np.less_equal),
    "Mul": (2, np.multiply),
    "Or": (2, np.logical_or),
    "Pow": (2, lambda base, exponent: np.power(base, exponent).astype(base.dtype)),
    "Sub": (2, np.subtract),
    "Where": (3, np.where),
}
_ACCUMULATING = {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}
_REDUCING: dict[str, Callable[..., Array]] = {
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceMean": np.mean,
    "ReduceL2": lambda values, axes, keepdims: np.sqrt(np.sum(values * values, axes, keepdims=keepdims)),
}


def _elementwise(node: OnnxNode, function: Callable[..., Array], count: int) -> Array:
    """`function` of the first `count` inputs. A result as large as a weight is made piece by piece."""
    operands = [node.constant(index) for index in range(count)]
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    node.file.spend(shape, 8 * count)  # the widest result, and its temporaries
    if math.prod(shape) <= PIECE_VALUES:
        return np.asarray(function(*operands))
    spread = [np.broadcast_to(operand, shape) for operand in operands]
    dtype = function(*(operand.flat[:1] for operand in spread)).dtype
    return node.file.by_pieces(function, dtype, *spread)


@folds(*_ARITHMETIC)
def _arithmetic(node: OnnxNode) -> Array:
    count, function = _ARITHMETIC[node.proto.op_type]
    return _elementwise(node, function, count)


@folds(*_ACCUMULATING)
def _accumulate(node: OnnxNode) -> Array:
    function = _ACCUMULATING[node.proto.op_type]
    return _elementwise(node, lambda *terms: functools.reduce(function, terms), len(node.inputs))


@folds("Clip", min=float, max=float)
def _clip(node: OnnxNode) -> Array:
    low, high = node.number("min", 1, -math.inf), node.number("max", 2, math.inf)
    return _elementwise(node, lambda x: np.minimum(np.maximum(x, low), high).astype(x.dtype), 1)


@folds("Softmax", axis=int)
def _softmax(node: OnnxNode) -> Array:
    """The learned shares of a weighted sum of branches."""
    values = node.constant()
    node.file.spend(values.shape, 24)
    axis = axis_of(node.attributes.get("axis", 1 if node.opset < 13 else -1), values.ndim)
    axes = tuple(range(axis, values.ndim)) if node.opset < 13 else axis
    powers = np.exp(values - values.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True))


@folds("NonZero")
def _nonzero(node: OnnxNode) -> Array:
    """Before opset 11, PyTorch writes `arange` with this."""
    node.file.spend(node.constant().shape, 16 * node.constant().ndim)
    return np.array(np.nonzero(node.constant()), np.int64)


@folds("Mod", fmod=FLAG)
def _mod(node: OnnxNode) -> Array:
    return _elementwise(node, np.fmod if node.attributes.get("fmod") else np.mod, 2)


@folds(*_REDUCING, axes=integer_list, keepdims=FLAG, noop_with_empty_axes=FLAG)
def _reduce(node: OnnxNode) -> Array:
    values = node.constant()
    node.file.spend(values.shape, values.itemsize)
    default = () if node.attributes.get("noop_with_empty_axes") else None
    axes = tuple(node.integers("axes", 1, ())) or default
    keep = bool(node.attributes.get("keepdims", 1))
    return np.asarray(_REDUCING[node.proto.op_type](values, axes, keepdims=keep), values.dtype)


@folds(
    "Constant",
    value=onnx.TensorProto,
    value_int=int,
    value_ints=integer_list,
    value_float=float,
    value_floats=list,
)
def _constant(node: OnnxNode) -> Array:
    ((name, value),) = node.attributes.items()
    if name == "value":
        return node.file.tensor(value)
    return np.array(value, np.int64 if "int" in name else np.float32)


@folds("ConstantOfShape", value=onnx.TensorProto)
def _constant_of_shape(node: OnnxNode) -> Array:
    shape = node.integers("shape", 0)
    given = node.attributes.get("value")
    value = np.zeros((), np.float32) if given is None else node.file.tensor(given).reshape(())
    check_rank(shape)
    if 0 in shape:
        node.file.spend(shape)
    return np.broadcast_to(value, shape)  # free, until an op computes with it


@folds("Range")
def _range(node: OnnxNode) -> Array:
    return np.asarray(node.range_of_inputs(), node.constant().dtype)


@folds("Tile")
def _tile(node: OnnxNode) -> Array:
    values, repeats = node.constant(), node.integers("repeats", 1)
    node.file.spend([max(size, 1) * count for size, count in zip(values.shape, repeats, strict=True)], 16)
    return np.tile(values, repeats)


@folds("MatMul")
def _matmul(node: OnnxNode) -> Array:
    """An unrolled LSTM multiplies its zero state by its weights."""
    left, right = node.constant(0), node.constant(1)
    if left.ndim < 2 or right.ndim != 2:
        raise Unsupported(f"constants of shapes {left.shape} and {right.shape}; expected matrices times one")
    result = *left.shape[:-1], right.shape[1]
    node.file.spend(result, 8)
    node.file.spend(left.shape, 1)
    if not left.any():
        return np.zeros(result, left.dtype)
    node.file.spend([*result, len(right)], 1)  # a multiply-add takes as long as a byte of arithmetic
    return np.asarray(left @ right)


@folds("Gather", axis=int)
def _gather(node: OnnxNode) -> Array:
    values, indices = node.constant(0), node.constant(1)
    axis = axis_of(node.attributes.get("axis", 0), values.ndim)
    if indices.dtype.kind != "i":
        raise Unsupported(f"indices of type {indices.dtype}; expected integers")
    node.file.spend(values.shape[:axis] + indices.shape + values.shape[axis + 1 :], 8)
    picks: tuple[Any, ...] = (*[slice(None)] * axis, indices)
    return np.asarray(values[picks])


@converts("Shape", start=int, end=int)
def _shape(node: OnnxNode) -> Array:
    return np.array(node.value(0).shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)


@converts("Size")
def _size(node: OnnxNode) -> Array:
    return np.array(math.prod(node.value(0).shape), np.int64)
