"""Nonlinear functions, Clip, Softmax and Dropout."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.scaling import affine, prelu
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.patterns.gelu import write_gelu

_PLAIN = {op: op.lower() for op in ("Relu", "Sigmoid", "Tanh", "Mish", "Softplus")}
_PLAIN |= {op: op.lower() for op in ("Exp", "Log", "Sqrt", "Abs", "Reciprocal")}
_PLAIN |= {"HardSwish": "hard_swish", "Swish": "silu"}
_WITH_ALPHA = {"LeakyRelu": ("leaky_relu", 0.01), "Elu": ("elu", 1.0)}


@converts("Swish", alpha=(1.0,))
@converts(*_PLAIN)
def _plain(node: OnnxNode) -> TensorView:
    x = node.view()
    if node.proto.op_type == "Sigmoid" and x.ndim == 2 and x.sizes[0] == 1 and x.shape[1] == x.sizes[1]:
        x = x.by_channel([1])  # so that no Reshape follows a final sigmoid, which chooses the default loss
    return x.apply(_PLAIN[node.proto.op_type])


@converts(*_WITH_ALPHA, alpha=float)
def _with_alpha(node: OnnxNode) -> TensorView:
    function, alpha = _WITH_ALPHA[node.proto.op_type]
    return node.view().apply(function, alpha=node.attributes.get("alpha", alpha))


@converts("Selu", alpha=float, gamma=float)
def _selu(node: OnnxNode) -> TensorView:
    elu = node.view().apply("elu", alpha=node.attributes.get("alpha", 1.6732632423543772))
    return affine(node.file, elu, node.attributes.get("gamma", 1.0507009873554805))


@converts("Celu", alpha=lambda alpha: isinstance(alpha, float) and alpha > 0)
def _celu(node: OnnxNode) -> TensorView:
    x, alpha = node.view(), node.attributes.get("alpha", 1.0)
    if alpha == 1:
        return x.apply("elu")
    return affine(node.file, affine(node.file, x, 1 / alpha).apply("elu"), alpha)


@converts("PRelu")
def _prelu(node: OnnxNode) -> TensorView:
    y = prelu(node.file, node.view(), node.floats(1))
    y.step.name = node.module_name(1)
    return y


@converts("HardSigmoid", alpha=float, beta=float)
def _hard_sigmoid(node: OnnxNode) -> TensorView:
    x, alpha, beta = node.view(), node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    if not math.isclose(alpha, 1 / 6, rel_tol=1e-6) or beta != 0.5:  # ours is x / 6 + 1 / 2
        x = affine(node.file, x, 6 * alpha, 6 * beta - 3)
    return x.apply("hard_sigmoid")


@converts("Softmax", "LogSoftmax", axis=int)
def _softmax(node: OnnxNode) -> TensorView:
    x, flattens = node.view(), node.opset < 13
    axis = axis_of(node.attributes.get("axis", 1 if flattens else -1), x.ndim)
    x = x.by_channel(range(axis, x.ndim) if flattens else [axis])
    return x.of(x.step.then("Softmax", log=node.proto.op_type == "LogSoftmax"))


@converts("Dropout", ratio=float, seed=int)
def _dropout(node: OnnxNode) -> TensorView:
    node.refuse_outputs(1, "the mask")
    if node.number("training_mode", 2, 0):
        raise Unsupported("training_mode; export the model for inference")
    x, probability = node.view(), node.number("ratio", 1, 0.5)
    return x.of(x.step.then("Dropout", probability=probability))


@writes("nonlinear")
def _write_nonlinear(onx: Builder, ctx: LayerContext) -> str:
    function, x = ctx.settings.function, ctx.x
    if function == "relu6":
        return onx.node("Clip", x, onx.constant("min", 0), onx.constant("max", 6))
    if function in ("leaky_relu", "elu"):
        return onx.node("Elu" if function == "elu" else "LeakyRelu", x, alpha=float(ctx.settings.alpha))
    if function == "prelu":
        return onx.node("PRelu", x, *ctx.stored(onx, "weight", shape=ctx.per_channel))
    if function == "silu":
        return onx.node("Mul", x, onx.node("Sigmoid", x))
    if function in ("gelu", "gelu_tanh"):
        return write_gelu(onx, x, function)
    if function == "mish":  # the op came after our opset
        return onx.node("Mul", x, onx.node("Tanh", onx.node("Softplus", x)))
    if function == "power":
        return onx.node("Pow", x, onx.constant("exponent", ctx.settings.alpha))
    if function == "hard_sigmoid":
        return onx.node("HardSigmoid", x, alpha=1 / 6, beta=0.5)
    return onx.node(next(op for op, ours in _PLAIN.items() if ours == function), x)


@writes("clip")
def _write_clip(onx: Builder, ctx: LayerContext) -> str:
    bounds = {"min": ctx.settings.low, "max": ctx.settings.high}
    inputs = ("" if bound is None else onx.constant(key, bound) for key, bound in bounds.items())
    return onx.node("Clip", ctx.x, *inputs)


@writes("softmax")
def _write_softmax(onx: Builder, ctx: LayerContext) -> str:
    return onx.node("LogSoftmax" if ctx.settings.log else "Softmax", ctx.x, axis=ctx.channel_axis)


@writes("dropout")
def _write_dropout(onx: Builder, ctx: LayerContext) -> str:
    probability = np.float32(ctx.settings.probability)
    below_one = np.nextafter(np.float32(1), np.float32(0))  # ONNX's ratio can't be 1
    return onx.node("Dropout", ctx.x, onx.constant("ratio", min(probability, below_one)))
