"""GELU, as one op or spelled out with Erf or Tanh."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Unsupported
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import Pending, TensorView
from timlpy._formats.onnx.export import Builder
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes
from timlpy._formats.onnx.patterns.probes import ARITHMETIC, CURVES, Cone, computed, cones

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_PROBE = np.append(np.linspace(-6, 6, 40), [-50, 50])
_FUNCTIONS = {
    "gelu": _PROBE / 2 * (1 + CURVES["Erf"](_PROBE / math.sqrt(2))),
    "gelu_tanh": _PROBE / 2 * (1 + np.tanh(_SLOPE * (_PROBE + _CUBIC * _PROBE**3))),
}
_TOLERANCE = 5e-5  # enough for constants in float16, and a tenth of the gap between the two functions


@dataclass
class Unfinished(Pending):
    """What has been made of an Erf so far. No layer computes it, but later nodes may complete a GELU."""

    source: TensorView
    shape: tuple[int, ...]

    def force(self, storage: Allowance) -> TensorView:
        raise Unsupported("its input comes from an Erf, which is only supported within a GELU")


@converts("Erf")
def _erf(node: OnnxNode) -> Unfinished:
    x = node.view()
    return Unfinished(x, x.shape)


@converts("Gelu", approximate=("none", "tanh"))
@converts("com.microsoft.Gelu", "com.microsoft.FastGelu", "com.microsoft.BiasGelu")
def _gelu(node: OnnxNode) -> TensorView:
    x = affine(node.file, node.view(), shift=node.floats(1)) if node.has(1) else node.view()
    by_tanh = node.proto.op_type == "FastGelu" or node.attributes.get("approximate") == "tanh"
    return x.apply("gelu_tanh" if by_tanh else "gelu")


def spelled_gelu(earlier: ConvertedNodes, last: OnnxNode) -> TensorView | None:
    """A multiple of a GELU counts too: the half may come later, or be part of the next weights."""
    for cone in cones(earlier, last, {*ARITHMETIC, *CURVES, "Transpose"}):
        constants = [node.constant(index) for node, index in cone.constants()]
        if cone.ops.isdisjoint(CURVES) or any(c.size != 1 or c.ndim > len(cone.shape) for c in constants):
            continue
        if (order := _order(cone)) is None:
            continue
        result = cone.run({cone.source: _PROBE}, lambda node, x: CURVES.get(node.proto.op_type, np.copy)(*x))
        factor = float(result[-1] / _PROBE[-1])
        for function, wanted in _FUNCTIONS.items():
            if np.allclose(result / factor, wanted, rtol=0, atol=_TOLERANCE):
                y = cone.view().transpose(order).apply(function)
                return y if math.isclose(factor, 1, rel_tol=1e-6) else affine(last.file, y, factor)
    return None


def permutation(transpose: OnnxNode) -> list[int]:
    return transpose.attributes.get("perm") or list(reversed(range(len(transpose.value(0).shape))))


def _order(cone: Cone) -> tuple[int, ...] | None:
    """That of the result's axes, if each value meets only itself. tf2onnx moves transposes into a GELU."""
    orders = {cone.source: tuple(range(len(cone.shape)))}
    for node in cone.nodes:
        order, *others = {orders[node.proto.input[index]] for index in computed(node)}
        if others:
            return None
        if node.proto.op_type == "Transpose":
            order = tuple(order[axis] for axis in permutation(node))
        orders[node.proto.output[0]] = order
    return order


def write_gelu(onx: Builder, x: str, function: str) -> str:
    """Our opset has no Gelu. These are the spellings that runtimes fuse."""

    def with_number(op: str, tensor: str, key: str, value: float) -> str:
        return onx.node(op, tensor, onx.constant(key, value))

    if function == "gelu":
        curve = onx.node("Erf", with_number("Div", x, "root", math.sqrt(2)))
    else:
        cubic = with_number("Mul", with_number("Pow", x, "three", 3), "cubic", _CUBIC)
        curve = onx.node("Tanh", with_number("Mul", onx.node("Add", x, cubic), "slope", _SLOPE))
    return with_number("Mul", onx.node("Mul", x, with_number("Add", curve, "one", 1)), "half", 0.5)
