"""Writing recurrent layers. An LSTM is one operator. TFLite has no GRU, so its steps are spelled out."""

from __future__ import annotations

import numpy as np
import tflite

from timlpy._formats.tensors.allowance import Unsupported
from timlpy._formats.tflite.export import Builder, Tensor
from timlpy._formats.tflite.ops.recurrent import ACTIVATIONS, HIDDEN, INPUT_COUNT, INPUTS, OUTPUT_STATE
from timlpy._formats.tflite.sites import Site, writes
from timlpy._layers.known import read_rows

_MOST_UNROLLED = 500  # steps
_WEIGHTS_OF = {"bias": "weight_ih", "bias_projection": "weight_projection"}


def _rows(site: Site, key: str, start: int, stop: int) -> Tensor:
    parameter = site.layer._parameters[key]
    return site.weights(
        key, (stop - start, *parameter.shape[1:]), read_rows(parameter, start, stop), slice(start, stop)
    )


def _gates(site: Site, x: Tensor) -> dict[int, Tensor]:
    """The weights, by their places among the operator's inputs."""
    inputs: dict[int, Tensor] = {}
    for key in filter(site.layer._parameters.__contains__, INPUTS):
        places = INPUTS[key][site.settings["cifg"] and len(INPUTS[key]) > 1 :]
        rows = site.layer._parameters[key].shape[0] // len(places)
        for gate, place in enumerate(places):
            inputs[place] = tensor = _rows(site, key, gate * rows, (gate + 1) * rows)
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


@writes("lstm")
def _write_lstm(tfl: Builder, site: Site) -> Tensor:
    settings, x, numbers = site.settings, site.input(), site.layer._quantized
    activation = settings["activation"].upper()
    if activation not in (("TANH",) if numbers else ACTIVATIONS):
        raise Unsupported(
            f"TFLite's {'int8 ' * bool(numbers)}LSTM has no activation {settings['activation']!r}"
        )
    if len(site.maps) > 1:
        raise Unsupported("TFLite's LSTM keeps its own state, and takes none as an input")
    for key in filter(settings.get, ("peephole", "cifg", "projection")):
        tfl.micro_lacks(f"an LSTM's {key}")
    if activation != "TANH":
        tfl.micro_lacks(f"an LSTM's activation {settings['activation']!r}")
    steps, outputs = site.shape[0], site.layer.channel
    output, cell = (
        Tensor.map(f"{tfl.scope}.output", (1, outputs), site.numbers),
        Tensor.map(f"{tfl.scope}.cell", (1, settings["channel"]), None),
    )
    output.is_variable = cell.is_variable = True
    inputs = _gates(site, x) | {OUTPUT_STATE: output, OUTPUT_STATE + 1: cell}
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
        cell.dtype, cell.scales = np.dtype(np.int16), [numbers.inner["cell"].scale]
        hidden = numbers.inner.get("hidden", numbers.output)
        tfl.operators[-1].intermediates = [
            Tensor.map(f"{tfl.scope}.inner", (0,), hidden if place == HIDDEN else None)
            for place in range(HIDDEN + 1)
        ]
    return tfl.select(y, order if settings["sequence"] else {1: range(steps - 1, steps)})


@writes("gru")
def _write_gru(tfl: Builder, site: Site) -> Tensor:
    settings, (steps, features), width = site.settings, site.shape, site.layer.channel
    if settings["stateful"]:
        raise Unsupported("TFLite has no GRU to keep a state; give the state as an input and an output")
    if steps > _MOST_UNROLLED:
        raise Unsupported(
            f"TFLite has no GRU, and {steps:,} steps are more than the {_MOST_UNROLLED} that are spelled out"
        )
    spans = (0, 2 * width), (2 * width, 3 * width)  # the two gates, and the new value
    on_input, on_state = (
        [[_rows(site, f"{key}_{side}", *span) for key in ("weight", "bias")] for span in spans]
        for side in ("ih", "hh")
    )

    def product(x: Tensor, stored: list[Tensor]) -> Tensor:
        return tfl.op("FULLY_CONNECTED", x, *stored, shape=(x.shape[0], stored[1].shape[0]))

    hoisted = [product(tfl.reshape(site.input(), (steps, features)), stored) for stored in on_input]
    # Zeros that come from the input, so that no operator has only constants.
    state = (
        site.input(1)
        if len(site.maps) > 1
        else tfl.op("MUL", tfl.op("TANH", tfl.select(hoisted[1], {0: range(1)})), 0)
    )
    outputs = {}
    for step in range(steps)[:: -1 if settings["reverse"] else 1]:
        gates, fresh = (tfl.select(each, {0: range(step, step + 1)}) for each in hoisted)
        gates = tfl.op("LOGISTIC", tfl.op("ADD", gates, product(state, on_state[0])))
        reset, update = (tfl.select(gates, {1: range(start, start + width)}) for start in (0, width))
        if settings["reset_after"]:
            recalled = tfl.op("MUL", reset, product(state, on_state[1]))
        else:
            recalled = product(tfl.op("MUL", reset, state), on_state[1])
        fresh = tfl.op("TANH", tfl.op("ADD", fresh, recalled))
        outputs[step] = state = tfl.op("ADD", fresh, tfl.op("MUL", update, tfl.op("SUB", state, fresh)))
    return tfl.concat([outputs[step] for step in range(steps)], 0) if settings["sequence"] else state


@writes("final_state")
def _write_final_state(tfl: Builder, site: Site) -> Tensor:
    if site.settings["part"] == "cell":
        raise Unsupported("TFLite's LSTM does not give its cell")
    if len(site.shape) == 1:
        return site.input()
    last = 0 if site.sources[0]._arguments()["reverse"] else site.shape[0] - 1
    return tfl.select(site.input(), {1: range(last, last + 1)})


@writes("past")
def _write_past(tfl: Builder, site: Site) -> Tensor:
    raise Unsupported("it keeps a stream's past; save the network that the stream was made from")
