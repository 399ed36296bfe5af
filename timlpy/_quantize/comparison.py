"""Where an int8 network's results part from those of its float original."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.lookups import clamp_of
from timlpy._quantize.feeding import pieces_of, states_of
from timlpy._support.text import printable, table
from timlpy.layers import Layer


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each layer's error against a float network, as `Network.compare` measured it. Print it for a table.

    Attributes:
        layers: A dict a layer: `name`; `quantization`, or None where it is float; `error`, the root mean
            square of the difference as a share of the float output's; and `clipped`, the share of float
            values beyond its range. Both are None for a layer that only makes sense with the next, such
            as a Conv that has taken over a BatchNorm.
    """

    samples: int
    layers: list[dict[str, Any]]

    def _worst(self) -> str:
        """The layer at which the error grows most, if it grows anywhere."""
        earlier, worst = 0.0, (0.0, "")
        for layer in self.layers:
            if layer["error"] is not None:
                earlier, worst = layer["error"], max(worst, (layer["error"] - earlier, layer["name"]))
        return worst[1]

    def __repr__(self) -> str:
        rows = []
        for layer in self.layers:
            numbers = (
                (f"{layer['quantization'][0]:.3g}", layer["quantization"][1])
                if layer["quantization"]
                else ("-", "-")
            )
            if layer["error"] is None:
                rows.append([layer["name"], "with the next", *numbers, "-", "-"])
                continue
            rows.append(
                [
                    layer["name"],
                    "int8" if layer["quantization"] else "float",
                    *numbers,
                    f"{layer['error']:.2%}",
                    f"{layer['clipped']:.2%}",
                ]
            )
        header = ["layer", "runs", "scale", "zero point", "error", "clipped"]
        note = f"\n\nThe error grows most at {printable(worst)}." if (worst := self._worst()) else ""
        title = f"Against the float network, on {self.samples:,} sample{'s' * (self.samples > 1)}"
        return f"{title}\n\n{table(header, rows)}{note}"


def compare(small: Any, original: Any, x: Any) -> Comparison:
    """Runs both networks on one sample at a time, or if stateful on one batch, and keeps only sums."""
    shown = [layer for layer in small.layers if layer.name in original]
    _check_pair(small, original, shown)
    fused = _fused_into_the_next(small.layers)
    names = [layer.name for layer in shown if layer.name not in fused]
    batch = small.max_batch_size if states_of([*small.layers, *original.layers]) else 1
    nets = [net.share(max_batch_size=batch, memory_budget=None) for net in (small, original)]
    runs, states = (
        [net._predictor.every(names) for net in nets],
        states_of([*nets[0].layers, *nets[1].layers]),
    )
    sums, samples = np.zeros((len(names), 3)), 0
    for arrays in pieces_of("compare", x, small._predictor.inputs, batch, states):
        for row, name, ours, theirs in zip(sums, names, *(run(arrays) for run in runs), strict=True):
            row += _squares(ours - theirs), _squares(theirs), len(theirs) * _clipped(theirs, small[name])
        samples += len(arrays[0])
    figures = {
        name: {
            "error": math.sqrt(wrong / size) if size else math.inf if wrong else 0.0,
            "clipped": clipped / samples,
        }
        for name, (wrong, size, clipped) in zip(names, sums.tolist(), strict=True)
    }
    unknown = {"error": None, "clipped": None}
    return Comparison(
        samples,
        [
            {"name": each.name, "quantization": each.quantization, **figures.get(each.name, unknown)}
            for each in shown
        ],
    )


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


def _squares(values: NDArray[np.float32]) -> float:
    return float(np.einsum("i,i", values.ravel(), values.ravel(), dtype=np.float64))


def _clipped(values: NDArray[np.float32], layer: Layer) -> float:
    """The share beyond the layer's range, which here reaches a step higher, to a probability of 1."""
    if not layer.quantization:
        return 0.0
    scale, zero_point = layer.quantization
    return float(np.mean((values < scale * (-128.5 - zero_point)) | (values > scale * (128 - zero_point))))


def _fused_into_the_next(layers: tuple[Layer, ...]) -> set[str]:
    readers, numbers = (
        Counter(name for layer in layers for name in layer.inputs),
        {layer.name: layer.quantization for layer in layers},
    )
    return {
        layer.inputs[0]
        for layer in layers
        if layer._quantized and (layer._quantized.folded or clamp_of(layer))
        if readers[layer.inputs[0]] == 1 and numbers[layer.inputs[0]] == layer.quantization
    }
