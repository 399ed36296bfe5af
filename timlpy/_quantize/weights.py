"""Rounds a float layer's weights into its int8 twin, a few rows at a time, so that no sum can wrap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import SCALE, STANDARDISED, per_channel_integers, safe_scales
from timlpy._layers.weights import Parameter
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT16, INT64, Format, Quantization, real_range, rounded
from timlpy._numbers.packing import Packing, swap_channels
from timlpy.layers import BatchNorm, Layer

Rounding = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # of rows of weights, in steps

LARGEST_SUM = 2**31 - 2**16  # which leaves room for rounding
_LARGEST_GATE = 8  # before its activation, in an LSTM
_LARGEST_GRU_GATE = 32


def fill(twin: Layer, layer: Layer, folds: Sequence[Layer], rounding: Rounding) -> None:
    """Gives `twin` the weights of `layer`, and of the Scales and BatchNorms that it `folds`."""
    matrix = partial(_matrix, twin, layer, rounding)
    numbers, parameters = twin._quantized, layer._parameters
    assert numbers is not None and numbers.inputs[0] is not None
    source, limit = numbers.inputs[0], _reach(numbers.output, numbers.element)
    if layer._traits.is_affine:
        factors, shifts = _affine(layer)
        shifts = _bounded(shifts, abs(factors) * _reach(source, numbers.element) + limit)
        _store(twin, per_channel_integers(factors, shifts, source))
    elif layer._traits.standardises:
        _store(twin, per_channel_integers(*_affine(layer), STANDARDISED))
    elif layer._kind == "gru":
        for part, read in ("ih", source), ("hh", numbers.output):
            bias = f"bias_{part}", parameters[f"bias_{part}"].read()
            matrix(f"weight_{part}", read, bias=bias, limit=_LARGEST_GRU_GATE)
    elif layer._traits.takes_affine:
        factors, biases = np.ones(layer.channel), parameters["bias"].read() if "bias" in parameters else 0.0
        for factor, shift in map(_affine, folds):
            factors, biases = factors * factor, biases * factor + shift
        matrix("weight", source, factors=factors, bias=("bias", biases), limit=limit)
    elif layer._kind == "lstm":
        cells = layer._settings.channel  # TFLite has one scale for each gate
        gate = max(
            _LARGEST_GATE,
            -INT16.low * numbers.inner["candidate"].scale if "candidate" in numbers.inner else 0,
        )
        bias = "bias", parameters["bias"].read()
        matrix("weight_ih", source, bias=bias, limit=gate, together=cells)
        matrix("weight_hh", numbers.output, together=cells)
        if "weight_peephole" in parameters:
            matrix("weight_peephole", numbers.inner["cell"])
        if "weight_projection" in parameters:
            bias, hidden = ("bias_projection", parameters["bias_projection"].read()), numbers.inner["hidden"]
            matrix("weight_projection", hidden, bias=bias, limit=limit, together=len(bias[1]))
    else:
        _store(twin, {key: parameter.read() for key, parameter in parameters.items()})


def balanced(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rounds so that each row keeps its sum: the weights that are nearest to a tie go the other way.

    Pixels and the outputs of a ReLU are all positive, so errors that lean to one side would add up.
    """
    nearest = rounded(rows)
    errors = rows - nearest
    lacking = np.round(errors.sum(axis=1, keepdims=True))
    order = np.argsort(-errors * np.sign(lacking), axis=1, kind="stable")
    changes = np.empty_like(rows)
    np.put_along_axis(changes, order, np.sign(lacking) * (np.arange(rows.shape[1]) < abs(lacking)), axis=1)
    return np.asarray(nearest + changes)


def _store(twin: Layer, arrays: Mapping[str, NDArray[Any]], start: int = 0) -> None:
    """Writes those that the layer has, from this row on."""
    for key in arrays.keys() & twin._parameters.keys():
        parameter = twin._parameters[key]
        parameter.recipe = None  # drawing random weights first would be wasted
        parameter.packing.pack(arrays[key].reshape(-1, *parameter.shape[1:]), parameter.storage, start)


def _affine(layer: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A Scale's or a normalisation's factors and shifts."""
    values = {key: parameter.read().astype(np.float64) for key, parameter in layer._parameters.items()}
    return fold_affine(**values, eps=layer._settings.eps if isinstance(layer, BatchNorm) else 0.0)


def _reach(quantization: Quantization, element: Format) -> float:
    return max(map(abs, real_range(quantization, element)))


def _bounded(biases: Any, enough: Any) -> NDArray[np.float64]:
    """A bias beyond `enough` saturates the output for any input, and would overflow the rescaling."""
    return np.asarray(np.clip(biases, -2 * enough, 2 * enough), np.float64)


def _matrix(
    twin: Layer,
    layer: Layer,
    rounding: Rounding,
    key: str,
    source: Quantization,
    *,
    factors: Any = 1,
    bias: tuple[str, Any] = ("", 0.0),
    limit: float = 0,
    together: int = 1,
) -> None:
    """Stores weights times a factor for each row, with one scale for each `together` rows; and their bias.

    The output saturates at `limit`, or before.
    """
    assert twin._quantized is not None
    inputs, stored, wide = (
        twin._quantized.element,
        twin._parameters[key].element,
        twin._quantized.bias_element,
    )
    parameter = layer._parameters[key]
    if layer._kind == "conv_transpose":
        values = swap_channels(parameter.read(), layer._settings.groups)
        (parameter := Parameter(parameter.label, Packing.plain(*values.shape))).write(values)
    packing, rows = parameter.packing, parameter.shape[0]
    factors, terms = np.broadcast_to(np.asarray(factors, np.float64), rows), parameter.count // rows

    def real(start: int, stop: int) -> NDArray[np.float64]:
        piece: NDArray[np.float64] = packing.unpack(parameter.storage, start, stop).reshape(stop - start, -1)
        return np.asarray(piece * factors[start:stop, None])

    def steps(start: int, stop: int) -> NDArray[np.float64]:
        return rounding(real(start, stop) / scales[start:stop, None]).clip(-stored.high, stored.high)

    def shared(each: NDArray[Any]) -> NDArray[np.float32]:
        return np.repeat(safe_scales(each, biases, source, wide).reshape(-1, together).max(axis=1), together)

    reach = np.concatenate([abs(real(*piece)).max(axis=1) for piece in packing.pieces()])
    biases = _bounded(bias[1], terms * reach * _reach(source, inputs) + limit)
    levels = np.full(rows, float(stored.high))
    while True:
        scales = shared(reach / levels)
        sums = rounded(biases / (source.scale * scales.astype(np.float64)))
        room = LARGEST_SUM - abs(sums)
        if wide == INT64 or terms * stored.high * inputs.steps <= room.min():
            break
        excess = (
            np.concatenate([largest_sums(steps(*piece), source, inputs) for piece in packing.pieces()]) / room
        )
        if excess.max() <= 1:
            break
        fewer = levels / np.maximum(excess, 1)
        levels = np.where(fewer > 1, np.floor(fewer), fewer)  # so that the largest weight stays exact
    for start, stop in packing.pieces():
        _store(twin, {key: steps(start, stop).astype(stored.dtype)}, start)
    _store(twin, {key + SCALE: scales, bias[0]: sums.astype(wide.dtype)})


def largest_sums(weights: NDArray[np.float64], source: Quantization, element: Format) -> NDArray[np.float64]:
    """How far from zero any input can take each row's sum."""
    above, below = np.maximum(weights, 0).sum(axis=1), np.maximum(-weights, 0).sum(axis=1)
    up, down = element.high - source.zero_point, source.zero_point - element.low
    return np.asarray(np.maximum(above * up + below * down, above * down + below * up))
