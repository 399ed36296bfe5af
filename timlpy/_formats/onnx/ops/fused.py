"""Ops that do the work of several, as ONNX Runtime's optimiser and WinML's converters write them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from timlpy._formats.importing.tensors.arithmetic import combine
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.onnx.nodes import CONVERTERS, OnnxNode, converts
from timlpy._formats.onnx.ops.dense import GEMM, gemm
from timlpy._formats.onnx.ops.windows import CONV, conv

_PARAMETERS = {  # of each activation, in order
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}


def _activated(node: OnnxNode, x: TensorView, values: Sequence[float]) -> Value | list[Value]:
    op = node.attributes.get("activation")
    if op is None:
        return x
    attributes = dict(zip(_PARAMETERS[op], values, strict=False))
    proto = onnx.NodeProto(op_type=op, input=[""], output=node.proto.output)
    return CONVERTERS[op].convert(dataclasses.replace(node, proto=proto, attributes=attributes, inputs=[x]))


@converts("com.microsoft.FusedConv", **CONV, activation=tuple(_PARAMETERS), activation_params=list)
def _fused_conv(node: OnnxNode) -> Value | list[Value]:
    y = combine(node.file, "Add", conv(node), node.view(3)) if node.has(3) else conv(node)
    return _activated(node, y, node.attributes.get("activation_params", ()))


@converts(
    "com.microsoft.FusedGemm",
    **GEMM,
    activation=tuple(op for op in _PARAMETERS if op != "Clip"),
    activation_alpha=float,
    activation_beta=float,
)
def _fused_gemm(node: OnnxNode) -> Value | list[Value]:
    get = node.attributes.get
    alpha = 0.01 if get("activation") == "LeakyRelu" else 0.2
    return _activated(node, gemm(node), [get("activation_alpha", alpha), get("activation_beta", 0.5)])


@converts("com.microsoft.QuickGelu", alpha=float)
def _quick_gelu(node: OnnxNode) -> TensorView:
    """x * sigmoid(alpha * x), which is also what the optimiser makes of SiLU."""
    x, alpha = node.view(), node.attributes.get("alpha", 1.702)
    gate = x if alpha == 1 else affine(node.file, x, alpha)
    return combine(node.file, "Multiply", x, gate.apply("sigmoid"))


@converts("ImageScaler", bias=list, scale=float)
def _image_scaler(node: OnnxNode) -> TensorView:
    bias = np.reshape(node.attributes.get("bias", 0), (-1, 1, 1))
    return affine(node.file, node.view(), node.attributes.get("scale", 1.0), bias)
