"""Convolution, its transpose, and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.importing.tensors.windows import Extent, Plane, auto_padded
from timlpy._formats.onnx.export import Builder, LayerContext, channels_first, writes
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts, integer_list
from timlpy._formats.onnx.ops.norms import mark_mean_of_squares

_AUTO_PADS = ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "hard_sigmoid")


def _positive(values: Any) -> bool:
    return integer_list(values) and all(value > 0 for value in values)


def _all_ones(values: Any) -> bool:
    return integer_list(values) and all(value == 1 for value in values)


WINDOW = {
    "auto_pad": _AUTO_PADS,
    "kernel_shape": _positive,
    "strides": _positive,
    "pads": lambda values: integer_list(values) and all(value >= 0 for value in values),
}


def _stated(node: OnnxNode, kernel: Sequence[int]) -> list[Extent]:
    get, area, rank = node.attributes.get, node.value(0).shape[2:], len(kernel)
    strides, dilations = get("strides") or [1] * rank, get("dilations") or [1] * rank
    pads = get("pads") or [0] * 2 * rank
    if not rank or not rank == len(area) == len(strides) == len(dilations) == len(pads) / 2:
        raise Unsupported(
            f"a kernel of {list(kernel)} whose input, strides, dilations or pads have other axes"
        )
    return list(map(Extent, area, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _extents(node: OnnxNode, kernel: Sequence[int]) -> dict[int, Extent]:
    """The node's window, by axis of its input."""
    get, area, extents = node.attributes.get, node.value(0).shape[2:], _stated(node, kernel)
    pads, auto_pad = get("pads", []), get("auto_pad") or "NOTSET"
    if auto_pad != "NOTSET":
        extents = [auto_padded(extent, auto_pad) for extent in extents]
        if any(pads) and pads != [e.before for e in extents] + [e.after for e in extents]:
            raise Unsupported(f"pads {pads} that contradict auto_pad={auto_pad}")
        if get("ceil_mode") and any(extent.count(True) != extent.count() for extent in extents):
            raise Unsupported(f"ceil_mode with auto_pad={auto_pad}, on which runtimes disagree")
    if any(extent.count(bool(get("ceil_mode"))) < 1 for extent in extents):
        raise Unsupported(f"a kernel of {list(kernel)} that is larger than its input of {list(area)}")
    return dict(enumerate(extents, 2))


def _absorbed(node: OnnxNode, extents: dict[int, Extent]) -> tuple[Padded, dict[int, Extent]] | None:
    """A constant Pad just before the node, and the window that would take it in."""
    x = node.value(0)
    if not isinstance(x, Padded) or x.mode != "constant" or any(x.pads[0] + x.pads[1]):
        return None
    return x, {axis: extent.widened(*x.pads[axis]) for axis, extent in extents.items()}


CONV = {**WINDOW, "dilations": _positive, "group": int}


def _filters(node: OnnxNode) -> tuple[Array, list[int]]:
    weight = node.weights(1)
    kernel = list(weight.shape[2:])
    if node.attributes.get("kernel_shape", kernel) != kernel or len(kernel) > 2 or not weight.size:
        raise Unsupported(
            f"weights of shape {weight.shape}; expected a 1-D or 2-D kernel, as in kernel_shape"
        )
    return weight, kernel


def _require_channels(x: TensorView, channel: int, weight: Array, groups: int) -> None:
    x.keep_samples_apart([1])
    if x.sizes[0] != 1:
        raise Unsupported(f"an input of shape {x}; expected the batch alone on axis 0")
    if channel != x.shape[1] or groups < 1:
        raise Unsupported(f"weights of shape {weight.shape} in {groups} groups for an input of shape {x}")


@converts("Conv", **CONV)
def conv(node: OnnxNode) -> TensorView:
    (weight, kernel), groups = _filters(node), node.attributes.get("group", 1)
    extents = _extents(node, kernel)
    absorbed = _absorbed(node, extents)
    x, extents = (
        (absorbed[0].source, absorbed[1]) if absorbed and not absorbed[0].value else (node.view(), extents)
    )
    _require_channels(x, weight.shape[1] * groups, weight, groups)
    plane = Plane(x, extents)
    y = plane.slide("Conv", len(weight), dilation=plane.setting("dilation"), groups=groups, bias=node.has(2))
    y.step.name = node.module_name(1)
    y.step.weights["weight"] = weight.reshape(*weight.shape[:2], *(e.kernel for e in plane.extents.values()))
    if node.has(2):
        y.step.weights["bias"] = node.weights(2, [len(weight)])
    return y


def _trimmed(node: OnnxNode, extent: Extent, extra: int, wanted: int | None) -> tuple[int, int, int]:
    """What a ConvTranspose cuts before and after its output on one axis, and what it adds at the end."""
    auto_pad, before, after = node.attributes.get("auto_pad", ""), extent.before, extent.after
    if wanted or auto_pad.startswith("SAME"):
        whole = (extent.size - 1) * extent.stride + extent.span + extra
        total = whole - (wanted or extent.size * extent.stride)
        if total < 0 and not wanted:
            raise Unsupported(
                f"auto_pad={auto_pad} with a kernel below the stride, on which runtimes disagree"
            )
        before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
        after = total - before
    if 0 <= extra < max(extent.stride, extent.dilation) and after >= 0:
        return before, after, extra
    if extra - after >= max(extent.stride, extent.dilation) or extra < 0:
        raise Unsupported("an output that is longer than its kernels reach by a stride or more")
    return before, max(after - extra, 0), max(extra - after, 0)


@converts("ConvTranspose", **CONV, output_padding=integer_list, output_shape=_positive)
def _conv_transpose(node: OnnxNode) -> TensorView:
    x, (weight, kernel), get = node.view(), _filters(node), node.attributes.get
    extents, groups, rank = _stated(node, kernel), get("group", 1), len(kernel)
    _require_channels(x, len(weight), weight, groups)
    x.keep_samples_apart(range(2, x.ndim))
    extras, wanted = get("output_padding") or [0] * rank, get("output_shape") or [None] * rank
    trims = [_trimmed(node, *each) for each in zip(extents, extras, wanted[-rank:], strict=True)]
    area = [
        (each.size - 1) * each.stride + each.span - before - after + extra
        for each, (before, after, extra) in zip(extents, trims, strict=True)
    ]
    if min(area) < 1:
        raise Unsupported(f"pads that cut away all that it makes of an input of shape {x}")
    before, after, extra = zip(*[*trims, (0, 0, 0)][:2], strict=True)
    channel, order = weight.shape[1] * groups, (0, 1, 2, 3) if rank == 2 else (0, 2, 1)
    settings = {"channel": channel, "groups": groups, "bias": node.has(2)}
    settings |= {"padding": before + after, "output_padding": extra}
    for field in ("kernel", "stride", "dilation"):
        settings[field] = (*(getattr(each, field) for each in extents), 1)[:2]
    sizes = [1, channel, *area]
    source = x.lay(order, tuple(x.sizes[axis] for axis in order[1:]))
    step = Step("ConvTranspose", (source,), tuple(sizes[axis] for axis in order[1:]), settings)
    step.name, step.weights["weight"] = node.module_name(1), weight
    if node.has(2):
        step.weights["bias"] = node.weights(2, [channel])
    return TensorView.over(step, sizes, order, x.batch)


@converts("MaxPool", **WINDOW, dilations=_all_ones, ceil_mode=FLAG, storage_order=FLAG)
@converts("AveragePool", **WINDOW, dilations=_all_ones, ceil_mode=FLAG, count_include_pad=FLAG)
def _pool(node: OnnxNode) -> TensorView:
    node.refuse_outputs(1, "the indices")
    mean = node.proto.op_type == "AveragePool"
    ceil, counts = bool(node.attributes.get("ceil_mode")), bool(node.attributes.get("count_include_pad"))
    extents = _extents(node, node.attributes["kernel_shape"])
    merged = _pool_with_pad(node, extents, ceil, counts)
    x, extents, ceil, counts = merged or (node.view(), extents, ceil, counts)
    for axis, extent in list(extents.items()) if len(extents) > 2 else ():
        if extent._replace(stride=1).is_idle:  # a stride alone, as LPRNet has across its channels
            x = select(node.file, x, axis, range(0, extent.size, extent.stride))
            extents[axis] = extent._replace(size=x.shape[axis], stride=1)
    plane = Plane(x, extents, ceil)
    if not mean:
        return plane.slide("Pooling", ceil=ceil)
    y = plane.slide("Pooling", method="mean", ceil=ceil, count_padding=counts)
    if counts and all(
        e.stride == 1 and 2 * e.before == 2 * e.after == e.kernel - 1 for e in extents.values()
    ):
        return mark_mean_of_squares(x, y, {axis: extent.kernel for axis, extent in extents.items()})
    return y


def _pool_with_pad(
    node: OnnxNode, own: dict[int, Extent], ceil: bool, counts: bool
) -> tuple[TensorView, dict[int, Extent], bool, bool] | None:
    """The input, window, `ceil` and `count_padding` of one Pooling that also does the Pad before it."""
    absorbed = _absorbed(node, own)
    if not absorbed:
        return None
    padded, extents = absorbed
    wanted = [extent.count(ceil) for extent in own.values()]
    if node.proto.op_type == "MaxPool":
        never_wins = padded.value == 0 and padded.source.step.is_function(*_NEVER_NEGATIVE)
        if not (never_wins or padded.value < -3e38):
            return None
    elif padded.value:
        return None
    elif not counts and any(extent.before or extent.after for extent in own.values()):
        # Zeros that count, then padding that does not: only what overhangs with `ceil` is like that.
        if any(extent.before for extent in own.values()):
            return None
        extents, ceil = {axis: own[axis]._replace(after=0).widened(*padded.pads[axis]) for axis in own}, True
    fits = all(max(extent.before, extent.after) < extent.kernel for extent in extents.values())
    if not fits or [extent.count(ceil) for extent in extents.values()] != wanted:
        return None
    return padded.source, extents, ceil, True


def _window(ctx: LayerContext) -> list[list[int]]:
    """Kernel, stride, dilation, padding before and padding after, for each axis that the window has."""
    kernel, stride, dilation, padding = ctx.layer._window
    axes = len(ctx.shape) - 1
    return [list(pair[:axes]) for pair in (kernel, stride, dilation, padding[:2], padding[2:])]


@writes("conv", "conv_transpose")
@channels_first
def _write_conv(onx: Builder, ctx: LayerContext) -> str:
    kernel, stride, dilation, before, after = _window(ctx)
    is_transpose = ctx.layer._kind == "conv_transpose"
    x, extra = ctx.x, None
    if is_transpose:
        # Runtimes want an output padding below the stride, so each whole stride becomes an input of zero.
        further, rest = np.divmod(ctx.layer.conv_transpose_params.output_padding[: len(kernel)], stride)
        extra = rest.tolist()
        if further.any():
            x = onx.node("Pad", x, onx.integers("pads", [*[0] * (len(kernel) + 4), *further]))
    return onx.node(
        "ConvTranspose" if is_transpose else "Conv",
        x,
        *ctx.stored(onx, "weight", "bias"),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilation,
        pads=before + after,
        group=ctx.settings.groups,
        output_padding=extra,
    )


@writes("pooling")
@channels_first
def _write_pooling(onx: Builder, ctx: LayerContext) -> str:
    mean = ctx.settings.method == "mean"
    op = "AveragePool" if mean else "MaxPool"
    if ctx.settings.kernel == "global":
        return onx.node("Global" + op, ctx.x)
    kernel, stride, _, before, after = _window(ctx)
    area = slice(1, 3) if len(ctx.shape) == 3 else slice(0, 1)
    room = np.array(ctx.shape[area]) + before + after - kernel
    last = np.array(ctx.layer._shape[area]) - 1
    overhang = np.maximum(last * stride - room, 0)  # of the last window, past the padding
    counts = bool(mean and ctx.settings.count_padding and any(before + after))
    x, pads = ctx.x, before + after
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
