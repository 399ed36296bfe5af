"""Makes the int8 layers of a float network, a few rows of weights at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Quantization
from timlpy._layers.integers import SCALE, Quantized, per_channel_integers, rounded, safe_scales
from timlpy._quantize.calibration import measure
from timlpy._quantize.scales import Scales
from timlpy._session.samples import Inputs
from timlpy._session.session import Session
from timlpy._support.checks import is_finite
from timlpy.layers import _CLASSES, Layer

_Network = TypeVar("_Network")
_LARGEST = 127


def quantized(session: Session, inputs: Inputs, x: Any, build: Callable[[list[Layer]], _Network]) -> _Network:
    """The network that `build` makes of layers of the same names. Those that stay float are copied."""
    for key, parameter in session.parameters.items():
        if not is_finite(parameter.storage):
            raise ValueError(f"quantize: {key} is not finite")
    scales = Scales(session.layers)
    numbers = scales.choose(measure(session, inputs, list(scales.wanted()), x))
    with session.lock:
        net: Any = build(
            [
                _twin(layer, numbers[layer.name], layer.name in scales.folds)
                if layer.name in numbers
                else layer
                for layer in session.layers
            ]
        )
        with session.weights.reading():
            for layer, twin in zip(session.layers, net.layers, strict=True):
                if layer.name in numbers and twin._parameters:
                    _fill(twin, layer, scales.folds.get(layer.name, ()))
    return cast(_Network, net)


def _twin(layer: Layer, numbers: Quantized, takes_folds: bool) -> Layer:
    """An int8 layer with no weights yet."""
    twin = layer._detached_copy()
    if takes_folds:
        kind: Any = next(cls for cls in _CLASSES.values() if isinstance(layer, cls))
        twin = kind(**{**layer._arguments(), "bias": True}, name=layer.name, inputs=layer._given_inputs)
        twin.lr_scale = layer.lr_scale
    twin._quantize(numbers.described())
    return twin


def _fill(twin: Layer, layer: Layer, folds: Sequence[Layer]) -> None:
    numbers, parameters = twin._quantized, layer._parameters
    assert numbers is not None and numbers.inputs[0] is not None
    source = numbers.inputs[0]
    if layer._kind in ("scale", "batch_norm"):
        _store(twin, per_channel_integers(*_affine(layer), source))
    elif layer._kind in ("conv", "linear"):
        factors, biases = np.ones(layer.channel), parameters["bias"].read() if "bias" in parameters else 0.0
        for factor, shift in map(_affine, folds):
            factors, biases = factors * factor, biases * factor + shift
        _matrix(twin, layer, "weight", source, factors=factors, bias=("bias", biases))
    elif layer._kind == "lstm":
        cells = layer._arguments()["channel"]  # TFLite has one scale for each gate
        _matrix(twin, layer, "weight_ih", source, bias=("bias", parameters["bias"].read()), together=cells)
        _matrix(twin, layer, "weight_hh", numbers.output, together=cells)
        if "weight_peephole" in parameters:
            _matrix(twin, layer, "weight_peephole", numbers.inner["cell"])
        if "weight_projection" in parameters:
            bias = "bias_projection", parameters["bias_projection"].read()
            _matrix(
                twin, layer, "weight_projection", numbers.inner["hidden"], bias=bias, together=len(bias[1])
            )
    else:
        _store(twin, {key: parameter.read() for key, parameter in parameters.items()})


def _store(twin: Layer, arrays: Mapping[str, NDArray[Any]], start: int = 0) -> None:
    """Writes those that the layer has, from this row on."""
    for key in arrays.keys() & twin._parameters.keys():
        parameter = twin._parameters[key]
        parameter.recipe = None  # drawing random weights first would be wasted
        parameter.packing.pack(arrays[key].reshape(-1, *parameter.shape[1:]), parameter.storage, start)


def _affine(layer: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A Scale's or a BatchNorm's factors and shifts."""
    values = {key: parameter.read().astype(np.float64) for key, parameter in layer._parameters.items()}
    factors = values["weight"]
    if "running_var" in values:
        factors = factors / np.sqrt(values["running_var"] + layer._arguments()["eps"])
    return factors, values.get("bias", 0) - values.get("running_mean", 0) * factors


def _matrix(
    twin: Layer,
    layer: Layer,
    key: str,
    source: Quantization,
    *,
    factors: Any = 1,
    bias: tuple[str, Any] = ("", 0.0),
    together: int = 1,
) -> None:
    """Stores weights times a factor for each row, with one scale for each `together` rows; and their bias."""
    parameter = layer._parameters[key]
    packing, rows = parameter.packing, parameter.shape[0]
    factors, biases = (np.broadcast_to(np.asarray(each, np.float64), rows) for each in (factors, bias[1]))

    def real(start: int, stop: int) -> NDArray[np.float64]:
        piece: NDArray[np.float64] = packing.unpack(parameter.storage, start, stop).reshape(stop - start, -1)
        return np.asarray(piece * factors[start:stop, None])

    reach = np.concatenate([abs(real(*piece)).max(axis=1) for piece in packing.pieces()])
    scales = np.repeat(
        safe_scales(reach / _LARGEST, biases, source).reshape(-1, together).max(axis=1), together
    )
    for start, stop in packing.pieces():
        steps = rounded(real(start, stop) / scales[start:stop, None]).clip(-_LARGEST, _LARGEST)
        _store(twin, {key: steps.astype(np.int8)}, start)
    sums = rounded(biases / (source.scale * scales.astype(np.float64))).astype(np.int32)
    _store(twin, {key + SCALE: scales, bias[0]: sums})
