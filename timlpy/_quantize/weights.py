"""Gives integer layers the weights of float ones, at scales at which no sum can wrap."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import (
    SCALE,
    STANDARDISED,
    gains_read_by,
    per_channel_integers,
    rnn_sums,
    safe_scales,
)
from timlpy._layers.weights import Parameter
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT16, INT64, Format, Quantization, real_range, rounded
from timlpy._numbers.gains import factors_of
from timlpy._numbers.packing import Packing, swap_channels
from timlpy._quantize.matrices import Matrix
from timlpy._quantize.survey import Patches, Survey
from timlpy.layers import BatchNorm, Layer

LARGEST_SUM = 2**31 - 2**16  # which leaves room for rounding
_LARGEST_GATE = 8  # before its activation, in an LSTM
_LARGEST_GRU_GATE = 32


class Weights:
    """A rounded matrix serves each network that it fills, whatever the formats of the maps.

    Where the `survey` has patches of its input, errors are fed back and biases corrected, in `room` bytes.
    """

    def __init__(self, survey: Survey | None, room: int) -> None:
        self._survey, self._room = survey, room
        self._matrices: dict[tuple[str, str, Format], Matrix] = {}
        self._actual: dict[str, Patches] = {}

    def mending(self, name: str, actual: Patches) -> Weights:
        """Others, in which one more layer makes up for getting these patches in place of the survey's."""
        other = Weights(self._survey, self._room)
        other._matrices = {key: each for key, each in self._matrices.items() if key[0] != name}
        other._actual = self._actual | {name: actual}
        return other

    def fill(self, twin: Layer, layer: Layer, folds: Sequence[Layer]) -> None:
        """Gives `twin` the weights of `layer`, and of the Scales and BatchNorms that it `folds`."""
        matrix = partial(self._fill_matrix, twin, layer)
        numbers, parameters = twin._quantized, layer._parameters
        assert numbers is not None and numbers.inputs[0] is not None
        source, limit = numbers.inputs[0], _reach(numbers.output, numbers.element)
        gains = factors_of(numbers.gains, layer.channel)
        if layer._traits.is_affine:
            factors, shifts = _affine(layer)
            factors = factors * gains / factors_of(gains_read_by(twin), layer.channel)
            shifts = _bounded(shifts * gains, abs(factors) * _reach(source, numbers.element) + limit)
            _store(twin, per_channel_integers(factors, shifts, source))
        elif layer._traits.standardises:
            _store(twin, per_channel_integers(*_affine(layer), STANDARDISED))
        elif layer._kind in ("gru", "rnn"):
            gate = _LARGEST_GRU_GATE if layer._kind == "gru" else -INT16.low * rnn_sums(twin).scale
            for part, read in ("ih", source), ("hh", numbers.output):
                bias = f"bias_{part}", parameters[f"bias_{part}"].read()
                matrix(f"weight_{part}", read, bias=bias, limit=gate)
        elif layer._traits.takes_affine:
            factors, biases = (
                np.ones(layer.channel),
                parameters["bias"].read() if "bias" in parameters else 0.0,
            )
            for factor, shift in map(_affine, folds):
                factors, biases = factors * factor, biases * factor + shift
            matrix("weight", source, factors=factors * gains, bias=("bias", biases * gains), limit=limit)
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
                bias, hidden = (
                    ("bias_projection", parameters["bias_projection"].read()),
                    numbers.inner["hidden"],
                )
                matrix("weight_projection", hidden, bias=bias, limit=limit, together=len(bias[1]))
        else:
            _store(twin, {key: parameter.read() for key, parameter in parameters.items()})

    def _fill_matrix(
        self,
        twin: Layer,
        layer: Layer,
        key: str,
        source: Quantization,
        *,
        factors: Any = 1,
        bias: tuple[str, Any] = ("", 0.0),
        limit: float = 0,
        together: int = 1,
    ) -> None:
        """Stores weights times their rows' factors, with a scale for each `together` rows; and their bias.

        The output saturates at `limit`, or before.
        """
        assert twin._quantized is not None
        inputs, wide, like = twin._quantized.element, twin._quantized.bias_element, twin._parameters[key]
        has_bias, survey = bias[0] in twin._parameters, self._survey
        if (layer.name, key, like.element) not in self._matrices:
            self._matrices[layer.name, key, like.element] = Matrix(
                _by_outputs(layer, key),
                like.element,
                factors=factors,
                gains=gains_read_by(twin),
                groups=getattr(layer._settings, "groups", 1),
                together=together,
                has_bias=has_bias,
                patches=partial(survey.patches, layer.name, key)
                if survey and survey.has(layer.name, key)
                else None,
                actually=self._actual.get(layer.name),
                room=self._room,
            )
        matrix = self._matrices[layer.name, key, like.element]
        terms = like.count // like.shape[0]
        biases = _bounded(bias[1], terms * matrix.largest * _reach(source, inputs) + limit)
        levels = np.full(like.shape[0], float(like.element.high))
        while True:
            least = safe_scales(matrix.reach / levels, biases, source, wide)
            scales = np.repeat(least.reshape(-1, together).max(axis=1), together)
            stored, _, shortfalls, signed_sums = matrix.rounded(scales, like)
            sums = rounded((biases + has_bias * shortfalls) / (source.scale * scales.astype(np.float64)))
            largest = largest_sums(signed_sums, source, inputs)
            excess = largest / np.maximum(LARGEST_SUM - abs(sums), LARGEST_SUM / 2**8)
            if wide == INT64 or not (excess > 1).any():
                break
            fewer = levels / np.maximum(excess, 1)
            levels = np.where(fewer > 1, np.floor(fewer), fewer)  # so that the largest weight stays exact
        twin._parameters[key] = stored
        _store(twin, {key + SCALE: scales, bias[0]: wide.saturate(sums)})


def largest_sums(signed: NDArray[np.float64], source: Quantization, element: Format) -> NDArray[np.float64]:
    """How far from zero any input can take each row's sum, from its `sums_by_sign`."""
    above, below = signed
    up, down = element.high - source.zero_point, source.zero_point - element.low
    return np.asarray(np.maximum(above * up + below * down, above * down + below * up))


def _by_outputs(layer: Layer, key: str) -> Parameter:
    """A matrix with a row for each output."""
    parameter = layer._parameters[key]
    if layer._kind == "conv_transpose":
        values = swap_channels(parameter.read(), layer._settings.groups)
        (parameter := Parameter(parameter.label, Packing.plain(*values.shape))).write(values)
    return parameter


def _store(twin: Layer, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes those that the layer has."""
    for key in arrays.keys() & twin._parameters.keys():
        parameter = twin._parameters[key]
        parameter.recipe = None  # drawing random weights first would be wasted
        parameter.packing.pack(arrays[key].reshape(-1, *parameter.shape[1:]), parameter.storage, 0)


def _affine(layer: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A Scale's or a normalisation's factors and shifts."""
    values = {key: parameter.read().astype(np.float64) for key, parameter in layer._parameters.items()}
    return fold_affine(**values, eps=layer._settings.eps if isinstance(layer, BatchNorm) else 0.0)


def _reach(quantization: Quantization, element: Format) -> float:
    return max(map(abs, real_range(quantization, element)))


def _bounded(biases: Any, enough: Any) -> NDArray[np.float64]:
    """A bias beyond `enough` saturates the output for any input, and would overflow the rescaling."""
    return np.asarray(np.clip(biases, -2 * enough, 2 * enough), np.float64)
