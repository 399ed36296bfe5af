"""Recurrent layers for which TFLite has no operator, spelled out in float a step at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.tflite.export.builder import Builder, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.ops.activations import write_clamp, write_function

_MOST_STEPS = 256


def _product(
    ctx: LayerContext, weight: str, bias: str | None, start: int = 0, stop: int | None = None
) -> Callable[[Tensor], Tensor]:
    """With these rows of a matrix, which all steps share."""
    stop = stop or ctx.layer._parameters[weight].shape[0]
    count = stop - start
    stored = ctx.matrix(weight, start, stop), ctx.matrix(bias, start, stop) if bias else None
    return lambda x: ctx.tfl.op("FULLY_CONNECTED", x, *stored, shape=(x.shape[0], count))


def _first(ctx: LayerContext, index: int, width: int, sample: Tensor) -> Tensor:
    """A first state. Zeros are made from the input, so that no operator has only constants."""
    if index < len(ctx.maps):
        return ctx.input(index)
    one = ctx.tfl.op("TANH", ctx.tfl.select(sample, {0: range(1), 1: range(1)}))
    return ctx.tfl.op("MUL", one, ctx.tfl.constant("zeros", np.zeros((1, width))))


def _steps(ctx: LayerContext, reason: str) -> range:
    if ctx.settings.stateful:
        raise Unsupported(f"{reason}, and its steps, spelled out, would keep no state")
    if ctx.shape[0] > _MOST_STEPS:
        raise Unsupported(f"{reason}, and at most {_MOST_STEPS} steps are spelled out, not {ctx.shape[0]:,}")
    return range(ctx.shape[0])[:: -1 if ctx.settings.reverse else 1]


def _result(ctx: LayerContext, outputs: dict[int, Tensor]) -> Tensor:
    if not ctx.settings.sequence:
        return list(outputs.values())[-1]
    return ctx.tfl.concat([outputs[step] for step in sorted(outputs)], 0)


@writes("gru")
def _write_gru(tfl: Builder, ctx: LayerContext) -> Tensor:
    ctx = ctx.dequantized()
    steps, width = _steps(ctx, "TFLite has no GRU"), ctx.layer.channel
    spans = (0, 2 * width), (2 * width, 3 * width)  # the two gates, and the new value
    hoisted = [
        _product(ctx, "weight_ih", "bias_ih", *span)(tfl.reshape(ctx.input(), ctx.shape)) for span in spans
    ]
    for_gates, for_fresh = (_product(ctx, "weight_hh", "bias_hh", *span) for span in spans)
    state, outputs = _first(ctx, 1, width, hoisted[0]), {}
    for step in steps:
        gates, fresh = (tfl.select(each, {0: range(step, step + 1)}) for each in hoisted)
        gates = tfl.op("LOGISTIC", tfl.op("ADD", gates, for_gates(state)))
        reset, update = (tfl.select(gates, {1: range(start, start + width)}) for start in (0, width))
        if ctx.settings.reset_after:
            recalled = tfl.op("MUL", reset, for_fresh(state))
        else:
            recalled = for_fresh(tfl.op("MUL", reset, state))
        fresh = tfl.op("TANH", tfl.op("ADD", fresh, recalled))
        outputs[step] = state = tfl.op("ADD", fresh, tfl.op("MUL", update, tfl.op("SUB", state, fresh)))
    return _result(ctx, outputs)


@writes("rnn")
def _write_rnn(tfl: Builder, ctx: LayerContext) -> Tensor:
    ctx = ctx.dequantized()
    steps = _steps(ctx, "TFLite Micro has no RNN")
    hoisted = _product(ctx, "weight_ih", "bias_ih")(tfl.reshape(ctx.input(), ctx.shape))
    recurrent = _product(ctx, "weight_hh", "bias_hh")
    state, outputs = _first(ctx, 1, ctx.layer.channel, hoisted), {}
    for step in steps:
        sums = tfl.op("ADD", tfl.select(hoisted, {0: range(step, step + 1)}), recurrent(state))
        outputs[step] = state = write_function(tfl, sums, ctx.settings.activation, 0, None)
    return _result(ctx, outputs)


def unrolled_lstm(tfl: Builder, ctx: LayerContext, reason: str) -> Tensor:
    settings, steps = ctx.settings, _steps(ctx, reason)
    width, names = settings.channel, "fgo" if settings.cifg else "ifgo"
    hoisted = _product(ctx, "weight_ih", "bias")(tfl.reshape(ctx.input(), ctx.shape))
    recurrent = _product(ctx, "weight_hh", None)
    projection = _product(ctx, "weight_projection", "bias_projection") if settings.projection else None
    peepholes = {
        name: ctx.matrix("weight_peephole", row, row + 1)
        for row, name in enumerate(names.replace("g", ""))
        if settings.peephole
    }

    def part(sums: Tensor, name: str) -> Tensor:
        return tfl.select(sums, {1: range(names.index(name) * width, (names.index(name) + 1) * width)})

    def gate(sums: Tensor, name: str, cell: Tensor) -> Tensor:
        x = part(sums, name)
        return tfl.op("LOGISTIC", tfl.op("ADD", x, tfl.op("MUL", cell, peepholes[name])) if peepholes else x)

    def gated(share: Tensor, x: Tensor) -> Tensor:
        tfl.shared.add(x)
        return tfl.op("MUL", share, write_function(tfl, x, settings.activation, 0, None))

    def clipped(x: Tensor, limit: float | None) -> Tensor:
        return write_clamp(tfl, x, -limit, limit) if limit else x

    output, cell, outputs = _first(ctx, 1, ctx.layer.channel, hoisted), _first(ctx, 2, width, hoisted), {}
    for step in steps:
        sums = tfl.op("ADD", tfl.select(hoisted, {0: range(step, step + 1)}), recurrent(output))
        forget = gate(sums, "f", cell)
        entry = tfl.op("SUB", tfl.like(forget, 1), forget) if settings.cifg else gate(sums, "i", cell)
        cell = clipped(
            tfl.op("ADD", tfl.op("MUL", forget, cell), gated(entry, part(sums, "g"))), settings.cell_clip
        )
        output = gated(gate(sums, "o", cell), cell)
        outputs[step] = output = (
            clipped(projection(output), settings.projection_clip) if projection else output
        )
    tfl.last_cells[ctx.layer.name] = cell
    return _result(ctx, outputs)
