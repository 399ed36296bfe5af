"""Batch normalisation, and local response normalisation as one op or spelled out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import Run, TensorView
from timlpy._formats.onnx.export import Builder, LayerContext, channels_first, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts

_STATISTICS = ("weight", "bias", "running_mean", "running_var")


@converts("BatchNormalization", epsilon=float, momentum=float, spatial=(0, 1), training_mode=(0,))
def _batch_norm(node: OnnxNode) -> TensorView:
    if any(node.proto.output[1:]):  # before opset 14, having them is what turns training on
        raise Unsupported("statistics as outputs; export the model for inference")
    x = node.view().by_channel([1])
    momentum = round(1 - node.attributes.get("momentum", 0.9), 7)
    step = x.step.then("BatchNorm", eps=node.attributes.get("epsilon", 1e-5), momentum=momentum)
    step.weights = {key: node.weights(index, [x.shape[1]]) for index, key in enumerate(_STATISTICS, 1)}
    step.name = node.module_name(1)
    return x.of(step)


@converts("LRN", alpha=float, beta=float, bias=float, size=lambda size: isinstance(size, int) and size % 2)
def _lrn(node: OnnxNode) -> TensorView:
    x, get = node.view().by_channel([1]), node.attributes.get
    settings = {"alpha": get("alpha", 1e-4), "beta": get("beta", 0.75), "k": get("bias", 1.0)}
    return x.of(x.step.then("Norm", size=node.attributes["size"], **settings))


def mark_mean_of_squares(x: TensorView, mean: TensorView, kernel: dict[int, int]) -> TensorView:
    """Marks `mean`, over a centred window of these extents by axis, if it is of a tensor's squares."""
    if x.step.kind != "Multiply" or x.step.inputs[0] is not x.step.inputs[1]:
        return mean
    step = mean.lay_like(x)
    windows = {x.axes[axis]: extent for axis, extent in kernel.items() if extent > 1 and x.axes[axis]}
    share = math.prod(windows.values()) / math.prod(kernel.values())  # an axis of size 1 only adds zeros
    step.derived["squares"] = x.step.inputs[0], windows, share
    return x.of(step)


@dataclass
class Divisor:
    """(k + alpha * mean of squares) ** beta, as PyTorch writes LocalResponseNorm and we write `in_map`."""

    source: TensorView
    windows: dict[tuple[Run, ...], int]  # the window's extent on each axis that it has
    settings: dict[str, float]

    def divide(self, x: TensorView) -> TensorView | None:
        extents = set(self.windows.values()) or {1}
        axes = [axis for axis, runs in enumerate(x.axes) if runs in self.windows]
        in_map = x.ndim == 4 and x.sizes[0] == 1 and axes in ([3], [2, 3])
        same = x.step is self.source.step and x.axes == self.source.axes
        if not same or len(extents) > 1 or len(axes) != len(self.windows) or (len(axes) > 1 and not in_map):
            return None
        if in_map:
            x = TensorView.over(x.lay(range(4), x.sizes[1:]), x.sizes, range(4), x.batch)
        elif axes:
            x = x.by_channel(axes)
        region = f"in_map_{len(axes)}d" if in_map else "cross_map"
        return x.of(x.step.then("Norm", size=extents.pop(), region=region, **self.settings))


def divisor_of(base: TensorView, beta: float) -> Divisor | None:
    step, alpha, k = base.step, 1.0, 0.0
    for _ in range(2):  # the factor and the shift
        if _is_uniform_scale(step):
            k += alpha * float(step.weights["bias"][0]) if "bias" in step.weights else 0.0
            alpha *= float(step.weights["weight"][0])
            step = step.inputs[0]
    if "squares" not in step.derived:
        return None
    source, windows, share = step.derived["squares"]
    return Divisor(base.of(source), windows, {"alpha": alpha * share, "beta": beta, "k": k})


def _is_uniform_scale(step: Step) -> bool:
    return step.kind == "Scale" and all((values == values[0]).all() for values in step.weights.values())


@writes("batch_norm")
@channels_first
def _write_batch_norm(onx: Builder, ctx: LayerContext) -> str:
    stored = ctx.stored(onx, *_STATISTICS)
    epsilon, momentum = float(ctx.settings.eps), 1.0 - ctx.settings.momentum
    return onx.node("BatchNormalization", ctx.x, *stored, epsilon=epsilon, momentum=momentum)


@writes("norm")
@channels_first
def _write_norm(onx: Builder, ctx: LayerContext) -> str:
    """Runtimes have LRN for images only, so a sequence or a vector becomes an image one column wide."""
    if len(ctx.shape) == 3:
        return _norm_of_image(onx, ctx.x, ctx.settings)
    shape = ctx.shape[::-1]
    column = onx.reshape(ctx.x, (*shape, 1, 1)[:3])
    return onx.reshape(_norm_of_image(onx, column, ctx.settings), shape)


def _norm_of_image(onx: Builder, x: str, settings: Any) -> str:
    size, region = settings.size, settings.region
    beta, k = float(settings.beta), float(settings.k)
    kernel = [size, size] if region == "in_map_2d" else [1, size]
    alpha = float(settings.alpha) * (1 if settings.scaled else kernel[0] * kernel[1])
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


@writes("scale")
def _write_scale(onx: Builder, ctx: LayerContext) -> str:
    weight, *bias = ctx.stored(onx, "weight", "bias", shape=ctx.per_channel)
    product = onx.node("Mul", ctx.x, weight)
    return onx.node("Add", product, *bias) if bias else product
