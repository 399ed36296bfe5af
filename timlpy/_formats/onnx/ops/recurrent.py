"""The LSTM op: one layer for each direction."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np

from timlpy._formats.graph import Step
from timlpy._formats.onnx.export import Builder, Site, writes
from timlpy._formats.onnx.gates import (
    GATES_FROM_ONNX,
    GATES_TO_ONNX,
    PEEPHOLES_FROM_ONNX,
    PEEPHOLES_TO_ONNX,
    Order,
    are_coupled,
    are_zeros,
    reordered,
)
from timlpy._formats.onnx.nodes import FLAG, Node, Value, converts
from timlpy._formats.onnx.ops.joining import concatenate
from timlpy._formats.onnx.ops.selection import final_output, require_whole_sequences
from timlpy._formats.onnx.storage import Array, Unsupported
from timlpy._formats.onnx.views import Batch, View
from timlpy._layers.known import read_rows
from timlpy._support.mapped import in_pieces, is_uniform

_SWAP_BATCH_AND_STEPS = (1, 0, 2)
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = [["sigmoid", function, function] for function in ("tanh", "relu", "sigmoid")]
_WEIGHT, _RECURRENT, _BIAS, _LENGTHS, _FIRST_OUTPUT, _FIRST_CELL, _PEEPHOLES = range(1, 8)


class BatchOnTimeAxis(Unsupported):
    """The LSTM's batch is not where we took the model's batch to be."""


def _known_activations(names: Any) -> bool:
    if not isinstance(names, list) or len(names) not in (3, 6):
        return False
    names = [str(name).lower() for name in names]
    return names[:3] in _ACTIVATIONS and names[-3:] in _ACTIVATIONS


@converts(
    "LSTM",
    activation_alpha=list,  # none of the known activations reads these two
    activation_beta=list,
    activations=_known_activations,
    direction=tuple(_REVERSED),
    hidden_size=int,
    input_forget=FLAG,
    layout=FLAG,
    output_sequence=FLAG,  # left over from opset 6 by some exporters
)
def _lstm(node: Node) -> list[Value]:
    node.refuse_outputs(2, "the cell state")
    batch_first = node.attributes.get("layout")
    x = node.view().transpose((1, 0, 2) if batch_first else (0, 1, 2))
    steps, samples, features = x.shape
    if x.sizes != (steps, 1, features):
        raise BatchOnTimeAxis(f"an input of shape {x}; expected (steps, batch, features)")
    if node.has(_LENGTHS):
        require_whole_sequences(node, _LENGTHS, steps)
    for index in filter(node.has, (_FIRST_OUTPUT, _FIRST_CELL)):
        if not node.is_constant(index) or node.floats(index).any():
            raise Unsupported("an initial state; expected zeros")
    layers = _directions(node, x.lay(range(3), (steps, features)))
    width, batch = layers[0].channel, Batch(samples, 2)
    every = concatenate([View.over(layer, (steps, 1, 1, width), range(4), batch) for layer in layers], 1)
    final = concatenate(
        [View.over(final_output(layer), (1, 1, 1, width), range(4), batch) for layer in layers], 1
    )
    final = final.reshape(final.shape[1:])
    return [every.transpose((2, 0, 1, 3)), final.transpose((1, 0, 2))] if batch_first else [every, final]


def _ours(node: Node, values: Array, rows: int, order: Order) -> Array:
    """A file's gates, of so many `rows` each, in our order."""
    shape = (len(order) * rows, *values.shape[1:])
    if is_uniform(values):
        if min(sign for _, sign in order) > 0:
            return values[: shape[0]]
        node.storage.spend(shape)
    pieces = functools.partial(reordered, lambda start, stop: in_pieces(values[start:stop]), rows, order)
    return node.storage.spool.keep(pieces, math.prod(shape), np.float32).reshape(shape)


def _directions(node: Node, source: Step) -> list[Step]:
    directions = _REVERSED[node.attributes.get("direction", "forward")]
    count, (steps, features) = len(directions), source.shape
    width = node.attributes.get("hidden_size") or node.constant(_RECURRENT).shape[-1]
    matrices = {
        "weight_ih": node.weights(_WEIGHT, (count, 4 * width, features)),
        "weight_hh": node.weights(_RECURRENT, (count, 4 * width, width)),
        "bias": np.broadcast_to(np.float32(0), (count, 4 * width)),
    }
    if node.has(_BIAS):
        matrices["bias"] = node.floats(_BIAS, (count, 8 * width)).reshape(count, 2, -1).sum(axis=1)
    peepholes = node.floats(_PEEPHOLES, (count, 3 * width)) if node.has(_PEEPHOLES) else np.zeros((count, 3))
    activations = node.attributes.get("activations", _ACTIVATIONS[0] * count)
    layers = []
    for index, reverse in enumerate(directions):
        rows = {key: values[index] for key, values in matrices.items()}
        # input_forget sets f = 1 - i. We write CIFG out in full instead, which every runtime reads alike.
        cifg = bool(node.attributes.get("input_forget")) or (
            not are_zeros(rows["weight_ih"][:width])
            and all(are_coupled(values, 4) for values in rows.values())
            and are_coupled(peepholes[index], 3)
        )
        weights = {key: _ours(node, values, width, GATES_FROM_ONNX[cifg]) for key, values in rows.items()}
        if peephole := bool(peepholes[index].any()):
            weights["weight_peephole"] = _ours(
                node, peepholes[index].reshape(3, width), 1, PEEPHOLES_FROM_ONNX[cifg]
            )
        settings = {
            "channel": width,
            "peephole": peephole,
            "cifg": cifg,
            "sequence": True,
            "reverse": reverse,
        }
        settings["activation"] = activations[3 * index + 1].lower()
        layers.append(Step("LSTM", (source,), (steps, width), settings, weights, node.module_name(_WEIGHT)))
    return layers


@writes("lstm")
def _write_lstm(onx: Builder, site: Site) -> str:
    settings = site.settings
    lacking = [key for key in ("projection", "cell_clip", "projection_clip") if settings[key]]
    if settings["activation"] not in ("tanh", "relu", "sigmoid"):
        lacking.append(f"activation {settings['activation']!r}")
    if lacking:
        raise Unsupported(f"ONNX's LSTM has no {' and no '.join(lacking)}")
    if settings["stateful"]:
        message = f"{site.layer.name}: ONNX keeps no state between calls, so each one will start from zeros"
        warnings.warn(message, stacklevel=2)
    cifg, width = settings["cifg"], settings["channel"]

    def gates(key: str, shape: tuple[int, ...], rows: int, order: Order, *more: Array) -> str:
        parameter = site.layer._parameters[key]
        pieces = reordered(functools.partial(read_rows, parameter), rows, order)
        return onx.weights(key, parameter, shape, itertools.chain(pieces, more))

    inputs = [
        onx.transpose(site.x, _SWAP_BATCH_AND_STEPS),
        gates("weight_ih", (1, 4 * width, site.shape[-1]), width, GATES_TO_ONNX[cifg]),
        gates("weight_hh", (1, 4 * width, width), width, GATES_TO_ONNX[cifg]),
        gates("bias", (1, 8 * width), width, GATES_TO_ONNX[cifg], np.zeros(4 * width)),
    ]
    if settings["peephole"]:
        inputs += ["", "", "", gates("weight_peephole", (1, 3 * width), 1, PEEPHOLES_TO_ONNX[cifg])]
    options: dict[str, Any] = {"hidden_size": settings["channel"]}
    if settings["reverse"]:
        options["direction"] = "reverse"
    if settings["activation"] != "tanh":
        options["activations"] = ["Sigmoid", *[settings["activation"].capitalize()] * 2]
    if not settings["sequence"]:
        return onx.node("Squeeze", onx.node("LSTM", *inputs, output=1, **options), onx.integers("axes", [0]))
    steps = onx.node("Squeeze", onx.node("LSTM", *inputs, **options), onx.integers("axes", [1]))
    return onx.transpose(steps, _SWAP_BATCH_AND_STEPS)
