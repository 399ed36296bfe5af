"""Caffe's activations, and layers that combine or rearrange blobs."""

from __future__ import annotations

import math
from typing import Any

from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.caffe.translation import Translation, translates
from timlpy._formats.caffe.weighted import axis_of, per_sample
from timlpy._formats.graph import Shape, Step, maximum

_FUNCTIONS = {
    "relu": "relu",
    "relu6": "relu6",
    "clip": "relu6",
    "absval": "leaky_relu",
    "elu": "elu",
    "swish": "silu",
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
    elif kind == "absval":
        settings["alpha"] = -1.0
    elif kind == "elu":
        settings["alpha"] = layer.elu_param.alpha
    elif kind == "relu6" and (layer.relu6_param.negative_slope or layer.relu_param.negative_slope):
        raise ValueError("a negative_slope is not supported with ReLU6")
    elif kind == "swish" and layer.swish_param.beta != 1:
        raise ValueError(f"its beta {layer.swish_param.beta} is not supported; expected 1")
    elif kind == "clip" and (bounds := (layer.clip_param.min, layer.clip_param.max)) != (0, 6):
        raise ValueError(f"clipping to {bounds} is not supported; expected (0, 6)")
    return graph.add("Nonlinear", [x], x.shape, **settings)


@translates("power")
def power(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.power_param
    if param.power not in (1, 2):
        raise ValueError(f"its power {param.power} is not supported; expected 1 or 2")
    y = graph.affine(x, param.scale, param.shift)
    return y if param.power == 1 else graph.add("Multiply", [y, y], y.shape)


@translates("dropout")
def dropout(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.dropout_param
    y = graph.add("Dropout", [x], x.shape, probability=param.dropout_ratio)
    return y if param.scale_train else graph.affine(y, 1 - param.dropout_ratio)


@translates("softmax", "softmaxwithloss")
def softmax(graph: Translation, layer: Any, x: Step) -> Step:
    axis = _sample_axis(x, layer.softmax_param.axis)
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
        if any(step.shape != largest.shape for step in terms):
            raise ValueError(f"its bottoms have the shapes {[step.shape for step in terms]}; expected one")
        return maximum(terms)
    if param.coeff:
        terms = [graph.affine(step, factor) for step, factor in zip(terms, param.coeff, strict=True)]
    return graph.add("Add" if operation == "SUM" else "Multiply", terms, largest.shape)


@translates("axpy")
def axpy(graph: Translation, layer: Any, factor: Step, x: Step, y: Step) -> Step:
    product = graph.add("Multiply", [x, per_sample(graph, factor, x)], x.shape)
    return graph.add("Add", [product, y], x.shape)


@translates("concat")
def concat(graph: Translation, layer: Any, first: Step, *others: Step) -> Step:
    param = layer.concat_param
    if not others:
        return first
    axis = _sample_axis(first, param.concat_dim if param.HasField("concat_dim") else param.axis)
    shapes = [step.shape for step in (first, *others)]
    if len({(len(shape), shape[: axis - 1], shape[axis:]) for shape in shapes}) > 1:
        raise ValueError(
            f"its bottoms have the shapes {shapes[:8]}; expected them to differ only in axis {axis}"
        )
    shape = (*first.shape[: axis - 1], sum(shape[axis - 1] for shape in shapes), *first.shape[axis:])
    return graph.add("Concat", [first, *others], shape, axis=axis)


@translates("flatten")
def flatten(graph: Translation, layer: Any, x: Step) -> Step:
    first, last = _sample_axis(x, layer.flatten_param.axis), axis_of(x, layer.flatten_param.end_axis)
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


def _sample_axis(x: Step, axis: int) -> int:
    if axis_of(x, axis) == 0:
        raise ValueError(f"its axis {axis} is the batch's, which mixes samples")
    return axis_of(x, axis)
