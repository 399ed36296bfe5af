"""What an integer layer stores, and the real values that this stands for.

Weights are symmetric: each has a `KEY_scale` with a scale for each row.
A bias is at the scale of the sums that it joins. A ConvTranspose's weights have the shape of a Conv's.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.weights import WeightSpec
from timlpy._numbers.formats import FLOAT32, INT4, INT8, INT16, INT32, INT64, Format, Quantization, rounded
from timlpy._numbers.gains import factors_of, on_columns
from timlpy._numbers.packing import Packing, Part, PartedPacking, QuadPacking, phase_taps, swap_channels
from timlpy._support.checks import Checker

SCALE = "_scale"
# The weight whose sums a bias joins.
WEIGHT_OF = {
    "bias": ("weight", "weight_ih"),
    "bias_ih": ("weight_ih",),
    "bias_hh": ("weight_hh",),
    "bias_projection": ("weight_projection",),
}
# The integer weight of a Scale or a BatchNorm, whose bias then has six more bits than its input.
PER_CHANNEL_STEPS = 64
STANDARDISED = Quantization(2.0**-14, 0)  # what the factors of a LayerNorm or a GroupNorm multiply
MAPS, WEIGHTS, BIASES = (
    {each.name: each for each in formats} for formats in ((INT8, INT16), (INT8, INT4), (INT32, INT64))
)
LARGEST_BIAS = {INT32: 2**29, INT64: 2**45}
_MEANS_AT_ONCE = 2048


class Quantized(NamedTuple):
    """The numbers of an integer layer. Its inputs are converted to `inputs`, where None is float.

    An Input's one input is the raw sample. A `folded` layer has become part of the one before.
    `inner` may have: the int16 "cell" of an LSTM, or that in which a GRU keeps its output; an LSTM's "hidden"
    output before a projection, and with a ReLU its int16 "candidate"; the "addend" that a Scale's bias is, to
    be added as an Add would; the "factor" that a 16-bit Scale's weight is, to round as a Multiply would; a
    PReLU's "slope"; and for a join of more than two inputs, the result of the "first 2", "first 3" and so on.

    An equalised map holds its values times its `gains`; see `_numbers/gains.py`. The stored weights include
    those, and undo the `input_gains`.
    """

    output: Quantization
    inputs: tuple[Quantization | None, ...]
    inner: Mapping[str, Quantization] = MappingProxyType({})
    folded: bool = False
    element: Format = INT8  # of its output, and but for a front end of its inputs
    weight_element: Format = INT8  # of its matrices
    bias_element: Format = INT32  # of their sums too, which decides how those are rounded
    gains: bytes = b""
    input_gains: tuple[bytes, ...] = ()  # for each input, if any has some

    def described(self) -> dict[str, Any]:
        """As plain data. It leaves out the usual formats."""
        inner = {name: list(each) for name, each in self.inner.items()}
        inputs = [each and list(each) for each in self.inputs]
        formats = {"maps": self.element, "weights": self.weight_element, "biases": self.bias_element}
        unusual: dict[str, Any] = {
            key: each.name for key, each in formats.items() if each not in (INT8, INT32)
        }
        if self.gains or self.input_gains:
            unusual["gains"] = [each.hex() for each in (self.gains, *self.input_gains)]
        return {
            "output": list(self.output),
            "inputs": inputs,
            "inner": inner,
            "folded": self.folded,
        } | unusual

    @classmethod
    def checked(
        cls,
        owner: str,
        output: Any,
        inputs: Any,
        inner: Any = (),
        folded: Any = False,
        maps: Any = "int8",
        weights: Any = "int8",
        biases: Any = "int32",
        gains: Any = ("",),
    ) -> Quantized:
        """From plain data, which may be a file's."""
        check = Checker(owner)
        element = MAPS[check.choice("the format of its maps", maps, MAPS)]
        zero_points = (INT8.low, INT8.high) if element == INT8 else (0, 0)

        def pair(given: Any, ends: tuple[int, int] = zero_points) -> Quantization:
            if not isinstance(given, (list, tuple)) or len(given) != 2:
                raise ValueError(check.message("a quantization", "a scale and a zero point", given))
            scale = float(np.float32(check.real("a scale", given[0], float(np.finfo(np.float32).tiny))))
            return Quantization(scale, check.integer("a zero point", given[1], *ends))

        try:
            own_gains, *input_gains = map(bytes.fromhex, gains)
        except (TypeError, ValueError):
            raise ValueError(check.message("its gains", "one or more texts in hexadecimal", gains)) from None
        return cls(
            pair(output),
            tuple(None if each is None else pair(each) for each in inputs),
            {
                name: pair(each, (INT8.low, INT8.high) if name == "slope" else zero_points)
                for name, each in dict(inner).items()
            },
            check.flag("folded", folded),
            element,
            WEIGHTS[check.choice("the format of its weights", weights, WEIGHTS)],
            BIASES[
                check.choice("the format of its biases", biases, ["int32"] if element == INT8 else BIASES)
            ],
            own_gains,
            tuple(input_gains),
        )


def element_read_by(layer: Any) -> Format:
    """The format of an integer layer's inputs."""
    return INT16 if layer._traits.is_front_end else layer._quantized.element


def gains_of(layer: Any) -> bytes:
    """Those of any layer's map."""
    return layer._quantized.gains if layer._quantized else b""


def gains_read_by(layer: Any, place: int = 0) -> bytes:
    """Those that any layer expects of one of its inputs."""
    return layer._quantized.input_gains[place] if layer._quantized and layer._quantized.input_gains else b""


def changes_gains(layers: Sequence[Any], outputs: Iterable[Any]) -> bool:
    """Whether some map of these live layers is wanted with other gains than it has."""
    gains = {layer.name: gains_of(layer) for layer in layers}
    return any(map(gains_of, outputs)) or any(
        gains[name] != gains_read_by(layer, place)
        for layer in layers
        for place, name in enumerate(layer.inputs)
    )


def integer_specs(layer: Any, specs: dict[str, WeightSpec]) -> dict[str, WeightSpec]:
    """What an integer layer stores, in place of its float `specs`."""
    numbers, traits = layer._quantized, layer._traits
    if numbers.folded:
        return {}
    if not (traits.mixes_channels or traits.is_affine or traits.standardises):
        return specs
    stored = {}
    for key, spec in specs.items():
        packing: Any = spec.packing
        if key in WEIGHT_OF:
            stored[key] = WeightSpec(
                packing, element=numbers.bias_element if traits.mixes_channels else INT32
            )
        elif key.startswith("weight"):
            if packing.kind == "plain":  # factors, or an LSTM's peepholes
                element = INT32 if len(packing.shape) == 1 else INT8
            else:
                element, packing = numbers.weight_element, _matrix_packing(layer, key, packing)
            stored[key] = WeightSpec(packing, element=element)
            stored[key + SCALE] = WeightSpec(
                Packing.plain(packing.shape[0]), value=1.0, learned=False, element=FLOAT32
            )
    return stored


def _matrix_packing(layer: Any, key: str, floats: Packing) -> Packing | QuadPacking | PartedPacking:
    element, shape, groups = (
        layer._quantized.weight_element,
        floats.shape,
        getattr(layer._settings, "groups", 1),
    )

    def packing(shape: tuple[int, ...], last_dilation: int = 1) -> Packing | QuadPacking:
        """The taps along a kernel's last axis are neighbours, unless it is dilated."""
        if groups > 1 and shape[1] == 1:
            return Packing.depthwise(*shape)._replace(element=element)
        return QuadPacking(shape, groups, shape[-1] if len(shape) > 2 and last_dilation == 1 else 1, element)

    if layer._kind == "gru" and key == "weight_hh" and not layer._settings.reset_after:
        halves = range(2 * shape[1]), range(2 * shape[1], shape[0])
        return PartedPacking.of(shape, (Part(rows, (), packing((len(rows), shape[1]))) for rows in halves))
    if len(shape) == 2:
        return packing(shape)
    last = len(shape) - 3
    stride, dilation = layer._window[1:3]
    if layer._kind != "conv_transpose":
        return packing(shape, dilation[last])
    # Each phase of the stride is a convolution of its own.
    outputs, inputs = shape[1] * groups, shape[0] // groups
    along = [
        [phase_taps(size, step, gap, tap * gap % step) for tap in range(size)]
        for size, step, gap in zip(shape[2:], stride, dilation, strict=False)
    ]
    phases = list(itertools.product(*map(dict.fromkeys, along)))
    if len(phases) < math.prod(stride):
        phases.append((range(0),) * len(along))
    spacing = dilation[last] // math.gcd(stride[last], dilation[last])
    parts = (
        Part(range(outputs), taps, packing((outputs, inputs, *(len(each) or 1 for each in taps)), spacing))
        for taps in phases
    )
    return PartedPacking.of((outputs, inputs, *shape[2:]), parts)


def summed_map(layer: Any, weight: str) -> Quantization:
    """That of the values which one of a layer's weights multiplies."""
    quantized: Quantized = layer._quantized
    first = STANDARDISED if layer._traits.standardises else quantized.inputs[0]
    inner = {
        "weight_projection": quantized.inner.get("hidden"),
        "weight_peephole": quantized.inner.get("cell"),
    }
    source = quantized.output if weight == "weight_hh" else inner.get(weight, first)
    assert source is not None
    return source


def rnn_sums(layer: Any) -> Quantization:
    """That of an integer RNN's int16 products. Before a ReLU, each may be 8 times as large as any output."""
    if layer._settings.activation != "relu":
        return Quantization(2.0**-10, 0)
    numbers: Quantized = layer._quantized
    return Quantization(8 * numbers.output.scale * 2.0 ** (numbers.element.bits - INT16.bits), 0)


def sum_scales(layer: Any, weight: str) -> NDArray[np.float64]:
    """The real value of 1 in each output's sum, for one of a live layer's weights."""
    source = summed_map(layer, weight)
    scales: NDArray[np.float64] = source.scale * layer._parameters[weight + SCALE].read().astype(np.float64)
    return scales


@np.errstate(over="ignore", invalid="ignore")  # a file's scales can stand for more than a float32 holds
def real_values(layer: Any, key: str, *, keeps_gains: bool = False) -> NDArray[np.float32]:
    """A float32 copy of what one of a live layer's parameters stands for."""
    parameters = layer._parameters
    values: NDArray[Any] = parameters[key].read()
    if key + SCALE in parameters:
        values = values * parameters[key + SCALE].read().reshape(-1, *[1] * (values.ndim - 1))
        if not keeps_gains and (gains_of(layer) or gains_read_by(layer)):
            groups = len(values) if values.ndim == 1 else getattr(layer._settings, "groups", 1)
            rows = values.reshape(groups, len(values) // groups, -1)
            rows *= on_columns(gains_read_by(layer), groups, rows.shape[2])[:, None]
            rows /= factors_of(gains_of(layer), len(values)).reshape(groups, -1, 1)
            values = rows.reshape(values.shape)
        if layer._kind == "conv_transpose":
            values = swap_channels(values, layer._settings.groups)
    elif layer._quantized and key in WEIGHT_OF:
        if addend := layer._quantized.inner.get("addend"):
            values = (values - addend.zero_point) * addend.scale
        else:
            values = values * sum_scales(layer, next(name for name in WEIGHT_OF[key] if name in parameters))
        if not keeps_gains:
            values = values / factors_of(gains_of(layer), len(values))
    return values.astype(np.float32, copy=False)


def public_keys(layer: Any) -> list[str]:
    """A layer's `state_dict` suffixes. Scales are part of their weights."""
    return [key for key in layer._parameters if not key.endswith(SCALE)]


def slope_integers(layer: Any, slopes: NDArray[Any]) -> tuple[NDArray[np.int64], Quantization]:
    """An integer PReLU computes with its slopes as int8, which have a file's quantization or the finest."""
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


def safe_scales(
    scales: NDArray[Any], biases: Any, source: Quantization, bias_element: Format = INT32
) -> NDArray[np.float32]:
    """Weights' scales, raised where they are zero, or so small that a bias would fill its sum."""
    least = np.maximum(abs(biases) / (source.scale * LARGEST_BIAS[bias_element]), 1e-20)
    return np.asarray(np.maximum(scales, least), np.float32)


def preprocessing_of(layer: Any) -> dict[str, NDArray[Any]] | None:
    """An integer Input's mean and scale as `per_channel_integers`, or None where they change no integer.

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
    """The bias of each value of an integer Input's output, as (row, col, channel), a few rows at a time."""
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
