"""What an int8 layer stores, and the real values that this stands for.

Weights are symmetric: each has a `KEY_scale` with a scale for each row.
A bias is an int32 at the scale of the sums that it joins.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.weights import WeightSpec
from timlpy._numbers.formats import FLOAT32, INT8, INT32, Format, Quantization, rounded
from timlpy._numbers.packing import Packing, QuadPacking
from timlpy._support.checks import Checker

SCALE = "_scale"
# The weight whose sums a bias joins.
WEIGHT_OF = {"bias": ("weight", "weight_ih"), "bias_projection": ("weight_projection",)}
# The integer weight of a Scale or a BatchNorm, whose bias then has six more bits than its input.
PER_CHANNEL_STEPS = 64
_MEANS_AT_ONCE = 2048


class Quantized(NamedTuple):
    """The numbers of an int8 layer. Its inputs are converted to `inputs`, where None is float.

    An Input's one input is the raw sample. A `folded` layer has become part of the one before.
    `inner` may have: an LSTM's int16 "cell", its "hidden" output before a projection, and with a ReLU its
    int16 "candidate"; the "addend" that a Scale's bias is, to be added as an Add would; a PReLU's "slope";
    and for a join of more than two inputs, the result of the "first 2", the "first 3" and so on.
    """

    output: Quantization
    inputs: tuple[Quantization | None, ...]
    inner: Mapping[str, Quantization] = MappingProxyType({})
    folded: bool = False
    element: Format = INT8  # of its inputs and its output
    weight_element: Format = INT8

    def described(self) -> dict[str, Any]:
        """As plain data."""
        inner = {name: list(each) for name, each in self.inner.items()}
        inputs = [each and list(each) for each in self.inputs]
        return {"output": list(self.output), "inputs": inputs, "inner": inner, "folded": self.folded}

    @classmethod
    def checked(cls, owner: str, output: Any, inputs: Any, inner: Any = (), folded: Any = False) -> Quantized:
        """From plain data, which may be a file's."""
        check = Checker(owner)

        def pair(given: Any) -> Quantization:
            if not isinstance(given, (list, tuple)) or len(given) != 2:
                raise ValueError(check.message("a quantization", "a scale and a zero point", given))
            scale = float(np.float32(check.real("a scale", given[0], float(np.finfo(np.float32).tiny))))
            return Quantization(scale, check.integer("a zero point", given[1], INT8.low, INT8.high))

        pairs = tuple(None if each is None else pair(each) for each in inputs)
        return cls(
            pair(output),
            pairs,
            {name: pair(each) for name, each in dict(inner).items()},
            check.flag("folded", folded),
        )


def integer_specs(layer: Any, specs: dict[str, WeightSpec]) -> dict[str, WeightSpec]:
    """What an int8 layer stores, in place of its float `specs`."""
    if layer._quantized.folded:
        return {}
    if not (layer._traits.mixes_channels or layer._traits.is_affine):
        return specs
    stored = {}
    for key, spec in specs.items():
        packing: Any = spec.packing
        if key in WEIGHT_OF:
            stored[key] = WeightSpec(packing, element=INT32)
        elif key.startswith("weight"):
            element = INT32 if len(packing.shape) == 1 else layer._quantized.weight_element
            if packing.kind == "panels":
                packing = QuadPacking(packing.shape, packing.groups, _run_taps(layer, packing.shape))
            stored[key] = WeightSpec(packing._replace(element=element), element=element)
            stored[key + SCALE] = WeightSpec(
                Packing.plain(packing.shape[0]), value=1.0, learned=False, element=FLOAT32
            )
    return stored


def _run_taps(layer: Any, shape: tuple[int, ...]) -> int:
    """The taps along a kernel's last axis are neighbours, unless it is dilated."""
    if len(shape) == 2:
        return 1
    return shape[-1] if layer.conv_params.dilation[len(shape) - 3] == 1 else 1


def sum_scales(layer: Any, weight: str) -> NDArray[np.float64]:
    """The real value of 1 in each output's sum, for one of a live layer's weights."""
    quantized: Quantized = layer._quantized
    source = {"weight_hh": quantized.output, "weight_projection": quantized.inner.get("hidden")}.get(
        weight, quantized.inputs[0]
    )
    assert source is not None
    scales: NDArray[np.float64] = source.scale * layer._parameters[weight + SCALE].read().astype(np.float64)
    return scales


@np.errstate(over="ignore", invalid="ignore")  # a file's scales can stand for more than a float32 holds
def real_values(layer: Any, key: str) -> NDArray[np.float32]:
    """A float32 copy of what one of a live layer's parameters stands for."""
    parameters = layer._parameters
    values: NDArray[Any] = parameters[key].read()
    if key + SCALE in parameters:
        values = values * parameters[key + SCALE].read().reshape(-1, *[1] * (values.ndim - 1))
    elif layer._quantized and key in WEIGHT_OF:
        if addend := layer._quantized.inner.get("addend"):
            values = (values - addend.zero_point) * addend.scale
        else:
            values = values * sum_scales(layer, next(name for name in WEIGHT_OF[key] if name in parameters))
    return values.astype(np.float32, copy=False)


def public_keys(layer: Any) -> list[str]:
    """A layer's `state_dict` suffixes. Scales are part of their weights."""
    return [key for key in layer._parameters if not key.endswith(SCALE)]


def slope_integers(layer: Any, slopes: NDArray[Any]) -> tuple[NDArray[np.int64], Quantization]:
    """An int8 PReLU computes with its slopes as integers, which have a file's quantization or the finest."""
    finest = Quantization(float(np.float32(max(abs(np.nan_to_num(slopes)).max(), 1e-20) / INT8.high)), 0)
    quantization: Quantization = layer._quantized.inner.get("slope", finest)
    stored = rounded(np.nan_to_num(slopes / quantization.scale)) + quantization.zero_point
    return INT8.saturate(stored).astype(np.int64), quantization


def per_channel_integers(factors: Any, shifts: Any, source: Quantization) -> dict[str, NDArray[Any]]:
    """The parameters of x * factors + shifts. A 1x1 depthwise convolution can hold them too."""
    factors, shifts = np.broadcast_arrays(np.asarray(factors, np.float64), np.asarray(shifts, np.float64))
    scales = safe_scales(abs(factors) / PER_CHANNEL_STEPS, shifts, source)
    weights, biases = rounded(factors / scales), rounded(shifts / (source.scale * scales.astype(np.float64)))
    return {"weight": weights.astype(np.int32), "weight" + SCALE: scales, "bias": biases.astype(np.int32)}


def safe_scales(scales: NDArray[Any], biases: Any, source: Quantization) -> NDArray[np.float32]:
    """Weights' scales, raised where they are zero, or so small that a bias would fill an int32."""
    least = np.maximum(abs(biases) / (source.scale * 2**29), 1e-20)
    return np.asarray(np.maximum(scales, least), np.float32)


def preprocessing_of(layer: Any) -> dict[str, NDArray[Any]] | None:
    """An int8 Input's mean and scale as `per_channel_integers`, or None where they change no integer.

    With a mean image there is a channel for each value of the output, as (row, col, channel).
    """
    stored = preprocessing_by_channel(layer)
    if not stored or np.ndim(layer._settings.mean) < 2:
        return stored
    tiled = {key: np.tile(stored[key], layer.row * layer.col) for key in ("weight", "weight" + SCALE)}
    return tiled | {"bias": np.concatenate(list(mean_image_biases(layer, stored)), axis=None)}


def preprocessing_by_channel(layer: Any) -> dict[str, NDArray[Any]] | None:
    """The same with a value for each channel. A mean image's farthest value from zero stands for it."""
    (raw,), output, settings = layer._quantized.inputs, layer._quantized.output, layer._settings
    mean, scale = (
        np.asarray(0.0 if settings.mean is None else settings.mean),
        np.asarray(settings.scale),
    )
    if mean.ndim > 1:
        pixels = (1, 2) if mean.ndim == 3 else 0
        mean = np.maximum(mean.max(axis=pixels), -mean.min(axis=pixels))
    if (
        not mean.any()
        and not scale.ndim
        and raw.zero_point == output.zero_point
        and math.isclose(raw.scale * scale, output.scale, rel_tol=1e-6)
    ):
        return None
    factors = np.broadcast_to(scale, layer.channel)
    return per_channel_integers(factors, -mean * factors, raw)


def mean_image_biases(layer: Any, by_channel: Mapping[str, NDArray[Any]]) -> Iterator[NDArray[np.int32]]:
    """The bias of each value of an int8 Input's output, as (row, col, channel), a few rows at a time."""
    settings, (top, left, bottom, right) = layer._settings, layer.input_params.padding
    mean = settings.mean.transpose(1, 2, 0) if settings.mean.ndim == 3 else settings.mean[:, None]
    first_row = (top + mean.shape[0] + bottom - layer.row) // 2 - top
    first_col = (left + mean.shape[1] + right - layer.col) // 2 - left
    cols = np.arange(layer.col) + first_col
    factors = np.broadcast_to(settings.scale, layer.channel)
    units = layer._quantized.inputs[0].scale * by_channel["weight" + SCALE].astype(np.float64)
    step = max(_MEANS_AT_ONCE // (layer.col * layer.channel), 1)
    for start in range(0, layer.row, step):
        rows = np.arange(start, min(start + step, layer.row))[:, None] + first_row
        inside = (rows >= 0) & (rows < mean.shape[0]) & (cols >= 0) & (cols < mean.shape[1])
        means = mean[rows % mean.shape[0], cols % mean.shape[1]] * inside[..., None]  # the border's are zero
        yield rounded(-means * factors / units).astype(np.int32)
