"""Where an int8 network's results part from those of its float original."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import gains_of
from timlpy._numbers.gains import factors_of
from timlpy._quantize.accuracy import varies
from timlpy._quantize.fault import at_fault
from timlpy._quantize.parts import channels_of
from timlpy._quantize.samples import Samples, states_of
from timlpy._quantize.scales import useful_ranges
from timlpy._support.text import printable, table
from timlpy.layers import Layer


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each layer's error against a float network, as `Network.compare` measured it. Print it for a table.

    Attributes:
        layers: A dict a layer: `name`; `precision`; `quantization`, or None where it is float; `error`, the
            root mean square of the difference as a share of the float output's; `clipped`, the share of float
            values beyond its range; `worst_channel`; and `channel_error`, that channel's error over its own
            standard deviation. The figures are None for a layer that only makes sense with the next, such
            as a Conv that has taken over a BatchNorm, and the last two where no channel varies.
        at_fault: The layer that moves the outputs most when it alone rounds, or None.
    """

    samples: int
    layers: list[dict[str, Any]]
    at_fault: str | None = None
    _notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        header = ["layer", "runs", "scale", "zero point", "error", "clipped", "worst channel", "its error"]
        title = f"Against the float network, on {self.samples:,} sample{'s' * (self.samples > 1)}"
        notes = "\n".join(map(printable, self._notes))
        return "\n\n".join(filter(None, [title, table(header, map(_row_of, self.layers)), notes]))


def _format_of(layer: dict[str, Any]) -> str:
    weights, own = layer.get("precision", (None, "int8"))  # an old pickle has none
    if not layer["quantization"]:
        return "float"
    return f"{own}, int4 weights" if weights == "int4" else str(own)


def _row_of(layer: dict[str, Any]) -> list[object]:
    numbers = layer["quantization"]
    row: list[Any] = [layer["name"], _format_of(layer), "-", "-", "-", "-", "-", "-"]
    if numbers:
        row[2:4] = f"{numbers[0]:.3g}", numbers[1]
    if layer["error"] is None:
        row[1] = row[1].replace(row[1].partition(",")[0], "with the next")
    else:
        row[4:6] = f"{layer['error']:.2%}", f"{layer['clipped']:.2%}"
    if layer.get("worst_channel") is not None:
        row[6:] = layer["worst_channel"], f"{layer['channel_error']:.2%}"
    return row


class _Sums:
    """One layer's, for each channel. The float values count from the first ones' mean, which keeps digits."""

    def __init__(self, layer: Layer, namesake: Layer, useful: tuple[float, float] | None) -> None:
        self._layer, self._channels, self._useful = layer, channels_of(layer), useful
        self._gains = [
            self._channels.spread(factors_of(gains_of(each), layer.channel)) for each in (layer, namesake)
        ]
        self._origin: Any = None
        self._values = self._squares = self._errors = np.zeros(layer.channel)
        self._clipped, self._samples = 0.0, 0

    def add(self, ours: NDArray[Any], theirs: NDArray[Any]) -> None:
        ours, theirs = ours / self._gains[0], theirs / self._gains[1]
        if self._useful:
            ours, theirs = ours.clip(*self._useful), theirs.clip(*self._useful)
        values, means = theirs.astype(np.float64), self._channels.means
        if self._origin is None:
            self._origin = self._channels.spread(means(values)[0].copy())
        self._errors = self._errors + means(np.square(ours - values)).sum(axis=0)
        values -= self._origin
        self._values = self._values + means(values).sum(axis=0)
        self._squares = self._squares + means(np.square(values)).sum(axis=0)
        self._clipped += len(theirs) * _clipped(theirs * self._gains[0], self._layer)
        self._samples += len(theirs)

    def figures(self, dtype: str) -> dict[str, Any]:
        offset, errors = self._values / self._samples, self._errors / self._samples
        mean, variance = self._origin.ravel() + offset, self._squares / self._samples - offset**2
        wrong, size = float(errors.sum()), float((variance + mean**2).sum())
        figures = {
            "error": math.sqrt(wrong / size) if size else math.inf if wrong else 0.0,
            "clipped": self._clipped / self._samples,
        }
        if (varying := np.flatnonzero(varies(mean, variance, dtype))).size:
            shares = np.sqrt(errors[varying] / variance[varying])
            figures |= {"worst_channel": int(varying[shares.argmax()]), "channel_error": float(shares.max())}
        return figures


def compare(small: Any, original: Any, x: Any) -> Comparison:
    shown = [layer for layer in small.layers if layer.name in original]
    _check_pair(small, original, shown)
    fused = _fused_into_the_next(small.layers)
    options = {"max_batch_size": small.max_batch_size, "memory_budget": None, "device": "cpu"}
    small, original = small.share(**options), original.share(**options)
    stateful = small if states_of(small.layers) else original
    with closing(Samples("compare", x, stateful._session)) as samples:
        figures = _figures(small, original, [each for each in shown if each.name not in fused], samples)
        fault = at_fault(small, original, samples)
    unknown = dict.fromkeys(("error", "clipped", "worst_channel", "channel_error"))
    rows = [
        {"name": each.name, "precision": each.precision, "quantization": each.quantization}
        | unknown
        | figures.get(each.name, {})
        for each in shown
    ]
    return Comparison(samples.count, rows, fault.layer, fault.notes)


@np.errstate(all="ignore")
def _figures(small: Any, original: Any, layers: Sequence[Layer], samples: Samples) -> dict[str, Any]:
    """Runs both networks on one sample at a time, or if stateful on one batch, and keeps only sums."""
    batch = small.max_batch_size if states_of([*small.layers, *original.layers]) else 1
    nets = [net.share(max_batch_size=batch) for net in (small, original)]
    useful = useful_ranges(
        small.layers, {layer.name for layer in small.layers if layer.precision[1] == "int8"}
    )
    sums = {layer.name: _Sums(layer, original[layer.name], useful.get(layer.name)) for layer in layers}
    runs = [net._predictor.every(list(sums)) for net in nets]
    states = states_of([*nets[0].layers, *nets[1].layers])
    for piece in samples.pieces:
        arrays = piece.read()
        for rows in piece.batches(batch, states):
            part = tuple(array[rows] for array in arrays)
            for each, ours, theirs in zip(sums.values(), *(run(part) for run in runs), strict=True):
                each.add(ours, theirs)
    return {name: each.figures(original.dtype) for name, each in sums.items()}


def _check_pair(small: Any, original: Any, shown: list[Layer]) -> None:
    if original.dtype == "int8" and small.dtype != "int8":
        raise ValueError(
            "compare: call it on the int8 network, and pass the float one: small.compare(net, x)"
        )
    if small.inputs != original.inputs:
        raise ValueError(
            f"compare: the inputs are {', '.join(small.inputs)} here, but {', '.join(original.inputs)} there"
        )
    faults = [name for name in small.inputs if small[name]._raw_shape != original[name]._raw_shape]
    if faults := faults or [layer.name for layer in shown if layer._shape != original[layer.name]._shape]:
        raise ValueError(f"compare: {faults[0]} has another shape in the two networks")


def _clipped(values: NDArray[np.float64], layer: Layer) -> float:
    """The share beyond the layer's range, which here reaches a step higher, to a probability of 1."""
    if not layer._quantized:
        return 0.0
    (scale, zero_point), element = layer._quantized.output, layer._quantized.element
    low, high = scale * (element.low - 0.5 - zero_point), scale * (element.high + 1 - zero_point)
    return float(np.mean((values < low) | (values > high)))


def _fused_into_the_next(layers: tuple[Layer, ...]) -> set[str]:
    readers = Counter(name for layer in layers for name in layer.inputs)
    numbers = {layer.name: layer.quantization for layer in layers}
    return {
        layer.inputs[0]
        for layer in layers
        if layer._quantized and (layer._quantized.folded or layer._traits.clamp)
        if readers[layer.inputs[0]] == 1 and numbers[layer.inputs[0]] == layer.quantization
    }


Comparison.__module__ = "timlpy"  # for pickles
