"""The arithmetic on shapes and weights that converters leave in a graph."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported, check_rank
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.nodes import TfliteNode, converts, folds

_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "CEIL": np.ceil,
    "DIV": np.divide,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "NOT_EQUAL": np.not_equal,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "ROUND": np.round,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SQRT": np.sqrt,
    "SUB": np.subtract,
    **dict.fromkeys(("CAST", "QUANTIZE"), np.asarray),
}
_REDUCING: dict[str, Callable[..., Array]] = {
    "REDUCE_PROD": np.prod,
    "SUM": np.sum,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
}


@folds("DEQUANTIZE")
def _real(node: TfliteNode, index: int = 0) -> Array:
    return node.floats(index) if len(node.described(index).scales) else node.constant(index)


@folds(*_ARITHMETIC)
def _arithmetic(node: TfliteNode) -> Array:
    function = _ARITHMETIC[node.kind]
    operands = [_real(node, index) for index in range(getattr(function, "nin", 1))]
    node.file.spend(np.broadcast_shapes(*(operand.shape for operand in operands)), 32)  # with its temporaries
    values = function(*operands)
    if activation := node.option("FusedActivationFunction"):
        values = np.clip(values, *schema.FUSED_CLAMPS[schema.ACTIVATIONS[activation]])
    return node.output.stored(values)


@folds(*_REDUCING)
def _reduce(node: TfliteNode) -> Array:
    node.file.spend(node.constant().shape, 8)
    return node.output.stored(
        _REDUCING[node.kind](_real(node, 0), tuple(node.integers(1)), keepdims=node.option("KeepDims"))
    )


@folds("SELECT_V2")
def _select(node: TfliteNode) -> Array:
    operands = [_real(node, index) for index in range(3)]
    node.file.spend(np.broadcast_shapes(*(operand.shape for operand in operands)), 16)
    return node.output.stored(np.where(*operands))


@folds("DENSIFY")
def _densify(node: TfliteNode) -> Array:
    """A sparse constant is dense once it is read."""
    return node.constant()


@folds("FILL")
def _fill(node: TfliteNode) -> Array:
    check_rank(shape := node.integers(0))
    node.file.spend(shape, 1)
    return np.broadcast_to(node.constant(1).reshape(()), shape)


@folds("RANGE")
def _range(node: TfliteNode) -> Array:
    return node.output.stored(node.range_of_inputs())


@folds("BROADCAST_ARGS")
def _broadcast_args(node: TfliteNode) -> Array:
    return node.output.stored(np.array(np.broadcast_shapes(node.integers(0), node.integers(1))))


@converts("ZEROS_LIKE")
def _zeros_like(node: TfliteNode) -> Array:
    if len(node.output.scales) > 1:
        raise Unsupported("several scales; expected one")
    node.file.spend(node.tensor().shape, 1)
    return np.broadcast_to(node.output.stored(np.zeros(())), node.tensor().shape)


@converts("SHAPE")
def _shape(node: TfliteNode) -> Array:
    return np.array(node.tensor().shape, np.int64)


@converts("RANK")
def _rank(node: TfliteNode) -> Array:
    return np.array(node.tensor().ndim)
