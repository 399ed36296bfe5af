"""Writing recurrent layers. An LSTM is one operator, where that can do what the layer does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.tflite.export.builder import Builder, Operator, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.ops.recurrent import ACTIVATIONS, HIDDEN, INPUT_COUNT, INPUTS, OUTPUT_STATE
from timlpy._formats.tflite.ops.unrolled import unrolled_lstm

_WEIGHTS_OF = {"bias": "weight_ih", "bias_projection": "weight_projection"}


def _gates(ctx: LayerContext, x: Tensor) -> dict[int, Tensor]:
    """The weights, by their places among the operator's inputs."""
    inputs: dict[int, Tensor] = {}
    for key in filter(ctx.layer._parameters.__contains__, INPUTS):
        places = INPUTS[key][ctx.settings.cifg and len(INPUTS[key]) > 1 :]
        rows = ctx.layer._parameters[key].shape[0] // len(places)
        for gate, place in enumerate(places):
            inputs[place] = tensor = ctx.matrix(key, gate * rows, (gate + 1) * rows)
            if key == "weight_peephole":
                tensor.shape = tensor.shape[1:]
                tensor.dtype = np.dtype(np.int16) if ctx.numbers else tensor.dtype
            elif ctx.numbers and key in _WEIGHTS_OF:
                source = x.quantization if key == "bias" else ctx.inner("hidden")
                weights = inputs[INPUTS[_WEIGHTS_OF[key]][gate - len(places)]]
                inputs[place] = ctx.bias(key, tensor.pieces or (), rows, source, weights, ctx.widest_bias())
            if np.size(tensor.scales) > 1:
                raise Unsupported("TFLite's LSTM has one scale for each gate")
    return inputs


def _states(tfl: Builder, ctx: LayerContext) -> list[Tensor]:
    """The output and the cell. Runtimes insist on variables, and keep those from call to call."""
    output = Tensor.map(f"{tfl.scope}.output", (1, ctx.layer.channel), ctx.numbers)
    cell = Tensor.map(f"{tfl.scope}.cell", (1, ctx.settings.channel), None)
    if ctx.numbers:
        cell.dtype, cell.scales = np.dtype(np.int16), [ctx.layer._quantized.inner["cell"].scale]
    for state in (output, cell):
        state.is_variable = True
        if not ctx.settings.stateful:
            _clear(tfl, state)
    return [output, cell]


def _clear(tfl: Builder, state: Tensor) -> None:
    """Writes zeros to a variable at each call. TFLite Micro's FILL has no int16."""
    pieces = [np.array([state.zero_point])]
    zero = replace(state, name=f"{state.name}.zero", shape=(1, 1), is_variable=False, pieces=pieces)
    state.producer = Operator("BROADCAST_TO", [zero, tfl.integers("shape", state.shape)], state, {})
    tfl.operators.append(state.producer)


@writes("lstm")
def _write_lstm(tfl: Builder, ctx: LayerContext) -> Tensor:
    settings, x, numbers = ctx.settings, ctx.input(), ctx.layer._quantized
    activation = settings.activation.upper()
    lacking = {
        f"no activation {settings.activation!r}": activation not in (("TANH",) if numbers else ACTIVATIONS),
        # LiteRT takes such a layer, and then writes past its scratch.
        "no room for more outputs than cells": ctx.layer.channel > settings.channel,
        "no input for a first state": len(ctx.maps) > 1,
        "no output for its cell": any(
            each._kind == "final_state" and each._settings.part == "cell" for each in ctx.readers
        ),
    }
    if faults := " and ".join(fault for fault, is_found in lacking.items() if is_found):
        if numbers:
            raise Unsupported(f"TFLite's {numbers.element.name} LSTM has {faults}")
        return unrolled_lstm(tfl, ctx, f"TFLite's LSTM has {faults}")
    for key in ("peephole", "cifg", "projection"):
        if getattr(settings, key):
            tfl.micro_lacks(f"an LSTM's {key}")
    if activation != "TANH":
        tfl.micro_lacks(f"an LSTM's activation {settings.activation!r}")
    if x.is_16_bit:
        tfl.litert_lacks("a 16-bit LSTM")
    if settings.stateful:
        tfl.stateful.append(tfl.scope)
    steps, outputs = ctx.shape[0], ctx.layer.channel
    inputs = _gates(ctx, x) | dict(enumerate(_states(tfl, ctx), OUTPUT_STATE))
    order = {1: range(steps)[:: -1 if settings.reverse else 1]}
    y = tfl.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        tfl.select(x, order),
        *map(inputs.get, range(1, INPUT_COUNT)),
        shape=(1, steps, outputs),
        numbers=ctx.numbers,
        FusedActivationFunction=getattr(tflite.ActivationFunctionType, activation),
        CellClip=settings.cell_clip or 0,
        ProjClip=settings.projection_clip or 0,
    )
    if numbers:
        hidden = ctx.inner("hidden") or ctx.numbers
        tfl.operators[-1].intermediates = [
            Tensor.map(f"{tfl.scope}.inner", (0,), hidden if place == HIDDEN else None)
            for place in range(HIDDEN + 1)
        ]
    return tfl.select(y, order if settings.sequence else {1: range(steps - 1, steps)})


@writes("final_state")
def _write_final_state(tfl: Builder, ctx: LayerContext) -> Tensor:
    if ctx.settings.part == "cell":
        source = ctx.layer.inputs[0]  # if it has no cell, it has been refused
        return tfl.last_cells.get(source) or Tensor.map("", ctx.layer._shape, None)
    if len(ctx.shape) == 1:
        return ctx.input()
    last = 0 if ctx.sources[0]._settings.reverse else ctx.shape[0] - 1
    return tfl.select(ctx.input(), {1: range(last, last + 1)})
