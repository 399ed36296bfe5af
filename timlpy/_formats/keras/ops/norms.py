"""Normalisation, learned or fixed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.reductions import normalised
from timlpy._formats.importing.tensors.scaling import affine
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.nodes import KerasNode, converts
from timlpy._formats.keras.ops.merging import LEAST_NORM

_LEAST_DEVIATION = 1e-7


def _spread(x: TensorView, axes: Sequence[int]) -> list[int]:
    """The shape in which values for these axes broadcast to `x`."""
    return [size if axis in axes else 1 for axis, size in enumerate(x.shape)]


def _by_channel(node: KerasNode, x: TensorView, axes: Sequence[int], role: str) -> Array:
    """A weight along the axes that are the channels of `x`, in the order in which those lie."""
    stored = node.layer.weights.get(role)
    is_spread = stored is not None and stored.ndim == x.ndim  # as Keras 2 keeps a BatchNorm of several axes
    values = node.weight(role, _spread(x, axes) if is_spread else [x.shape[axis] for axis in axes])
    order = x.stored_order()
    return node.once((role, *order), lambda: values.reshape(_spread(x, axes)).transpose(order).ravel())


def _with_weights(
    node: KerasNode, x: TensorView, axes: Sequence[int], step: Step, **roles: str
) -> TensorView:
    if node.flag("scale", True):
        roles["weight"] = "gamma"
    if node.flag("center", True):
        roles["bias"] = "beta"
    node.give(step, {key: _by_channel(node, x, axes, role) for key, role in roles.items()})
    for key, neutral in (("weight", 1.0), ("bias", 0.0)):
        if key not in roles:
            step.fill(key, neutral)
    return x.of(step)


@converts("BatchNormalization", ignores=["synchronized", "fused", "renorm_momentum", "renorm_clipping"])
def _batch_norm(node: KerasNode) -> TensorView:
    node.choice("renorm", (False,))
    x = node.view()
    axes = node.axes(x)
    x = x.by_channel(axes)
    momentum = round(1 - node.number("momentum", 0.99), 7)
    step = x.step.then("BatchNorm", eps=node.number("epsilon", 1e-3), momentum=momentum)
    y = _with_weights(node, x, axes, step, running_mean="moving_mean", running_var="moving_variance")
    if not node.trains:
        step.frozen = True
    return y


@converts("LayerNormalization")
def _layer_norm(node: KerasNode) -> TensorView:
    node.choice("rms_scaling", (False,))
    x = node.view()
    axes = node.axes(x)
    x = x.by_channel(axes)
    return _with_weights(node, x, axes, x.step.then("LayerNorm", eps=node.number("epsilon", 1e-3)))


@converts("GroupNormalization")
def _group_norm(node: KerasNode) -> TensorView:
    x, groups = node.view(), node.integer("groups", least=-1)
    if x.sizes[0] > 1:
        raise Unsupported("it is unsupported inside a TimeDistributed")
    axis = node.axis(x)
    x = x.by_channel([axis])
    groups = x.shape[axis] if groups == -1 else groups
    step = x.step.then("GroupNorm", groups=groups, eps=node.number("epsilon", 1e-3))
    return _with_weights(node, x, [axis], step)


@converts("UnitNormalization")
def _unit_norm(node: KerasNode) -> TensorView:
    x = node.view()
    return normalised(node.file, "ReduceL2", x, node.axis(x), LEAST_NORM)


@converts("Normalization")
def _normalization(node: KerasNode) -> TensorView:
    x = node.view()
    axes = node.axes(x) if node.get("axis", []) != [] else []
    shape = [x.shape[axis] for axis in axes]
    node.file.spend(shape, 32)
    if node.get("mean") is None:
        statistics = [node.weight(role, shape) for role in ("mean", "variance")]
    else:
        given = [np.asarray(node.get(key), np.float32) for key in ("mean", "variance")]
        statistics = [
            np.broadcast_to(each.squeeze() if each.ndim > len(shape) else each, shape) for each in given
        ]
    mean, variance = (each.astype(np.float64).reshape(_spread(x, axes)) for each in statistics)
    deviation = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    if node.flag("invert"):
        return affine(node.file, x, deviation, mean)
    return affine(node.file, x, 1 / deviation, -mean / deviation)


@converts("Rescaling")
def _rescaling(node: KerasNode) -> TensorView:
    scale, offset = (np.asarray(node.get(key, 0), np.float32) for key in ("scale", "offset"))
    return affine(node.file, node.view(), scale, offset if offset.any() else None)
