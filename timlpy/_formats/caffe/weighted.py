"""Caffe's layers that store blobs, and those with a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.caffe.selection import Entry
from timlpy._formats.caffe.translation import Arrays, Translation, finite, translates
from timlpy._formats.importing.graph import Shape, Step

Pair = tuple[int, int]

_LONGEST_BILINEAR_KERNEL = 1024  # its values are worked out while loading


def axis_of(step: Step, axis: int) -> int:
    """An axis of a blob, counted from the batch's, which is 0."""
    rank = len(step.shape) + 1
    if not -rank <= axis < rank:
        raise ValueError(f"its axis {axis} is outside its input's {rank} axes")
    return axis % rank


def sample_axis(step: Step, axis: int) -> int:
    """The same, where the batch's own won't do."""
    if axis_of(step, axis) == 0:
        raise ValueError(f"its axis {axis} is the batch's, which mixes samples")
    return axis_of(step, axis)


def _pair(values: Sequence[int], name: str, default: int | None) -> Pair:
    if not values and default is not None:
        return default, default
    if not 1 <= len(values) <= 2:
        raise ValueError(
            f"it has {len(values)} values of {name}; expected one, or one each for rows and columns"
        )
    return values[0], values[-1]


def _window_pair(param: Any, name: str, default: int | None) -> Pair:
    """A setting given as `name`, or as `name_h` and `name_w`."""
    stem = name.removesuffix("_size")
    if not (param.HasField(f"{stem}_h") or param.HasField(f"{stem}_w")):
        return _pair(getattr(param, name), name, default)
    if getattr(param, name):
        raise ValueError(f"it has both {name} and {stem}_h or {stem}_w; expected one form")
    return getattr(param, f"{stem}_h"), getattr(param, f"{stem}_w")


def _window(param: Any) -> dict[str, Pair]:
    window = {
        "kernel": _window_pair(param, "kernel_size", None),
        "stride": _window_pair(param, "stride", 1),
        "padding": _window_pair(param, "pad", 0),
    }
    if 0 in window["kernel"] + window["stride"]:
        raise ValueError(f"its kernel is {window['kernel']} and its stride {window['stride']}; expected no 0")
    return window


def _dilated_window(param: Any) -> dict[str, Pair]:
    window = _window(param) | {"dilation": _pair(param.dilation, "dilation", 1)}
    if param.axis not in (1, -3):
        raise ValueError(f"its axis {param.axis} is not supported; expected 1")
    return window


def as_image(graph: Translation, step: Step) -> Step:
    """V1 networks treat every vector as a 1x1 image."""
    if len(step.shape) == 2:
        raise ValueError(f"its input has the shape {step.shape}; expected (channel, row, col)")
    return graph.reshape(step, (*step.shape, 1, 1)[:3])


def _channels_first(graph: Translation, step: Step) -> Step:
    """Our layers take the last of two axes for the channels, and Caffe's the first."""
    return graph.reshape(step, (*step.shape, 1)) if len(step.shape) == 2 else step


def _expect_product(graph: Translation, step: Step, shape: Shape, *, transposed: bool = False) -> None:
    """Expect a weight of this shape, and a bias if the step has one."""

    def convert(weight: NDArray[np.float32], *bias: NDArray[np.float32]) -> Arrays:
        return dict(zip(("weight", "bias"), (weight.T if transposed else weight, *bias), strict=False))

    graph.expect(step, [shape, (step.channel,)] if step.settings["bias"] else [shape], convert)


@translates("convolution", "convolutiondepthwise", "depthwiseconvolution")
def convolution(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.convolution_param
    window = _dilated_window(param)
    x = as_image(graph, x)
    depthwise = "depthwise" in graph.entry.kind
    groups = x.shape[0] if depthwise and not param.HasField("group") else param.group
    channel = param.num_output or (x.shape[0] if depthwise else 0)
    size = [
        (length + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for length, kernel, stride, padding, dilation in zip(x.shape[1:], *window.values(), strict=True)
    ]
    if min(size) < 1:
        raise ValueError(f"its {window['kernel']} kernel is larger than its input of {x.shape}")
    y = graph.add(
        "Conv", [x], (channel, *size), channel=channel, groups=groups, bias=param.bias_term, **window
    )
    _expect_product(graph, y, (channel, x.shape[0] // groups, *window["kernel"]))
    return y


@translates("deconvolution")
def deconvolution(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.convolution_param
    window, channel, groups = _dilated_window(param), param.num_output, param.group
    x = as_image(graph, x)
    size = [
        stride * (length - 1) + dilation * (kernel - 1) + 1 - 2 * padding
        for length, kernel, stride, padding, dilation in zip(x.shape[1:], *window.values(), strict=True)
    ]
    if min(size) < 1:
        raise ValueError(f"its pad of {window['padding']} leaves nothing of its output")
    y = graph.add(
        "ConvTranspose", [x], (channel, *size), channel=channel, groups=groups, bias=param.bias_term, **window
    )
    if x.shape[0] % groups or channel % groups:
        raise ValueError(f"its group {groups} does not divide its {x.shape[0]} inputs and {channel} outputs")
    shape = (x.shape[0], channel // groups, *window["kernel"])
    if is_bilinear(graph.entry):
        y.weights["weight"] = np.broadcast_to(_bilinear_kernel(*window["kernel"]), shape)
        if param.bias_term:
            y.fill("bias", 0)
    _expect_product(graph, y, shape)
    return y


def is_bilinear(entry: Entry) -> bool:
    """Whether the layer is an interpolation, whose weights the .prototxt alone gives."""
    return entry.kind == "deconvolution" and entry.message.convolution_param.weight_filler.type == "bilinear"


def is_filled(entry: Entry) -> bool:
    """Whether the .prototxt alone gives the weights: an interpolation, or constants that never learn."""
    if entry.kind not in ("scale", "bias", "prelu"):
        return is_bilinear(entry)
    param = getattr(entry.message, f"{entry.kind}_param")
    blobs = 2 if entry.kind == "scale" and param.bias_term else 1
    are_constant = param.filler.type == "constant" and (blobs == 1 or param.bias_filler.type == "constant")
    return are_constant and all(entry.learning_rates.get(blob) == 0 for blob in range(blobs))


def _bilinear_kernel(rows: int, cols: int) -> NDArray[np.float32]:
    """A tent along each axis, centred on the kernel."""
    if rows != cols or rows > _LONGEST_BILINEAR_KERNEL:
        raise ValueError(
            f"its bilinear filler has a kernel of {(rows, cols)}; "
            f"expected a square one of at most {_LONGEST_BILINEAR_KERNEL}"
        )
    tent = 1 - abs(np.arange(rows) - (rows - 1) / 2) / math.ceil(rows / 2)
    return np.outer(tent, tent).astype(np.float32)


@translates("pooling")
def pooling(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.pooling_param
    method = {"MAX": "max", "AVE": "mean"}.get(enum_word(param, "pool"))
    if method is None:
        raise ValueError("pool: STOCHASTIC is not supported")
    if param.global_pooling:
        if _window_pair(param, "pad", 0) != (0, 0):
            raise ValueError("it pads a global pooling; expected no pad")
        x = as_image(graph, x)
        return graph.add("Pooling", [x], (x.shape[0], 1, 1), kernel="global", method=method)
    window = _window(param)
    ceil = param.ceil_mode and enum_word(param, "round_mode") == "CEIL"
    x = as_image(graph, x)
    size = []
    for length, kernel, stride, padding in zip(x.shape[1:], *window.values(), strict=True):
        count = (length + 2 * padding - kernel + (stride - 1) * ceil) // stride + 1
        if (count - 1) * stride >= length + padding:
            if window["padding"] == (0, 0):  # Caffe keeps that window, and fills it with -FLT_MAX or NaN
                raise ValueError(
                    f"its last window lies outside its input of {x.shape}; use round_mode: FLOOR"
                )
            count -= 1
        size.append(count)
    if min(size) < 1:
        raise ValueError(f"its {window['kernel']} kernel is larger than its input of {x.shape}")
    return graph.add("Pooling", [x], (x.shape[0], *size), method=method, ceil=ceil, **window)


@translates("lrn")
def lrn(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.lrn_param
    within = enum_word(param, "norm_region") == "WITHIN_CHANNEL"
    settings = {"region": "in_map_2d", "k": 1.0} if within else {"k": param.k}  # Caffe ignores k there
    x = as_image(graph, x)
    return graph.add(
        "Norm", [x], x.shape, size=param.local_size, alpha=param.alpha, beta=param.beta, **settings
    )


@translates("innerproduct")
def inner_product(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.inner_product_param
    channel, axis = param.num_output, axis_of(x, param.axis)
    if axis == 0:
        raise ValueError("its axis 0 mixes the samples of a batch")
    kept, features = x.shape[: axis - 1], math.prod(x.shape[axis - 1 :])
    steps = (math.prod(kept),) if kept else ()
    if kept or len(x.shape) == 2:
        x = graph.reshape(x, (*steps, features))
    y = graph.add("Linear", [x], (*steps, channel), channel=channel, bias=param.bias_term)
    shape = (features, channel) if param.transpose else (channel, features)
    _expect_product(graph, y, shape, transposed=param.transpose)
    return graph.reshape(y, (*kept, channel))


@translates("batchnorm")
def batch_norm(graph: Translation, layer: Any, x: Step) -> Step:
    param = layer.batch_norm_param
    settings = {"eps": param.eps}
    if param.HasField("moving_average_fraction"):
        settings["momentum"] = 1 - param.moving_average_fraction
    source = _channels_first(graph, x)
    y = graph.add("BatchNorm", [source], source.shape, **settings)

    def convert(
        mean: NDArray[np.float32], variance: NDArray[np.float32], total: NDArray[np.float32]
    ) -> Arrays:
        factor = 1 / total.item() if total.item() else 0.0
        return {"running_mean": mean * factor, "running_var": variance * factor}

    graph.expect(y, [x.shape[:1], x.shape[:1], (1,)], convert)
    return graph.reshape(y, x.shape)


def _per_channel(graph: Translation, step: Step, param: Any, fillers: dict[str, str], shared: bool) -> None:
    """Expect a blob a parameter, with one value a channel or, if `shared`, one for all."""
    channels = step.shape[:1]
    neutral = {"weight": 0.25 if step.kind == "Nonlinear" else 1.0, "bias": 0.0}
    for key, name in fillers.items():  # a constant filler is how a file without weights states a factor
        filler = getattr(param, name)
        if param.HasField(name) and filler.type == "constant" and filler.value != neutral[key]:
            step.fill(key, finite(key, filler.value))

    def convert(*blobs: NDArray[np.float32]) -> Arrays:
        return {key: np.broadcast_to(blob, channels) for key, blob in zip(fillers, blobs, strict=True)}

    graph.expect(step, [(1,) if shared else channels] * len(fillers), convert)


@translates("bias", "scale")
def scale(graph: Translation, layer: Any, x: Step, *operands: Step) -> Step:
    """Scale and Bias, by a stored blob or by a second bottom."""
    is_bias = graph.entry.kind == "bias"
    param = layer.bias_param if is_bias else layer.scale_param
    if operands:
        if len(operands) > 1 or param.bias_term:
            raise ValueError("a second bottom is supported only without bias_term, and a third is not")
        if axis_of(x, param.axis) != 0:
            raise ValueError("with a second bottom, only axis: 0 keeps the samples of a batch apart")
        return graph.add("Add" if is_bias else "Multiply", [x, per_sample(graph, operands[0], x)], x.shape)

    shared = param.num_axes == 0
    last = len(x.shape) if param.num_axes == -1 else param.num_axes
    if not shared and (axis_of(x, param.axis) != 1 or last < 1 or math.prod(x.shape[1:last]) != 1):
        raise ValueError(
            f"axis {param.axis} with num_axes {param.num_axes} is not supported; expected one value a channel"
        )
    fillers = {"bias": "filler"} if is_bias else {"weight": "filler"}
    if param.bias_term and not is_bias:
        fillers["bias"] = "bias_filler"
    before = graph.entry.bottoms[0].entry
    if before.kind == "batchnorm" and before.readers == 1 and x.kind == "BatchNorm":
        y = x  # our BatchNorm has the factor and the shift itself
    else:
        source = _channels_first(graph, x)
        y = graph.add("Scale", [source], source.shape, bias="bias" in fillers)
    _per_channel(graph, y, param, fillers, shared)
    return graph.reshape(y, x.shape)


def per_sample(graph: Translation, operand: Step, x: Step) -> Step:
    """An operand with `x`'s first axes, or with 1 for any of them, as our Add and Multiply broadcast it."""
    shape = (*operand.shape, 1, 1)[: len(x.shape)]
    if math.prod(shape) != math.prod(operand.shape) or any(
        size not in (1, whole) for size, whole in zip(shape, x.shape, strict=True)
    ):
        raise ValueError(f"its bottoms have the shapes {x.shape} and {operand.shape}, which don't combine")
    return graph.reshape(operand, shape)


@translates("prelu")
def prelu(graph: Translation, layer: Any, x: Step) -> Step:
    source = _channels_first(graph, x)
    y = graph.add("Nonlinear", [source], source.shape, function="prelu")
    _per_channel(graph, y, layer.prelu_param, {"weight": "filler"}, layer.prelu_param.channel_shared)
    return graph.reshape(y, x.shape)
