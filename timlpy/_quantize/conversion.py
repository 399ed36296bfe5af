"""Makes the int8 layers of a float network, a few rows of weights at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Quantization
from timlpy._layers.integers import SCALE, Quantized, per_channel_integers, rounded, safe_scales
from timlpy._layers.weights import Parameter
from timlpy._quantize.calibration import measure
from timlpy._quantize.scales import Scales
from timlpy._session.samples import Inputs
from timlpy._session.session import Session
from timlpy._support.checks import is_finite
from timlpy.layers import _CLASSES, Layer

_Stored = dict[str, NDArray[Any]]
_LARGEST = 127


def quantized_layers(session: Session, inputs: Inputs, x: Any) -> list[Layer]:
    """Layers of the same names. Those with no integer kernel are the network's own."""
    for key, parameter in session.parameters.items():
        if not is_finite(parameter.storage):
            raise ValueError(f"quantize: {key} is not finite")
    scales = Scales(session.layers)
    numbers = scales.choose(measure(session, inputs, list(scales.wanted()), x))
    with session.lock, session.weights.reading():
        return [
            _converted(layer, numbers[layer.name], scales.folds.get(layer.name, ()))
            if layer.name in numbers
            else layer
            for layer in session.layers
        ]


def _converted(layer: Layer, numbers: Quantized, folds: Sequence[Layer]) -> Layer:
    twin = layer._detached_copy()
    if folds:
        kind: Any = next(cls for cls in _CLASSES.values() if isinstance(layer, cls))
        twin = kind(**{**layer._arguments(), "bias": True}, name=layer.name, inputs=layer._given_inputs)
    twin._quantize(numbers.described())
    stored = {} if numbers.folded else _stored(layer, twin._quantized or numbers, folds)
    for key in twin._stored_specs():
        twin._assign(key, stored[key])
    return twin


def _stored(layer: Layer, numbers: Quantized, folds: Sequence[Layer]) -> _Stored:
    source, parameters = numbers.inputs[0], layer._parameters
    assert source is not None
    if layer._kind in ("scale", "batch_norm"):
        return per_channel_integers(*_affine(layer), source)
    if layer._kind in ("conv", "linear"):
        factors, biases = np.ones(layer.channel), parameters["bias"].read() if "bias" in parameters else 0.0
        for factor, shift in map(_affine, folds):
            factors, biases = factors * factor, biases * factor + shift
        return _matrix("weight", parameters["weight"], source, factors, "bias", biases)
    if layer._kind != "lstm":
        return {key: parameter.read() for key, parameter in parameters.items()}
    # TFLite has one scale for each gate.
    cells, bias = layer._arguments()["channel"], parameters["bias"].read()
    stored = _matrix("weight_ih", parameters["weight_ih"], source, 1, "bias", bias, together=cells)
    stored |= _matrix("weight_hh", parameters["weight_hh"], numbers.output, together=cells)
    if "weight_peephole" in parameters:
        stored |= _matrix("weight_peephole", parameters["weight_peephole"], numbers.inner["cell"])
    if "weight_projection" in parameters:
        weights, bias = parameters["weight_projection"], parameters["bias_projection"].read()
        stored |= _matrix(
            "weight_projection",
            weights,
            numbers.inner["hidden"],
            1,
            "bias_projection",
            bias,
            together=len(bias),
        )
    return stored


def _affine(layer: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A Scale's or a BatchNorm's factors and shifts."""
    values = {key: parameter.read().astype(np.float64) for key, parameter in layer._parameters.items()}
    factors = values["weight"]
    if "running_var" in values:
        factors = factors / np.sqrt(values["running_var"] + layer._arguments()["eps"])
    return factors, values.get("bias", 0) - values.get("running_mean", 0) * factors


def _matrix(
    key: str,
    parameter: Parameter,
    source: Quantization,
    factors: Any = 1,
    bias_key: str = "",
    biases: Any = 0.0,
    *,
    together: int = 1,
) -> _Stored:
    """Weights times a factor for each row, with one scale for each `together` rows; and their bias."""
    packing, rows = parameter.packing, parameter.shape[0]
    factors, biases = (np.broadcast_to(np.asarray(each, np.float64), rows) for each in (factors, biases))

    def real(start: int, stop: int) -> NDArray[np.float64]:
        piece: NDArray[np.float64] = packing.unpack(parameter.storage, start, stop).reshape(stop - start, -1)
        return np.asarray(piece * factors[start:stop, None])

    reach = np.concatenate([abs(real(*piece)).max(axis=1) for piece in packing.pieces()])
    scales = np.repeat(
        safe_scales(reach / _LARGEST, biases, source).reshape(-1, together).max(axis=1), together
    )
    weights = np.empty((rows, parameter.count // rows), np.int8)
    for start, stop in packing.pieces():
        weights[start:stop] = rounded(real(start, stop) / scales[start:stop, None]).clip(-_LARGEST, _LARGEST)
    sums = rounded(biases / (source.scale * scales.astype(np.float64))).astype(np.int32)
    return {key: weights.reshape(parameter.shape), key + SCALE: scales, bias_key: sums}
