"""The weights of a cell that was found in a loop, in float or as the file's integers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.loops.cells import Cell
from timlpy._formats.importing.loops.polynomials import Block
from timlpy._formats.importing.loops.trace import Part, Vector
from timlpy._formats.importing.quantized_types import QuantizedType, layer_numbers
from timlpy._layers.integers import LARGEST_BIAS, SCALE
from timlpy._numbers.formats import INT4, INT8, INT16, INT32, INT64, real_range, rounded

_SPARE = 2  # a cell may grow so much beyond the file's range, which is that of its calibration


def _blocks(cell: Cell, part: str) -> list[Block]:
    """Those of the gates, joined where one follows another in a matrix, which then needs no copy."""
    blocks: list[Block] = []
    for block in (getattr(gate, part) for gate in cell.gates):
        last = blocks[-1] if blocks else None
        if last and last.rows.stop == block.rows.start and last._replace(rows=block.rows) == block:
            blocks[-1] = last._replace(rows=range(last.rows.start, block.rows.stop))
        else:
            blocks.append(block)
    return blocks


def _joined(allowance: Allowance, parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else allowance.joined(parts)


def float_weights(allowance: Allowance, cell: Cell) -> dict[str, Array]:
    def values_of(block: Block) -> Array:
        values = block.matrix.values[block.slices]
        if block.factor == 1:
            return values
        return allowance.by_pieces(np.multiply, np.float32, values, np.array(block.factor))

    weights = {}
    for part in ("ih", "hh"):
        weights[f"weight_{part}"] = _joined(allowance, list(map(values_of, _blocks(cell, part))))
        weights[f"bias_{part}"] = np.array(
            [getattr(gate, f"bias_{part}") for gate in cell.gates], np.float32
        ).ravel()
    if cell.kind == "LSTM":
        weights["bias"] = weights.pop("bias_ih") + weights.pop("bias_hh")
    return weights


def give_integers(
    allowance: Allowance, step: Step, cell: Cell, states: Mapping[Vector, Part], vectors: Iterable[Vector]
) -> None:
    """Makes a float step an integer one, if the file's products and states are integers of one width."""
    source = cell.gates[0].ih.matrix.source
    output, *cells = (states[state].vector.quantization for state in cell.states)
    if not (source and output and source.element == output.element and all(cells)):
        return
    sums = INT64 if output.element == INT16 else INT32
    weights, elements = {}, set()
    for part, read in ("ih", source), ("hh", output):
        integers, scales = [], []
        for block in _blocks(cell, part):
            matrix = block.matrix
            if matrix.integers is None or matrix.scales is None or block.factor != 1:
                return
            integers.append(matrix.integers[block.slices])
            scales.append(matrix.scales[block.slices[0]])
            elements.add(matrix.element)
        weights[f"weight_{part}"] = _joined(allowance, integers)
        weights[f"weight_{part}{SCALE}"] = row_scales = np.concatenate(scales)
        key = "bias" if (cell.kind, part) == ("LSTM", "ih") else f"bias_{part}"
        if key in step.weights:
            bias = rounded(step.weights[key] / (read.scale * row_scales.astype(np.float64)))
            if not abs(bias).max() <= LARGEST_BIAS[sums]:
                return
            weights[key] = bias.astype(sums.dtype)
    inner = {}
    if cell.kind == "GRU":  # it stays between its first state and a tanh
        is_wider = len(step.inputs) > 1 and _reach(output) > 1
        inner["cell"] = _with_whole_bits(_SPARE * _reach(output) if is_wider else 1)
    if cell.kind == "LSTM":
        inner["cell"] = _with_whole_bits(_SPARE * _reach(cells[0]))
        if cell.settings["activation"].startswith("relu"):
            largest = max(_reach(vector.quantization) for vector in vectors)
            inner["candidate"] = QuantizedType(8 * max(largest, 1) / -INT16.low, 0, INT16)
    inputs = [source, *[None] * len(step.inputs[1:])]
    step.weights = weights
    step.quantized = layer_numbers(output, inputs, inner, INT4 if elements == {INT4} else INT8, sums)


def _reach(numbers: QuantizedType | None) -> float:
    return max(map(abs, real_range(numbers.pair, numbers.element))) if numbers else 0


def _with_whole_bits(reach: float) -> QuantizedType:
    """The finest int16 with a power of two as its scale that covers this much."""
    return QuantizedType(2.0 ** min(math.ceil(math.log2(max(reach, 1))) - 15, 0), 0, INT16)
