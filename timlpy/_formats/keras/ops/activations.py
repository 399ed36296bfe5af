"""Activations, as layers and inside other layers."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.arithmetic import between
from timlpy._formats.importing.tensors.scaling import affine, clip, prelu
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.file.layers import KerasLayer, is_from_keras
from timlpy._formats.keras.nodes import CONVERTERS, KerasNode, converts
from timlpy._formats.messages import plain

_OURS = {name: name for name in ("relu", "relu6", "elu", "sigmoid", "tanh", "softplus", "gelu", "mish")}
_OURS |= {"swish": "silu", "silu": "silu", "hard_swish": "hard_swish", "hard_silu": "hard_swish"}
_OURS |= {"exponential": "exp", "celu": "elu"}
_AS_FUNCTIONS = ("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax")  # the layers that may be an activation
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def activation_of(node: KerasNode, key: str = "activation", default: str = "linear") -> str | KerasLayer:
    """The name of one of Keras's functions, or a layer that serves as one."""
    given = node.get(key, default)
    if not isinstance(given, dict):
        return str(given)
    kind, config = given["class_name"], given["config"]
    if is_from_keras(given) and kind == "function":
        return str(config)
    if is_from_keras(given) and kind in _AS_FUNCTIONS:
        return KerasLayer(kind, "", config, given)
    name = config if kind == "function" else kind
    raise Unsupported(f"the custom {key} {plain(name)!r}, whose code is never run")


def activated(node: KerasNode, x: TensorView) -> TensorView:
    """After the layer's own activation."""
    function = activation_of(node)
    y = apply(node, x, function)
    if y is not x:
        y.step.name = y.step.name or f"{node.name}/{function if isinstance(function, str) else 'activation'}"
    return y


def apply(node: KerasNode, x: TensorView, function: str | KerasLayer) -> TensorView:
    if isinstance(function, KerasLayer):
        inner = node.of(function, [x])
        inner.inputs = list(CONVERTERS[function.kind].results(inner))
        inner.refuse_unread()
        return inner.view()
    if function == "linear":
        return x
    if function == "sigmoid" and x.ndim == 2:
        x = x.by_channel([1])  # so that no Reshape follows a final sigmoid, which chooses the default loss
    if function in _OURS:
        return x.apply(_OURS[function])
    if function.removesuffix("_v2") in ("softmax", "log_softmax"):  # the suffix is that of tf.nn's
        return _softmax_over(x, [x.ndim - 1], log=function.startswith("log"))
    if function == "hard_sigmoid":  # Keras 2's slope is 1 / 5, where Keras 3's and ours is 1 / 6
        return (affine(node.file, x, 1.2) if node.file.version.major == 2 else x).apply("hard_sigmoid")
    if function == "leaky_relu":
        return x.apply("leaky_relu", alpha=0.2)
    if function == "selu":
        return affine(node.file, x.apply("elu", alpha=_SELU_ALPHA), _SELU_SCALE)
    if function == "softsign":
        return between(node.file, "Div", x, affine(node.file, x.apply("abs"), shift=1.0))
    if function == "hard_tanh":
        return clip(x, -1, 1)
    if function == "log_sigmoid":
        return affine(node.file, affine(node.file, x, -1.0).apply("softplus"), -1.0)
    raise Unsupported(f"the activation {plain(function)!r}, which is unsupported or custom")


def _softmax_over(x: TensorView, axes: Collection[int], *, log: bool = False) -> TensorView:
    x = x.by_channel(axes)
    return x.of(x.step.then("Softmax", log=log))


@converts("Activation")
def _activation(node: KerasNode) -> TensorView:
    return apply(node, node.view(), activation_of(node))


@converts("Softmax")
def _softmax(node: KerasNode) -> TensorView:
    x = node.view()
    return _softmax_over(x, node.axes(x))


@converts("ReLU")
def _relu(node: KerasNode) -> TensorView:
    node.choice("threshold", (0,))
    slope, most = node.number("negative_slope", 0), node.number("max_value", math.inf)
    if min(slope, most) < 0:
        raise node.refusal("negative_slope" if slope < 0 else "max_value", "at least 0")
    if slope:
        return clip(node.view().apply("leaky_relu", alpha=slope), -math.inf, most)
    return clip(node.view(), 0, most)


@converts("LeakyReLU")
def _leaky_relu(node: KerasNode) -> TensorView:
    key = "alpha" if "alpha" in node.layer.config else "negative_slope"
    return node.view().apply("leaky_relu", alpha=node.number(key))


@converts("ELU")
def _elu(node: KerasNode) -> TensorView:
    return node.view().apply("elu", alpha=node.number("alpha", 1))


@converts("PReLU")
def _prelu(node: KerasNode) -> TensorView:
    x, shared = node.view(), node.integers("shared_axes", default=[])
    shape = [1 if axis in shared else x.shape[axis] for axis in range(1, x.ndim)]
    y = prelu(node.file, x, node.weight("alpha", shape))
    slopes = node.once((*y.stored_order(), y.step.channel), lambda: np.array(y.step.weights["weight"]))
    node.give(y.step, {"weight": slopes})
    return y
