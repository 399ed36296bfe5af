"""Writing recurrent layers. An LSTM is one operator, where that can do what the layer does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tflite

from timlpy._formats.tensors.allowance import Unsupported
from timlpy._formats.tflite.export import Builder, Operator, Tensor
from timlpy._formats.tflite.ops.recurrent import ACTIVATIONS, HIDDEN, INPUT_COUNT, INPUTS, OUTPUT_STATE
from timlpy._formats.tflite.ops.unrolled import unrolled_lstm
from timlpy._formats.tflite.sites import Site, writes

_WEIGHTS_OF = {"bias": "weight_ih", "bias_projection": "weight_projection"}


def _gates(site: Site, x: Tensor) -> dict[int, Tensor]:
    """The weights, by their places among the operator's inputs."""
    inputs: dict[int, Tensor] = {}
    for key in filter(site.layer._parameters.__contains__, INPUTS):
        places = INPUTS[key][site.settings["cifg"] and len(INPUTS[key]) > 1 :]
        rows = site.layer._parameters[key].shape[0] // len(places)
        for gate, place in enumerate(places):
            inputs[place] = tensor = site.matrix(key, gate * rows, (gate + 1) * rows)
            if key == "weight_peephole":
                tensor.shape, tensor.dtype = (
                    tensor.shape[1:],
                    np.dtype(np.int16) if site.numbers else tensor.dtype,
                )
            elif site.numbers and key in _WEIGHTS_OF:
                source = x.quantization if key == "bias" else site.layer._quantized.inner["hidden"]
                inputs[place] = site.bias(
                    key,
                    tensor.pieces or (),
                    rows,
                    source,
                    inputs[INPUTS[_WEIGHTS_OF[key]][gate - len(places)]],
                )
            if np.size(tensor.scales) > 1:
                raise Unsupported("TFLite's LSTM has one scale for each gate")
    return inputs


def _states(tfl: Builder, site: Site) -> list[Tensor]:
    """The output and the cell. Runtimes insist on variables, and keep those from call to call."""
    output = Tensor.map(f"{tfl.scope}.output", (1, site.layer.channel), site.numbers)
    cell = Tensor.map(f"{tfl.scope}.cell", (1, site.settings["channel"]), None)
    if site.numbers:
        cell.dtype, cell.scales = np.dtype(np.int16), [site.layer._quantized.inner["cell"].scale]
    for state in (output, cell):
        state.is_variable = True
        if not site.settings["stateful"]:
            _clear(tfl, state)
    return [output, cell]


def _clear(tfl: Builder, state: Tensor) -> None:
    """Writes zeros to a variable at each call. TFLite Micro's FILL has no int16."""
    zero = replace(
        state,
        name=f"{state.name}.zero",
        shape=(1, 1),
        is_variable=False,
        pieces=[np.array([state.zero_point])],
    )
    state.producer = Operator("BROADCAST_TO", [zero, tfl.integers("shape", state.shape)], state, {})
    tfl.operators.append(state.producer)


@writes("lstm")
def _write_lstm(tfl: Builder, site: Site) -> Tensor:
    settings, x, numbers = site.settings, site.input(), site.layer._quantized
    activation = settings["activation"].upper()
    lacking = {
        f"no activation {settings['activation']!r}": activation
        not in (("TANH",) if numbers else ACTIVATIONS),
        # LiteRT takes such a layer, and then writes past its scratch.
        "no room for more outputs than cells": site.layer.channel > settings["channel"],
        "no input for a first state": len(site.maps) > 1,
        "no output for its cell": any(
            each._kind == "final_state" and each._arguments()["part"] == "cell" for each in site.readers
        ),
    }
    if faults := " and ".join(fault for fault, is_found in lacking.items() if is_found):
        if numbers:
            raise Unsupported(f"TFLite's int8 LSTM has {faults}")
        return unrolled_lstm(tfl, site, f"TFLite's LSTM has {faults}")
    for key in filter(settings.get, ("peephole", "cifg", "projection")):
        tfl.micro_lacks(f"an LSTM's {key}")
    if activation != "TANH":
        tfl.micro_lacks(f"an LSTM's activation {settings['activation']!r}")
    if settings["stateful"]:
        tfl.stateful.append(tfl.scope)
    steps, outputs = site.shape[0], site.layer.channel
    inputs = _gates(site, x) | dict(enumerate(_states(tfl, site), OUTPUT_STATE))
    order = {1: range(steps)[:: -1 if settings["reverse"] else 1]}
    y = tfl.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        tfl.select(x, order),
        *map(inputs.get, range(1, INPUT_COUNT)),
        shape=(1, steps, outputs),
        numbers=site.numbers,
        FusedActivationFunction=getattr(tflite.ActivationFunctionType, activation),
        CellClip=settings["cell_clip"] or 0,
        ProjClip=settings["projection_clip"] or 0,
    )
    if numbers:
        hidden = numbers.inner.get("hidden", numbers.output)
        tfl.operators[-1].intermediates = [
            Tensor.map(f"{tfl.scope}.inner", (0,), hidden if place == HIDDEN else None)
            for place in range(HIDDEN + 1)
        ]
    return tfl.select(y, order if settings["sequence"] else {1: range(steps - 1, steps)})


@writes("final_state")
def _write_final_state(tfl: Builder, site: Site) -> Tensor:
    if site.settings["part"] == "cell":
        source = site.layer.inputs[0]  # if it has no cell, it has been refused
        return tfl.last_cells.get(source) or Tensor.map("", site.layer._shape, None)
    if len(site.shape) == 1:
        return site.input()
    last = 0 if site.sources[0]._arguments()["reverse"] else site.shape[0] - 1
    return tfl.select(site.input(), {1: range(last, last + 1)})
