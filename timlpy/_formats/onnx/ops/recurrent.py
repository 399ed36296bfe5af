"""The LSTM, GRU and RNN ops: one layer for each direction, with its gates in our order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.padding import constant_vector
from timlpy._formats.importing.tensors.selection import final_state, select
from timlpy._formats.importing.tensors.views import Batch, TensorView, Value
from timlpy._formats.onnx.nodes import FLAG, OnnxNode, converts
from timlpy._formats.onnx.ops.selection import require_whole_sequences
from timlpy._support.mapped import in_pieces, is_uniform

_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = [["sigmoid", function, function] for function in ("tanh", "relu", "sigmoid")]
_WEIGHT, _RECURRENT, _BIAS, _LENGTHS, _FIRST_OUTPUT, _FIRST_CELL, _PEEPHOLES = range(1, 8)
_PARTS = {"LSTM": ("output", "cell"), "GRU": ("output",), "RNN": ("output",)}
_ATTRIBUTES = {
    "activation_alpha": list,  # none of the known activations reads these two
    "activation_beta": list,
    "direction": tuple(_REVERSED),
    "hidden_size": int,
    "layout": FLAG,
    "output_sequence": FLAG,  # left over from opset 6 by some exporters
}

_Direction = tuple[dict[str, Any], dict[str, Array]]  # a layer's own settings, and its weights

# ONNX's gates are i, o, f, c where ours are i, f, g, o; and z, r, h where ours are r, z, n.
# An order lists, for each gate of the result, which gate it takes and with which sign. CIFG's
# i = 1 - sigmoid(z) is sigmoid(-z): the forget gate, negated.
Order = tuple[tuple[int, int], ...]

# By whether the gates are coupled. Of a coupled pair in a file, the input gate alone counts.
GATES_TO_ONNX = {False: ((0, 1), (3, 1), (1, 1), (2, 1)), True: ((0, -1), (2, 1), (0, 1), (1, 1))}
GATES_FROM_ONNX = {False: ((0, 1), (2, 1), (3, 1), (1, 1)), True: ((0, -1), (3, 1), (1, 1))}
GRU_GATES = ((1, 1), (0, 1), (2, 1))  # in either direction
RNN_GATES = ((0, 1),)
PEEPHOLES_TO_ONNX = {False: ((0, 1), (2, 1), (1, 1)), True: ((0, -1), (1, 1), (0, 1))}
PEEPHOLES_FROM_ONNX = {False: ((0, 1), (2, 1), (1, 1)), True: ((0, -1), (1, 1))}


class BatchOnTimeAxis(Unsupported):
    """A recurrent op's batch is not where we took the model's batch to be."""


def _one_of(known: list[list[str]]) -> Callable[[Any], bool]:
    """The test for a list of activations, which has those of one direction or of two."""
    lists = known + [first + second for first in known for second in known]
    return lambda names: isinstance(names, list) and [str(name).lower() for name in names] in lists


@converts("LSTM", **_ATTRIBUTES, activations=_one_of(_ACTIVATIONS), input_forget=FLAG)
@converts("GRU", **_ATTRIBUTES, activations=_one_of([["sigmoid", "tanh"]]), linear_before_reset=FLAG)
@converts("RNN", **_ATTRIBUTES, activations=_one_of([["tanh"], ["relu"], ["sigmoid"]]))
def _recurrent(node: OnnxNode) -> list[Value]:
    order = (1, 0, 2) if node.attributes.get("layout") else (0, 1, 2)
    x = node.view().transpose(order)
    steps, samples, features = x.shape
    if x.sizes != (steps, 1, features):
        raise BatchOnTimeAxis(f"an input of shape {x}; expected (steps, batch, features)")
    if node.has(_LENGTHS):
        require_whole_sequences(node, _LENGTHS, steps)
    layers = _layers(node, x.lay(range(3), (steps, features)), samples, order)
    width = layers[0].channel
    every = [TensorView.over(layer, (steps, 1, 1, width), range(4), Batch(samples, 2)) for layer in layers]
    results: list[Value] = [concatenate(every, 1).transpose((2, 0, 1, 3) if order[0] else range(4))]
    for part in _PARTS[node.proto.op_type]:
        lasts = [final_state(layer, part) for layer in layers]
        views = [TensorView.over(last, (1, 1, width), range(3), Batch(samples, 1)) for last in lasts]
        results.append(concatenate(views, 0).transpose(order))
    return results


def _layers(node: OnnxNode, source: Step, samples: int, order: tuple[int, ...]) -> list[Step]:
    kind, reverses = node.proto.op_type, _REVERSED[node.attributes.get("direction", "forward")]
    count, (steps, features) = len(reverses), source.shape
    width = node.attributes.get("hidden_size") or node.constant(_RECURRENT).shape[-1]
    directions = {"LSTM": _lstm, "GRU": _gru, "RNN": _rnn}[kind](node, count, features, width)
    names = node.proto.input
    layers = []
    for index, (reverse, (settings, weights)) in enumerate(zip(reverses, directions, strict=True)):
        firsts = [
            _first_state(node, _FIRST_OUTPUT + place, index, (count, samples, width), order)
            for place in range(len(_PARTS[kind]))
        ]
        while firsts and isinstance(firsts[-1], np.ndarray) and _are_zeros(firsts[-1]):
            firsts.pop()
        inputs = [
            first if isinstance(first, Step) else constant_vector(source, first, names[at])
            for at, first in enumerate(firsts, _FIRST_OUTPUT)
        ]
        settings |= {"channel": width, "sequence": True, "reverse": reverse}
        layer = Step(kind, (source, *inputs), (steps, width), settings, weights, node.module_name(_WEIGHT))
        places = {"weight_ih": _WEIGHT, "weight_hh": _RECURRENT, "weight_peephole": _PEEPHOLES}
        layer.reads = {key: tuple(names[places.get(key, _BIAS) :][:1]) for key in weights}
        layers.append(layer)
    return layers


def _first_state(
    node: OnnxNode, index: int, direction: int, shape: tuple[int, int, int], order: tuple[int, ...]
) -> Step | Array:
    count, _, width = shape
    if not node.has(index):
        return np.broadcast_to(np.float32(0), (width,))
    if node.is_constant(index):
        values = node.floats(index)
        if _are_zeros(values):  # whatever batch the model was traced with
            return np.broadcast_to(np.float32(0), (width,))
        values = values.transpose(order)
        if values.shape[::2] != shape[::2] or (values != values[:, :1]).any():
            raise Unsupported(
                f"an initial state of shape {values.shape}; expected ({count}, batch, {width}), "
                "and the same for every sample"
            )
        return np.asarray(values[direction, 0])
    state = node.view(index).transpose(order)
    if state.shape != shape or state.sizes != (count, 1, width):
        raise BatchOnTimeAxis(f"an initial state of shape {state}; expected ({count}, batch, {width})")
    return select(node.file, state, 0, range(direction, direction + 1)).lay(range(3), (width,))


def reordered(read: Callable[[int, int], Iterable[Array]], rows: int, order: Order) -> Iterator[Array]:
    """The pieces of gates that have so many `rows` each. `read(start, stop)` gives those of the source."""
    for gate, sign in order:
        for piece in read(gate * rows, (gate + 1) * rows):
            yield piece if sign > 0 else -piece


def _pieces(values: Array) -> Iterator[Array]:
    return in_pieces(values.flat[:1] if is_uniform(values) else values)


def _are_zeros(values: Array) -> bool:
    return not any(piece.any() for piece in _pieces(values))


def _are_coupled(rows: Array, gates: int) -> bool:
    """Whether ONNX rows of so many gates hold a forget gate that is the input gate, negated."""
    entry, _, forget = map(_pieces, np.split(rows, gates)[:3])
    return all(np.array_equal(left, -right) for left, right in zip(entry, forget, strict=False))


def _ours(node: OnnxNode, values: Array, rows: int, order: Order) -> Array:
    """A file's gates, of so many `rows` each, in our order."""
    shape = (len(order) * rows, *values.shape[1:])
    if is_uniform(values):
        if min(sign for _, sign in order) > 0:
            return values[: shape[0]]
        node.file.spend(shape)
    pieces = functools.partial(reordered, lambda start, stop: in_pieces(values[start:stop]), rows, order)
    return node.file.spool.keep(pieces, math.prod(shape), np.float32).reshape(shape)


def _matrices(node: OnnxNode, count: int, rows: int, features: int, width: int) -> dict[str, Array]:
    return {
        "weight_ih": node.weights(_WEIGHT, (count, rows, features)),
        "weight_hh": node.weights(_RECURRENT, (count, rows, width)),
    }


def _with_two_biases(
    node: OnnxNode, count: int, features: int, width: int, order: Order
) -> list[dict[str, Array]]:
    """The weights of each direction."""
    rows = len(order) * width
    matrices, shape = _matrices(node, count, rows, features, width), (count, 2 * rows)
    biases = node.floats(_BIAS, shape) if node.has(_BIAS) else np.broadcast_to(np.float32(0), shape)
    matrices["bias_ih"], matrices["bias_hh"] = np.split(biases, 2, axis=1)
    return [
        {key: _ours(node, values[index], width, order) for key, values in matrices.items()}
        for index in range(count)
    ]


def _gru(node: OnnxNode, count: int, features: int, width: int) -> list[_Direction]:
    reset_after = bool(node.attributes.get("linear_before_reset"))
    directions = _with_two_biases(node, count, features, width, GRU_GATES)
    return [({"reset_after": reset_after}, weights) for weights in directions]


def _rnn(node: OnnxNode, count: int, features: int, width: int) -> list[_Direction]:
    activations = node.attributes.get("activations", ["tanh"] * count)
    directions = _with_two_biases(node, count, features, width, RNN_GATES)
    return [({"activation": activations[index].lower()}, weights) for index, weights in enumerate(directions)]


def _lstm(node: OnnxNode, count: int, features: int, width: int) -> list[_Direction]:
    matrices = _matrices(node, count, 4 * width, features, width)
    matrices["bias"] = np.broadcast_to(np.float32(0), (count, 4 * width))
    if node.has(_BIAS):
        matrices["bias"] = node.floats(_BIAS, (count, 8 * width)).reshape(count, 2, -1).sum(axis=1)
    peepholes = node.floats(_PEEPHOLES, (count, 3 * width)) if node.has(_PEEPHOLES) else np.zeros((count, 3))
    activations = node.attributes.get("activations", _ACTIVATIONS[0] * count)
    directions = []
    for index in range(count):
        rows = {key: values[index] for key, values in matrices.items()}
        # input_forget sets f = 1 - i. We write CIFG out in full instead, which every runtime reads alike.
        cifg = bool(node.attributes.get("input_forget")) or (
            not _are_zeros(rows["weight_ih"][:width])
            and all(_are_coupled(values, 4) for values in rows.values())
            and _are_coupled(peepholes[index], 3)
        )
        weights = {key: _ours(node, values, width, GATES_FROM_ONNX[cifg]) for key, values in rows.items()}
        if peephole := bool(peepholes[index].any()):
            weights["weight_peephole"] = _ours(
                node, peepholes[index].reshape(3, width), 1, PEEPHOLES_FROM_ONNX[cifg]
            )
        settings = {"peephole": peephole, "cifg": cifg, "activation": activations[3 * index + 1].lower()}
        directions.append((settings, weights))
    return directions
