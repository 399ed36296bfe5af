"""What the Input layer can do itself to the raw input: a border, (x - mean) * scale, then a crop."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.tensors.scaling import compact
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.ops.selection import slices


def absorb(node: OnnxNode, x: TensorView, our_own: bool) -> TensorView | None:
    """Move into the Input a node that alone reads it, and learns nothing. Gives its new view, or None."""
    op, step = node.proto.op_type, x.step
    if "crop" in step.settings or x.sizes != (1, *step.shape) or x.shape[1:] != step.shape:
        return None
    # A crop is random in training, which another tool's Slice, or a Slice layer, does not ask for.
    if op in ("Slice", "Pad") and our_own and node.proto.name.rpartition("/")[0] == step.name:
        return _crop(node, x) if op == "Slice" else _border(node, x)
    if op not in ("Sub", "Mul", "Div") or not node.is_constant(1) or "scale" in step.settings:
        return None
    if node.module_name(1) or np.broadcast_shapes(x.shape, node.constant(1).shape) != x.shape:
        return None
    key, values = "mean" if op == "Sub" else "scale", compact(node.floats(1), x)
    values = 1 / values if op == "Div" else values
    if key in step.settings or len(values) > 1 or not np.isfinite(values).all():
        return None
    if values.size == 1:
        step.settings[key] = values.item()
    elif values.size == step.channel == values.shape[1 if len(step.shape) == 3 else -1]:
        step.settings[key] = values.ravel()
    elif key == "mean" and len(step.shape) == 3:
        node.file.spend(step.shape)
        top, left, _, _ = step.settings.get("padding", (0, 0, 0, 0))
        _, rows, cols = step.settings["shape"]
        whole = np.broadcast_to(values[0], step.shape)
        inside = whole[:, top : top + rows, left : left + cols]
        if np.count_nonzero(inside) != np.count_nonzero(whole):  # the border has no mean
            return None
        step.settings[key] = inside
    else:
        return None
    return x


def _border(node: OnnxNode, x: TensorView) -> TensorView | None:
    pads, is_plain = node.integers("pads", 1), len(node.inputs) == 2 and not node.attributes
    if not is_plain or len(x.step.settings) > 1 or x.ndim != 4 or len(pads) != 8:
        return None
    if any(pads[:2] + pads[4:6]) or min(pads) < 0:
        return None
    channel, rows, cols = x.step.shape
    x.step.shape = channel, rows + pads[2] + pads[6], cols + pads[3] + pads[7]
    x.step.settings["padding"] = (*pads[2:4], *pads[6:])
    return TensorView.over(x.step, (1, *x.step.shape), range(4), x.batch)


def _crop(node: OnnxNode, x: TensorView) -> TensorView | None:
    kept = [range(size)[slices(node).get(axis, slice(None))] for axis, size in enumerate(x.shape)]
    sizes = [len(span) for span in kept]
    central = [
        range((size - count) // 2, (size + count) // 2) for size, count in zip(x.shape, sizes, strict=True)
    ]
    if x.ndim != 4 or kept != central or tuple(sizes[:2]) != x.shape[:2] or not all(sizes):
        return None
    x.step.shape, x.step.settings["crop"] = tuple(sizes[1:]), tuple(sizes[2:])
    return TensorView.over(x.step, (1, *sizes[1:]), range(4), x.batch)


@writes("input")
def _write_input(onx: Builder, ctx: LayerContext) -> str:
    x, shape = ctx.x, ctx.shape
    top, left, bottom, right = ctx.layer.input_params.padding
    if top or left or bottom or right:
        x = onx.node("Pad", x, onx.integers("pads", [0, 0, top, left, 0, 0, bottom, right]))
        shape = shape[0], shape[1] + top + bottom, shape[2] + left + right
    for op, key, neutral in (("Sub", "mean", 0), ("Mul", "scale", 1)):
        setting = getattr(ctx.settings, key)
        values = np.asarray(neutral if setting is None else setting, np.float32)
        if values.ndim == 3:
            values = np.pad(values, ((0, 0), (top, bottom), (left, right)))
        if (values != neutral).any():
            x = onx.node(
                op, x, onx.constant(key, values.reshape(ctx.per_channel) if values.ndim == 1 else values)
            )
    kept = ctx.layer._shape
    axes = [axis for axis, size in enumerate(shape) if size != kept[axis]]
    if not axes:
        return x
    starts = [(shape[axis] - kept[axis]) // 2 for axis in axes]
    ends = [start + kept[axis] for start, axis in zip(starts, axes, strict=True)]
    bounds = {"starts": starts, "ends": ends, "axes": [axis + 1 for axis in axes]}
    return onx.node("Slice", x, *(onx.integers(key, values) for key, values in bounds.items()))
