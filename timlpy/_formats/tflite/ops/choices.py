"""Comparisons and SELECT, where they spell a function."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.choices import Compared, chosen, compared, opposite
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.nodes import Operand, TfliteNode, converts

_RELATIONS = {
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
}


def _real(node: TfliteNode, index: int) -> Operand:
    return node.floats(index) if node.is_constant(index) else node.view(index)


@converts(*_RELATIONS, has_any_types=True)
def _compare(node: TfliteNode) -> Compared:
    return compared(_RELATIONS[node.kind], _real(node, 0), _real(node, 1))


@converts("LOGICAL_NOT")
def _not(node: TfliteNode) -> Compared:
    return opposite(node.value(0))


@converts("SELECT", "SELECT_V2")
def _select(node: TfliteNode) -> TensorView:
    condition = node.value(0)
    if not isinstance(condition, (Compared, np.ndarray)):
        raise Unsupported("a condition that is an input; expected a comparison with a number")
    y = chosen(node.file, condition, _real(node, 1), _real(node, 2))
    if isinstance(condition, np.ndarray):
        return y
    if node.kind == "SELECT" and len(condition.shape) not in (0, y.ndim):
        raise Unsupported("a condition for each row; expected one for each value")
    return node.kept(y) if y.step.kind == "Maximum" or y.step.is_function("relu") else y
