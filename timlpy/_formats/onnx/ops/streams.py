"""What a stream keeps of the past, as further inputs and outputs."""

from __future__ import annotations

import math

import numpy as np
import onnx

from timlpy._formats.onnx.export import Builder, LayerContext, writes


@writes("past")
def _write_past(onx: Builder, ctx: LayerContext) -> str:
    settings, shape = ctx.settings, tuple(ctx.layer._shape)
    axis, steps = len(shape) - 1, settings.steps  # the rows' axis, after the batch
    x, new = ctx.x, ctx.shape[axis - 1]
    if steps:
        kept = _first(onx, ctx, "rows", (*shape[: axis - 1], steps, *shape[axis:]))
        x = onx.node("Concat", kept, x, axis=axis)
    # A state starts as zeros, which is all that a convolution's padding asks for.
    if settings.warm_up or (settings.mode, settings.value) != ("constant", 0):
        until, clock = onx.constant("until", steps + settings.warm_up), _first(onx, ctx, "clock", (1,))
        onx.last_state("clock", onx.node("Min", onx.node("Add", clock, onx.constant("new", new)), until))
        early = onx.node("Sub", until, clock)
        x = _warmed_up(onx, ctx, x, onx.reshape(early, [1] * len(shape)))
        onx.early_rows[ctx.layer.name] = early
    if steps:
        bounds = {"starts": [new], "ends": [new + steps], "axes": [axis]}
        onx.last_state("rows", onx.node("Slice", x, *(onx.integers(*each) for each in bounds.items())))
    return x


def _first(onx: Builder, ctx: LayerContext, part: str, shape: tuple[int, ...]) -> str:
    if given := onx.first_state(part, shape):
        return given
    sizes = onx.node("Concat", onx.node("Shape", ctx.x, end=1), onx.integers("shape", shape), axis=0)
    return onx.node("ConstantOfShape", sizes)


def _warmed_up(onx: Builder, ctx: LayerContext, x: str, early: str) -> str:
    """`x` with each sample's first `early` rows replaced."""
    rows, value = ctx.layer._shape[-2], ctx.settings.value
    places = onx.constant("places", np.arange(rows).reshape(-1, 1))
    fill = onx.constant("value", -math.inf if value is None else value)
    if ctx.settings.mode == "edge":
        alone = onx.node("Where", onx.node("Equal", places, early), x, onx.constant("zero", 0))
        first = onx.node("ReduceSum", alone, onx.integers("axes", [-2]))
        fill = onx.node("Where", onx.node("Less", early, onx.constant("rows", rows)), first, fill)
    return onx.node("Where", onx.node("Less", places, early), fill, x)


class WarmUp:
    """A recurrent layer rests during each sample's first `early` steps, which may end within a call.

    So each sequence is rotated to begin with its first real step, and is cut short by its length.
    """

    def __init__(self, onx: Builder, early: str, steps: int) -> None:
        self._onx, self._steps = onx, onx.constant("steps", steps)
        self._early = onx.node("Min", early, self._steps)  # (batch, 1)
        self._places = onx.constant("places", np.arange(steps))

    def lengths(self) -> str:
        onx = self._onx
        left = onx.node("Max", onx.node("Sub", self._steps, self._early), onx.constant("one", 1))
        return onx.node("Cast", onx.reshape(left, []), to=onnx.TensorProto.INT32)

    def rotated(self, sequence: str, *, back: bool = False) -> str:
        onx = self._onx
        shifted = onx.node("Sub" if back else "Add", self._places, self._early)
        whole = onx.node("Cast", shifted, to=onnx.TensorProto.INT64)
        picks = onx.node("Mod", whole, onx.node("Cast", self._steps, to=onnx.TensorProto.INT64))
        return onx.node("GatherND", sequence, self._last_axis(picks), batch_dims=1)

    def outputs(self, sequence: str) -> str:
        rests = self._last_axis(self._onx.node("Less", self._places, self._early))
        return self._zero_where(rests, self.rotated(sequence, back=True))

    def state(self, last: str) -> str:
        return self._zero_where(self._onx.node("Equal", self._early, self._steps), last)

    def _last_axis(self, tensor: str) -> str:
        return self._onx.node("Unsqueeze", tensor, self._onx.integers("axes", [-1]))

    def _zero_where(self, condition: str, tensor: str) -> str:
        return self._onx.node("Where", condition, self._onx.constant("zero", 0), tensor)
