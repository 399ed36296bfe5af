"""Caffe's activations, and layers that combine or rearrange blobs. See weighted.py for the contract."""

from __future__ import annotations

import math
from typing import Any

from timlpy import layers
from timlpy._formats.caffe.graph import Graph, Node, Shape
from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.caffe.weighted import axis_of, per_sample


def identity(graph: Graph, layer: Any, x: Node) -> Node:
    return x


def activation(graph: Graph, layer: Any, x: Node) -> Node:
    kind = graph.step.kind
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
    return graph.add(layers.Nonlinear, [x], x.shape, **settings)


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
ACTIVATIONS = dict.fromkeys(_FUNCTIONS, activation)


def power(graph: Graph, layer: Any, x: Node) -> Node:
    param = layer.power_param
    if param.power not in (1, 2):
        raise ValueError(f"its power {param.power} is not supported; expected 1 or 2")
    y = graph.affine(x, param.scale, param.shift)
    return y if param.power == 1 else graph.add(layers.Multiply, [y, y], y.shape)


def dropout(graph: Graph, layer: Any, x: Node) -> Node:
    param = layer.dropout_param
    y = graph.add(layers.Dropout, [x], x.shape, probability=param.dropout_ratio)
    return y if param.scale_train else graph.affine(y, 1 - param.dropout_ratio)


def softmax(graph: Graph, layer: Any, x: Node) -> Node:
    axis = _sample_axis(x, layer.softmax_param.axis)
    ours = 2 if len(x.shape) == 2 else 1  # a sequence's features, else the channels
    if axis == ours:
        return graph.add(layers.Softmax, [x], x.shape)
    order = list(range(len(x.shape) + 1))
    order[axis], order[ours] = ours, axis
    swapped = graph.transpose(x, order)
    return graph.transpose(graph.add(layers.Softmax, [swapped], swapped.shape), order)


def log_loss(graph: Graph, layer: Any, x: Node) -> Node:
    if x.shape and x.layer_class is not layers.Softmax:
        raise ValueError("it is supported only after a Softmax")
    return x


def eltwise(graph: Graph, layer: Any, *bottoms: Node) -> Node:
    param = layer.eltwise_param
    operation = enum_word(param, "operation")
    if len(bottoms) < 2:
        raise ValueError(f"it has {len(bottoms)} bottom; expected two or more")
    if param.coeff and (len(param.coeff) != len(bottoms) or operation == "PROD"):
        raise ValueError(f"it has {len(param.coeff)} coefficients; expected one for each bottom of a SUM")
    largest = max(bottoms, key=lambda node: math.prod(node.shape))
    terms = [per_sample(graph, node, largest) for node in bottoms]
    if operation == "MAX":
        return _maximum(graph, terms)
    if param.coeff:
        terms = [graph.affine(node, factor) for node, factor in zip(terms, param.coeff, strict=True)]
    return graph.add(layers.Add if operation == "SUM" else layers.Multiply, terms, largest.shape)


def _maximum(graph: Graph, terms: list[Node]) -> Node:
    """Each term becomes a row of one image, which a max pooling then folds."""
    shape = terms[0].shape
    if any(node.shape != shape for node in terms):
        raise ValueError(f"its bottoms have the shapes {[node.shape for node in terms]}; expected one")
    row = (shape[0], 1, math.prod(shape[1:]))
    rows = [graph.reshape(node, row) for node in terms]
    stacked = graph.add(layers.Concat, rows, (row[0], len(rows), row[2]), axis=2)
    return graph.reshape(graph.add(layers.Pooling, [stacked], row, kernel=(len(rows), 1)), shape)


def axpy(graph: Graph, layer: Any, factor: Node, x: Node, y: Node) -> Node:
    product = graph.add(layers.Multiply, [x, per_sample(graph, factor, x)], x.shape)
    return graph.add(layers.Add, [product, y], x.shape)


def concat(graph: Graph, layer: Any, first: Node, *others: Node) -> Node:
    param = layer.concat_param
    if not others:
        return first
    axis = _sample_axis(first, param.concat_dim if param.HasField("concat_dim") else param.axis)
    shapes = [node.shape for node in (first, *others)]
    if len({(len(shape), shape[: axis - 1], shape[axis:]) for shape in shapes}) > 1:
        raise ValueError(
            f"its bottoms have the shapes {shapes[:8]}; expected them to differ only in axis {axis}"
        )
    shape = (*first.shape[: axis - 1], sum(shape[axis - 1] for shape in shapes), *first.shape[axis:])
    return graph.add(layers.Concat, [first, *others], shape, axis=axis)


def flatten(graph: Graph, layer: Any, x: Node) -> Node:
    first, last = _sample_axis(x, layer.flatten_param.axis), axis_of(x, layer.flatten_param.end_axis)
    if last < first:
        raise ValueError(f"its end_axis {last} comes before its axis {first}")
    return _reshaped(graph, x, (*x.shape[: first - 1], -1, *x.shape[last:]))


def reshape(graph: Graph, layer: Any, x: Node) -> Node:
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


def _reshaped(graph: Graph, x: Node, shape: Shape) -> Node:
    """Keeps a -1, so that the network can be copied to another input size."""
    count = math.prod(x.shape)
    resolved = tuple(count // abs(math.prod(shape)) if dim == -1 else dim for dim in shape)
    if min(resolved) < 1 or math.prod(resolved) != count:
        raise ValueError(f"its input of {x.shape} can't take the shape {shape}")
    return graph.add(layers.Reshape, [x], resolved, shape=shape)


def permute(graph: Graph, layer: Any, x: Node) -> Node:
    order, axes = list(layer.permute_param.order), range(len(x.shape) + 1)
    order += [axis for axis in axes if axis not in order]
    if sorted(order) != list(axes) or order[0] != 0:
        raise ValueError(f"its order is {order[:8]}; expected each of {len(axes)} axes once, with 0 first")
    return graph.transpose(x, order)


def shuffle_channel(graph: Graph, layer: Any, x: Node) -> Node:
    groups = layer.shuffle_channel_param.group
    if groups == 0 or x.shape[0] % groups:
        raise ValueError(f"its group {groups} does not divide its {x.shape[0]} channels")
    grouped = _reshaped(graph, x, (groups, x.shape[0] // groups, -1))
    return graph.reshape(graph.transpose(grouped, (0, 2, 1, 3)), x.shape)


def _sample_axis(x: Node, axis: int) -> int:
    if axis_of(x, axis) == 0:
        raise ValueError(f"its axis {axis} is the batch's, which mixes samples")
    return axis_of(x, axis)
