"""What takes several nodes in a file, and one layer here. Each is recognised at its last node."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.patterns.choices import spelled_choice, spelled_softplus
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes
from timlpy._formats.onnx.patterns.gelu import Unfinished, permutation, spelled_gelu
from timlpy._formats.onnx.patterns.probes import ARITHMETIC, computed
from timlpy._formats.onnx.patterns.spelled_norms import spelled_norm
from timlpy._formats.onnx.patterns.standardised import Standardised, varying_axes

_ENDINGS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
_IDLE = {"Add": 0, "Mul": 1}


def recognise(earlier: ConvertedNodes, node: OnnxNode) -> Value | None:
    """The node's result, if it ends or continues an idiom."""
    op, tensors = node.proto.op_type, [node.value(index) for index in computed(node)]
    only = tensors[0] if len(tensors) == 1 else None
    if isinstance(only, Standardised) and (longer := only.followed_by(node, earlier)):
        return longer
    if choice := spelled_choice(node):
        return choice
    if op in _ENDINGS and (found := spelled_gelu(earlier, node) or spelled_norm(earlier, node)):
        return found
    if op == "Where":
        return spelled_softplus(earlier, node)
    if op in _IDLE and isinstance(only, TensorView) and _is_state(only.step):
        # Exporters add a zero to keep an unused input in the file. It must not hide a state.
        number = node.constant(int(node.inputs[0] is only))
        return only if number.shape in ((), (1,)) and number.item() == _IDLE[op] else None
    unfinished = next((each for each in tensors if isinstance(each, Unfinished)), None)
    if unfinished and op in ARITHMETIC:
        shapes = (node.value(index).shape for index in range(len(node.inputs)))
        return Unfinished(unfinished.source, np.broadcast_shapes(*shapes))
    if unfinished and op == "Transpose":
        return Unfinished(unfinished.source, tuple(unfinished.shape[axis] for axis in permutation(node)))
    return None


def _is_state(step: Step) -> bool:
    while step.kind in ("Concat", "Reshape", "Transpose"):
        step = step.inputs[0]
    return step.kind == "FinalState"


def aligned(earlier: ConvertedNodes, node: OnnxNode) -> OnnxNode:
    """An untrained factor or shift has equal values, so its shape alone says which axes are its channels."""
    if node.proto.op_type not in ("Add", "Mul") or len(node.inputs) != 2 or len(sides := computed(node)) != 1:
        return node
    side, inputs = sides[0], list(node.inputs)
    if not earlier.sources.is_parameter(node.proto.input[1 - side]):
        return node
    x = node.view(side)
    inputs[side] = x.by_channel(axes) if (axes := varying_axes(x, node.constant(1 - side))) else x
    return replace(node, inputs=inputs)
