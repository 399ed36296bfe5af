"""Caffe's activations, and layers that combine or rearrange blobs."""

from __future__ import annotations

import math
from typing import Any

from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.caffe.translation import Translation, finite, translates
from timlpy._formats.caffe.weighted import axis_of, per_sample, sample_axis
from timlpy._formats.importing.graph import Shape, Step

_FUNCTIONS = {
    "relu": "relu",
    "relu6": "relu6",
    "absval": "abs",
    "bnll": "softplus",
    "elu": "elu",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "sigmoidcrossentropyloss": "sigmoid",
}


@translates("euclideanloss", "split")
def identity(graph: Translation, layer: Any, x: Step) -> Step:
    return x


@translates(*_FUNCTIONS)
def activation(graph: Translation, layer: Any, x: Step) -> Step:
    kind = graph.entry.kind
    settings: dict[str, Any] = {"function": _FUNCTIONS[kind]}
    if kind == "relu" and layer.relu_param.negative_slope:
        settings = {"function": "leaky_relu", "alpha": layer.relu_param.negative_slope}
    elif kind == "elu":
        settings["alpha"] = layer.elu_param.alpha
    elif kind == "relu6" and (layer.relu6_param.negative_slope or layer.relu_param.negative_slope):
        raise ValueError("a negative_slope is not supported with ReLU6")
    return graph.add("Nonlinear", [x], x.shape, **settings)


def _applied(graph: Translation, function: str, x: Step, **settings: float) -> Step:
    return graph.add("Nonlinear", [x], x.shape, function=function, **settings)


@translates("swish")
def swish(graph: Translation, layer: Any, x: Step) -> Step:
    beta = layer.swish_param.beta
    if beta == 0:
        return graph.affine(x, 0.5)
    return graph.affine(_applied(graph, "silu", graph.affine(x, beta)), 1 / beta)


@translates("clip")
def clip(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.clip_param
    if not (param.HasField("min") and param.HasField("max")):
        raise ValueError("its clip_param needs both min and max")
    if (param.min, param.max) == (0, 6):
        return _applied(graph, "relu6", x)
    low = None if param.min == -math.inf else param.min
    return graph.add("Clip", [x], x.shape, low=low, high=None if param.max == math.inf else param.max)


@translates("power")
def power(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.power_param
    exponent = finite("power", param.power)
    y = graph.affine(x, param.scale, param.shift)
    if exponent == 1:
        return y
    if exponent in (0.5, -1):
        return _applied(graph, "sqrt" if exponent == 0.5 else "reciprocal", y)
    return _applied(graph, "power", y, alpha=exponent)


def _log_of_base(param: Any) -> float:
    if param.base == -1:
        return 1.0
    if not 0 < param.base < math.inf or param.base == 1:
        raise ValueError(f"its base is {param.base}; expected a positive number other than 1, or -1 for e")
    return math.log(param.base)


@translates("exp")
def exp(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.exp_param
    factor = _log_of_base(param)
    return _applied(graph, "exp", graph.affine(x, factor * param.scale, factor * param.shift))


@translates("log")
def log(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.log_param
    factor = 1 / _log_of_base(param)
    return graph.affine(_applied(graph, "log", graph.affine(x, param.scale, param.shift)), factor)


@translates("dropout")
def dropout(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.dropout_param
    y = graph.add("Dropout", [x], x.shape, probability=param.dropout_ratio)
    return y if param.scale_train else graph.affine(y, 1 - param.dropout_ratio)


@translates("softmax", "softmaxwithloss")
def softmax(graph: Translation, layer: Any, x: Step) -> Step:
    axis = sample_axis(x, layer.softmax_param.axis)
    ours = 2 if len(x.shape) == 2 else 1  # a sequence's features, else the channels
    if axis == ours:
        return graph.add("Softmax", [x], x.shape)
    order = list(range(len(x.shape) + 1))
    order[axis], order[ours] = ours, axis
    swapped = graph.transpose(x, order)
    return graph.transpose(graph.add("Softmax", [swapped], swapped.shape), order)


@translates("multinomiallogisticloss")
def log_loss(graph: Translation, layer: Any, x: Step) -> Step:
    if x.shape and x.kind != "Softmax":
        raise ValueError("it is supported only after a Softmax")
    return x


@translates("eltwise")
def eltwise(graph: Translation, layer: Any, *bottoms: Step) -> Step:
    param = layer.eltwise_param
    operation = enum_word(param, "operation")
    if len(bottoms) < 2:
        raise ValueError(f"it has {len(bottoms)} bottom; expected two or more")
    if param.coeff and (len(param.coeff) != len(bottoms) or operation == "PROD"):
        raise ValueError(f"it has {len(param.coeff)} coefficients; expected one for each bottom of a SUM")
    largest = max(bottoms, key=lambda step: math.prod(step.shape))
    terms = [per_sample(graph, step, largest) for step in bottoms]
    if operation == "MAX":
        return graph.add("Maximum", terms, largest.shape)
    if param.coeff:
        terms = [graph.affine(step, factor) for step, factor in zip(terms, param.coeff, strict=True)]
    return graph.add("Add" if operation == "SUM" else "Multiply", terms, largest.shape)


@translates("axpy")
def axpy(graph: Translation, layer: Any, factor: Step, x: Step, y: Step) -> Step:
    product = graph.add("Multiply", [x, per_sample(graph, factor, x)], x.shape)
    return graph.add("Add", [product, per_sample(graph, y, x)], x.shape)


@translates("concat")
def concat(graph: Translation, layer: Any, first: Step, *others: Step) -> Step:
    param = layer.concat_param
    if not others:
        return first
    axis = sample_axis(first, param.concat_dim if param.HasField("concat_dim") else param.axis)
    shapes = [step.shape for step in (first, *others)]
    if len({(len(shape), shape[: axis - 1], shape[axis:]) for shape in shapes}) > 1:
        raise ValueError(
            f"its bottoms have the shapes {shapes[:8]}; expected them to differ only in axis {axis}"
        )
    shape = (*first.shape[: axis - 1], sum(shape[axis - 1] for shape in shapes), *first.shape[axis:])
    return graph.add("Concat", [first, *others], shape, axis=axis)


@translates("flatten")
def flatten(graph: Translation, layer: Any, x: Step) -> Step:
    first, last = sample_axis(x, layer.flatten_param.axis), axis_of(x, layer.flatten_param.end_axis)
    if last < first:
        raise ValueError(f"its end_axis {last} comes before its axis {first}")
    return _reshaped(graph, x, (*x.shape[: first - 1], -1, *x.shape[last:]))


@translates("reshape")
def reshape(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.reshape_param
    old = (graph.batch or 1, *x.shape)
    start = param.axis if param.axis >= 0 else len(old) + param.axis + 1
    stop = len(old) if param.num_axes == -1 else start + param.num_axes
    dims = list(param.shape.dim)
    if not 0 <= start <= stop <= len(old) or 0 in dims[len(old) - start :]:
        raise ValueError(f"its axes are outside its input's {len(old)}")
    new = [*old[:start], *(dim or old[start + index] for index, dim in enumerate(dims)), *old[stop:]]
    if not 2 <= len(new) <= 4:
        raise ValueError(f"its top has {len(new)} axes; expected 2 to 4, the batch's included")
    if new[0] not in (-1, old[0]) or (new[0] == -1 and math.prod(new[1:]) != math.prod(x.shape)):
        raise ValueError(f"reshaping {old} to {tuple(new)} mixes the samples of a batch")
    return _reshaped(graph, x, tuple(new[1:]))


def _reshaped(graph: Translation, x: Step, shape: Shape) -> Step:
    """Keeps a -1, so that the network can be copied to another input size."""
    count = math.prod(x.shape)
    resolved = tuple(count // abs(math.prod(shape)) if dim == -1 else dim for dim in shape)
    if min(resolved) < 1 or math.prod(resolved) != count:
        raise ValueError(f"its input of {x.shape} can't take the shape {shape}")
    return graph.add("Reshape", [x], resolved, shape=shape)


@translates("permute")
def permute(graph: Translation, layer: Any, x: Step) -> Step:
    order, axes = list(layer.permute_param.order), range(len(x.shape) + 1)
    order += [axis for axis in axes if axis not in order]
    if sorted(order) != list(axes) or order[0] != 0:
        raise ValueError(f"its order is {order[:8]}; expected each of {len(axes)} axes once, with 0 first")
    return graph.transpose(x, order)


@translates("shufflechannel")
def shuffle_channel(graph: Translation, layer: Any, x: Step) -> Step:
    groups = layer.shuffle_channel_param.group
    if groups == 0 or x.shape[0] % groups:
        raise ValueError(f"its group {groups} does not divide its {x.shape[0]} channels")
    grouped = _reshaped(graph, x, (groups, x.shape[0] // groups, -1))
    return graph.reshape(graph.transpose(grouped, (0, 2, 1, 3)), x.shape)
