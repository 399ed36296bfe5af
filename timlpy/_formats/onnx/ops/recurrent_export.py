"""Writes LSTM, GRU and RNN layers, with their first and last states."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.onnx.export import Builder, LayerContext, writes
from timlpy._formats.onnx.ops.recurrent import (
    GATES_TO_ONNX,
    GRU_GATES,
    PEEPHOLES_TO_ONNX,
    RNN_GATES,
    Order,
    reordered,
)
from timlpy._formats.onnx.ops.streams import WarmUp
from timlpy._layers.known import read_rows

_SWAP_BATCH_AND_STEPS = (1, 0, 2)


def _gates(ctx: LayerContext, key: str, order: Order, rows: int = 0) -> Iterator[Array]:
    read = functools.partial(read_rows, ctx.layer._parameters[key])
    return reordered(read, rows or ctx.settings.channel, order)


def _weights(onx: Builder, ctx: LayerContext, order: Order, bias: str, more: Iterator[Array]) -> list[str]:
    """ONNX's W, R and B. The last has the input's `bias`, and then `more`."""
    parameters, width = ctx.layer._parameters, ctx.settings.channel
    rows, biases = len(order) * width, itertools.chain(_gates(ctx, bias, order), more)
    return [
        onx.weights(key, parameters[key], (1, rows, columns), _gates(ctx, key, order))
        for key, columns in (("weight_ih", ctx.shape[-1]), ("weight_hh", width))
    ] + [onx.weights("bias", parameters[bias], (1, 2 * rows), biases)]


@writes("lstm")
def _write_lstm(onx: Builder, ctx: LayerContext) -> str:
    settings = ctx.settings
    lacking = [key for key in ("projection", "cell_clip", "projection_clip") if getattr(settings, key)]
    if settings.activation not in ("tanh", "relu", "sigmoid"):
        lacking.append(f"activation {settings.activation!r}")
    if lacking:
        raise Unsupported(f"ONNX's LSTM has no {' and no '.join(lacking)}")
    cifg, width = settings.cifg, settings.channel
    weights = _weights(onx, ctx, GATES_TO_ONNX[cifg], "bias", iter([np.zeros(4 * width)]))
    if settings.peephole:
        key, parameters = "weight_peephole", ctx.layer._parameters
        pieces = _gates(ctx, key, PEEPHOLES_TO_ONNX[cifg], rows=1)
        weights.append(onx.weights(key, parameters[key], (1, 3 * width), pieces))
    if settings.activation == "tanh":
        return _write(onx, ctx, weights)
    return _write(onx, ctx, weights, activations=["Sigmoid", *[settings.activation.capitalize()] * 2])


@writes("gru")
def _write_gru(onx: Builder, ctx: LayerContext) -> str:
    weights = _weights(onx, ctx, GRU_GATES, "bias_ih", _gates(ctx, "bias_hh", GRU_GATES))
    return _write(onx, ctx, weights, linear_before_reset=int(ctx.settings.reset_after))


@writes("rnn")
def _write_rnn(onx: Builder, ctx: LayerContext) -> str:
    weights = _weights(onx, ctx, RNN_GATES, "bias_ih", _gates(ctx, "bias_hh", RNN_GATES))
    return _write(onx, ctx, weights, activations=[ctx.settings.activation.capitalize()])


def _write(onx: Builder, ctx: LayerContext, weights: list[str], **options: Any) -> str:
    layer, settings = ctx.layer, ctx.settings
    parts, firsts, x = layer._state_parts(), ctx.inputs[1:], ctx.x
    if settings.stateful:
        firsts = [onx.first_state(part, (width,)) for part, width in parts.items()]
    early = onx.early_rows.get(layer.inputs[0])
    warm_up = WarmUp(onx, early, ctx.shape[0]) if early else None
    inputs = [
        onx.transpose(warm_up.rotated(x) if warm_up else x, _SWAP_BATCH_AND_STEPS),
        *weights[:3],
        warm_up.lengths() if warm_up else "",
        *(first and onx.node("Unsqueeze", first, onx.integers("axes", [0])) for first in firsts),
        *[""] * (len(parts) - len(firsts)),
        *weights[3:],
    ]
    while not inputs[-1]:
        inputs.pop()
    if settings.reverse:
        options["direction"] = "reverse"
    every, *lasts = onx.results(
        layer._kind.upper(), 1 + len(parts), *inputs, hidden_size=settings.channel, **options
    )
    for part, last in zip(parts, lasts, strict=True):
        vector = onx.node("Squeeze", last, onx.integers("axes", [0]))
        onx.last_state(part, warm_up.state(vector) if warm_up else vector)
    if not settings.sequence:
        return onx.last_states[layer.name, "output"]
    steps = onx.transpose(onx.node("Squeeze", every, onx.integers("axes", [1])), _SWAP_BATCH_AND_STEPS)
    return warm_up.outputs(steps) if warm_up else steps


@writes("final_state")
def _write_final_state(onx: Builder, ctx: LayerContext) -> str:
    # A source that ONNX can't express has none, and is reported by its own name.
    return onx.last_states.get((ctx.layer.inputs[0], ctx.settings.part), ctx.x)
