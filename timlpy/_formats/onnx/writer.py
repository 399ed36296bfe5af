"""Export: a few standard ONNX ops for each layer, with a dynamic batch."""

from __future__ import annotations

import functools
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import onnx

from timlpy._formats.limits import MAX_PROTOBUF_BYTES
from timlpy._formats.onnx.builder import Builder
from timlpy._formats.onnx.gates import Floats, gates_to_onnx, peepholes_to_onnx
from timlpy.errors import FormatError

_SWAP_STEPS_AND_FEATURES = (0, 2, 1)
_SWAP_BATCH_AND_STEPS = (1, 0, 2)
_PLAIN_FUNCTIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "hard_swish": "HardSwish"}


@dataclass
class _Site:
    """A layer as the exporter sees it."""

    layer: Any
    settings: dict[str, Any]
    inputs: list[str]
    shape: tuple[int, ...]  # of a sample of its first input

    @property
    def x(self) -> str:
        return self.inputs[0]

    def values(self, key: str) -> Floats:
        values: Floats = self.layer._parameters[key].read()
        return values

    def stored(self, onx: Builder, *keys: str) -> list[str]:
        """Constants for those of the parameters that the layer has."""
        return [onx.constant(key, self.values(key)) for key in keys if key in self.layer._parameters]

    def per_channel(self, values: Floats) -> Floats:
        """Shape one value a channel so that it broadcasts over the input."""
        return values.reshape(-1, 1, 1) if len(self.shape) == 3 else values


def write(net: Any, file: IO[bytes]) -> None:
    """Write the network's inference graph, preprocessing included, to a binary file."""
    with net._exclusive():
        _check_expressible(net.layers)
        model = _model(net.layers, list(net.outputs))
        if net.classes is not None:
            model.metadata_props.add(key="classes", value=json.dumps(list(net.classes)))
    file.write(model.SerializeToString())


def _check_expressible(layers: Sequence[Any]) -> None:
    problems = []
    for layer in layers:
        if layer._kind == "lstm":
            settings = layer._arguments()
            found = [key for key in ("projection", "cell_clip", "projection_clip") if settings[key]]
            if settings["activation"] not in ("tanh", "relu", "sigmoid"):
                found.append(f"activation {settings['activation']!r}")
            if found:
                problems.append(f"{layer.name}: ONNX's LSTM has no {' and no '.join(found)}")
    size = sum(4 * parameter.count for layer in layers for parameter in layer._parameters.values())
    if size > MAX_PROTOBUF_BYTES - 2**24:
        problems.append(f"the weights take {size:,} bytes; one ONNX file holds less than 2 GiB")
    if problems:
        raise FormatError(f"can't save this network as ONNX ({'; '.join(problems)}); save it as .timl")


def _model(layers: Sequence[Any], outputs: list[str]) -> onnx.ModelProto:
    source = layers[0]
    shapes = {layer.name: tuple(layer._shape) for layer in layers}
    onx = Builder(shapes)
    tensors: dict[str, str] = {}
    names = {source.name: source.name}
    for layer in layers:
        onx.scope = layer.name
        if layer is source:
            site = _Site(layer, layer._arguments(), [layer.name], tuple(layer._raw_shape))
        else:
            inputs = [tensors[name] for name in layer.inputs]
            site = _Site(layer, layer._arguments(), inputs, shapes[layer.inputs[0]])
        tensor = _WRITERS[layer._kind](onx, site)
        if layer is not source:  # the raw input has that name
            if layer.name in outputs and tensor in names:
                tensor = onx.node("Identity", tensor)
            names.setdefault(tensor, layer.name)
        tensors[layer.name] = tensor
    results = {names.get(tensors[name], tensors[name]): shapes[name] for name in outputs}
    onx.finish(names, list(results))
    onx.model.graph.input.append(_batch_of(source.name, source._raw_shape))
    onx.model.graph.output.extend(_batch_of(name, shape) for name, shape in results.items())
    return onx.model


def _batch_of(name: str, sample: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sample])


def _input(onx: Builder, site: _Site) -> str:
    x = site.x
    for op, key, neutral in (("Sub", "mean", 0), ("Mul", "scale", 1)):
        setting = site.settings[key]
        values = np.asarray(neutral if setting is None else setting, np.float32)
        if (values != neutral).any():
            x = onx.node(op, x, onx.constant(key, site.per_channel(values) if values.ndim == 1 else values))
    kept = site.layer._shape
    axes = [axis for axis, size in enumerate(site.shape) if size != kept[axis]]
    if not axes:
        return x
    starts = [(site.shape[axis] - kept[axis]) // 2 for axis in axes]
    ends = [start + kept[axis] for start, axis in zip(starts, axes, strict=True)]
    bounds = {"starts": starts, "ends": ends, "axes": [axis + 1 for axis in axes]}
    return onx.node("Slice", x, *(onx.integers(key, values) for key, values in bounds.items()))


def _channels_first(writer: Callable[[Builder, _Site], str]) -> Callable[[Builder, _Site], str]:
    """ONNX wants a sequence as (channel, steps) for convolution, pooling and batch normalisation."""

    def transposing(onx: Builder, site: _Site) -> str:
        if len(site.shape) != 2:
            return writer(onx, site)
        site.inputs = [onx.transpose(site.x, _SWAP_STEPS_AND_FEATURES)]
        return onx.transpose(writer(onx, site), _SWAP_STEPS_AND_FEATURES)

    return transposing


def _window(site: _Site) -> list[list[int]]:
    """Kernel, stride, dilation, padding before and padding after, for each axis that the window has."""
    kernel, stride, dilation, padding = site.layer._window
    axes = len(site.shape) - 1
    return [list(pair[:axes]) for pair in (kernel, stride, dilation, padding[:2], padding[2:])]


@_channels_first
def _conv(onx: Builder, site: _Site) -> str:
    kernel, stride, dilation, before, after = _window(site)
    return onx.node(
        "Conv",
        site.x,
        *site.stored(onx, "weight", "bias"),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilation,
        pads=before + after,
        group=site.settings["groups"],
    )


@_channels_first
def _pooling(onx: Builder, site: _Site) -> str:
    mean = site.settings["method"] == "mean"
    op = "AveragePool" if mean else "MaxPool"
    if site.settings["kernel"] == "global":
        return onx.node("Global" + op, site.x)
    kernel, stride, _, before, after = _window(site)
    area = slice(1, 3) if len(site.shape) == 3 else slice(0, 1)
    room = np.array(site.shape[area]) + before + after - kernel
    last = np.array(site.layer._shape[area]) - 1
    overhang = np.maximum(
        last * stride - room, 0
    )  # how far rounding up takes the last window past the padding
    counts = bool(mean and site.settings["count_padding"] and any(before + after))
    x, pads = site.x, before + after
    options: dict[str, Any] = {"count_include_pad": int(counts)} if mean else {}
    # Runtimes disagree on ceil_mode in two cases, which are spelled out instead.
    if counts and overhang.any():  # the padding counts, but the overhang must not
        x = onx.node("Pad", x, onx.integers("pads", [0, 0, *before, 0, 0, *after]))
        pads, options = [0] * len(before) + overhang.tolist(), {"count_include_pad": 0}
    elif overhang.any() and (last != -(-room // stride)).any():  # a window would start in the padding
        pads = before + (overhang + after).tolist()
    elif overhang.any():
        options["ceil_mode"] = 1
    return onx.node(op, x, kernel_shape=kernel, strides=stride, pads=pads, **options)


def _nonlinear(onx: Builder, site: _Site) -> str:
    function, x = site.settings["function"], site.x
    if function == "relu6":
        return onx.node("Clip", x, onx.constant("min", 0), onx.constant("max", 6))
    if function in ("leaky_relu", "elu"):
        return onx.node("Elu" if function == "elu" else "LeakyRelu", x, alpha=float(site.settings["alpha"]))
    if function == "prelu":
        return onx.node("PRelu", x, onx.constant("weight", site.per_channel(site.values("weight"))))
    if function == "silu":
        return onx.node("Mul", x, onx.node("Sigmoid", x))
    if function == "hard_sigmoid":
        return onx.node("HardSigmoid", x, alpha=1 / 6, beta=0.5)
    return onx.node(_PLAIN_FUNCTIONS[function], x)


def _norm(onx: Builder, site: _Site) -> str:
    """Runtimes have LRN for images only, so a sequence or a vector becomes an image one column wide."""
    if len(site.shape) == 3:
        return _norm_of_image(onx, site.x, site.settings)
    if len(site.shape) == 1:
        column = onx.reshape(site.x, (*site.shape, 1, 1))
        return onx.reshape(_norm_of_image(onx, column, site.settings), site.shape)
    turned = site.shape[::-1]
    column = onx.reshape(onx.transpose(site.x, _SWAP_STEPS_AND_FEATURES), (*turned, 1))
    result = onx.reshape(_norm_of_image(onx, column, site.settings), turned)
    return onx.transpose(result, _SWAP_STEPS_AND_FEATURES)


def _norm_of_image(onx: Builder, x: str, settings: dict[str, Any]) -> str:
    size, region = settings["size"], settings["region"]
    beta, k = float(settings["beta"]), float(settings["k"])
    kernel = [size, size] if region == "in_map_2d" else [1, size]
    alpha = float(settings["alpha"]) * (1 if settings["scaled"] else kernel[0] * kernel[1])
    if alpha == 0 or beta == 0:  # ONNX Runtime's LRN refuses these, and the divisor is a constant
        return onx.node("Div", x, onx.constant("divisor", k**beta))
    if region == "cross_map":
        return onx.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)
    pads = [extent // 2 for extent in kernel] * 2
    squares = onx.node("Mul", x, x)
    divisor = onx.node("AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1)
    for op, key, value in (("Mul", "alpha", alpha), ("Add", "k", k), ("Pow", "beta", beta)):
        divisor = onx.node(op, divisor, onx.constant(key, value))
    return onx.node("Div", x, divisor)


def _linear(onx: Builder, site: _Site) -> str:
    if len(site.shape) == 2:
        product = onx.node("MatMul", site.x, onx.constant("weight", site.values("weight").T))
        bias = site.stored(onx, "bias")
        return onx.node("Add", product, *bias) if bias else product
    x = onx.node("Flatten", site.x, axis=1) if len(site.shape) == 3 else site.x
    return onx.node("Gemm", x, *site.stored(onx, "weight", "bias"), alpha=1.0, beta=1.0, transB=1)


@_channels_first
def _batch_norm(onx: Builder, site: _Site) -> str:
    stored = site.stored(onx, "weight", "bias", "running_mean", "running_var")
    epsilon, momentum = float(site.settings["eps"]), 1.0 - site.settings["momentum"]
    return onx.node("BatchNormalization", site.x, *stored, epsilon=epsilon, momentum=momentum)


def _scale(onx: Builder, site: _Site) -> str:
    x = site.x
    for op, key in (("Mul", "weight"), ("Add", "bias")):
        if key in site.layer._parameters:
            x = onx.node(op, x, onx.constant(key, site.per_channel(site.values(key))))
    return x


def _lstm(onx: Builder, site: _Site) -> str:
    settings = site.settings
    if settings["stateful"]:
        message = f"{site.layer.name}: ONNX keeps no state between calls, so each one will start from zeros"
        warnings.warn(message, stacklevel=2)
    cifg = settings["cifg"]
    weight, recurrent, bias = (
        gates_to_onnx(site.values(key), cifg)[None] for key in ("weight_ih", "weight_hh", "bias")
    )
    inputs = [
        onx.transpose(site.x, _SWAP_BATCH_AND_STEPS),
        onx.constant("weight_ih", weight),
        onx.constant("weight_hh", recurrent),
        onx.constant("bias", np.concatenate([bias, np.zeros_like(bias)], axis=1)),
    ]
    if settings["peephole"]:
        peepholes = peepholes_to_onnx(site.values("weight_peephole"), cifg)[None]
        inputs += ["", "", "", onx.constant("weight_peephole", peepholes)]
    options: dict[str, Any] = {"hidden_size": settings["channel"]}
    if settings["reverse"]:
        options["direction"] = "reverse"
    if settings["activation"] != "tanh":
        options["activations"] = ["Sigmoid", *[_PLAIN_FUNCTIONS[settings["activation"]]] * 2]
    if not settings["sequence"]:
        return onx.node("Squeeze", onx.node("LSTM", *inputs, output=1, **options), onx.integers("axes", [0]))
    steps = onx.node("Squeeze", onx.node("LSTM", *inputs, **options), onx.integers("axes", [1]))
    return onx.transpose(steps, _SWAP_BATCH_AND_STEPS)


def _elementwise(op: str, onx: Builder, site: _Site) -> str:
    return functools.reduce(lambda left, right: onx.node(op, left, right), site.inputs)


def _channel_axis(site: _Site) -> int:
    return 2 if len(site.shape) == 2 else 1


def _concat(onx: Builder, site: _Site) -> str:
    axis = site.settings["axis"]
    return onx.node("Concat", *site.inputs, axis=_channel_axis(site) if axis is None else axis)


def _dropout(onx: Builder, site: _Site) -> str:
    probability = np.float32(site.settings["probability"])
    below_one = np.nextafter(np.float32(1), np.float32(0))  # ONNX's ratio can't be 1
    return onx.node("Dropout", site.x, onx.constant("ratio", min(probability, below_one)))


_WRITERS: dict[str, Callable[[Builder, _Site], str]] = {
    "input": _input,
    "conv": _conv,
    "pooling": _pooling,
    "nonlinear": _nonlinear,
    "norm": _norm,
    "linear": _linear,
    "dropout": _dropout,
    "softmax": lambda onx, site: onx.node("Softmax", site.x, axis=_channel_axis(site)),
    "batch_norm": _batch_norm,
    "scale": _scale,
    "lstm": _lstm,
    "add": functools.partial(_elementwise, "Add"),
    "multiply": functools.partial(_elementwise, "Mul"),
    "concat": _concat,
    "reshape": lambda onx, site: onx.reshape(site.x, site.layer._shape),
    "transpose": lambda onx, site: onx.transpose(site.x, site.settings["axes"]),
}
