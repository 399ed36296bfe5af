"""Runs a traced turn, and one step of the layer that was found in it, on the same random numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.loops.cells import Cell
from timlpy._formats.importing.loops.trace import NotRecurrent, Part, Vector
from timlpy._support.mapped import PIECE_VALUES, gathered

_PROBES, _TOLERANCE = 3, 1e-3
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
}


def check_cell(cell: Cell, weights: Mapping[str, Array], x: Part, states: Mapping[Vector, Part]) -> None:
    """`x` is the first turn's input, and `states` has that turn's new values."""
    rng = np.random.default_rng(0)
    values = {vector: rng.uniform(-1, 1, (_PROBES, vector.width)) for vector in cell.states}
    values[x.vector] = rng.uniform(-1, 1, (_PROBES, len(x.span)))
    ours = _step(cell, weights, values[x.vector], *(values[state] for state in cell.states))
    for state, actual in zip(cell.states, ours, strict=True):
        expected = _values_of(states[state], values)
        if not abs(actual - expected).max() <= _TOLERANCE * max(abs(expected).max(), 1):
            raise NotRecurrent(f"its body has the form of our {cell.kind}, but gives other numbers, or NaN")


def _times(x: Array, matrix: Array) -> Array:
    """The matrix may be huge, so it is read a few rows at a time."""
    step = max(PIECE_VALUES // matrix.shape[1], 1)
    return np.hstack([x @ gathered(matrix[row : row + step]).T for row in range(0, len(matrix), step)])


def _values_of(part: Part, known: dict[Vector, Array]) -> Array:
    vector, span = part
    if vector.values is not None:
        known[vector] = vector.values[None]
    elif vector not in known:
        operands = [_values_of(each, known) for each in vector.operands]
        if vector.matrix:
            known[vector] = _times(np.hstack(operands), vector.matrix.values)
        else:
            known[vector] = _FUNCTIONS[vector.op](*operands)
    return known[vector][:, span.start : span.stop]


def _step(cell: Cell, weights: Mapping[str, Array], x: Array, h: Array, *cells: Array) -> list[Array]:
    sigmoid, activation = _FUNCTIONS["sigmoid"], _FUNCTIONS[cell.settings.get("activation", "tanh")]
    early = _times(x, weights["weight_ih"]) + weights["bias" if cells else "bias_ih"]
    late = _times(h, weights["weight_hh"]) + weights.get("bias_hh", 0)
    if cell.kind == "RNN":
        return [activation(early + late)]
    if cell.kind == "LSTM":
        i, f, g, o = np.split(early + late, 4, axis=1)
        c = sigmoid(f) * cells[0] + sigmoid(i) * activation(g)
        return [sigmoid(o) * activation(c), c]
    r, z, _ = np.split(sigmoid(early + late), 3, axis=1)
    if cell.settings["reset_after"]:
        recalled = r * np.split(late, 3, axis=1)[2]
    else:
        recalled = np.split(_times(r * h, weights["weight_hh"]) + weights["bias_hh"], 3, axis=1)[2]
    return [z * h + (1 - z) * np.tanh(np.split(early, 3, axis=1)[2] + recalled)]
