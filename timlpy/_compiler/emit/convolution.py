"""Emits a convolution, forward or backward. Linear layers and recurrent gates are convolutions too."""

from __future__ import annotations

from typing import NamedTuple

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.emit.elementwise import activate
from timlpy._compiler.target import Convolution, Fusion
from timlpy._ir import POINT, Buffer, Sink, Source, View, Window
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import round_up
from timlpy.layers import Layer


class Transposed(NamedTuple):
    """A matrix that a kernel reads as its transpose."""

    matrix: View


def convolve(
    e: Builder,
    source: Source,
    sink: Sink,
    weights: View | Transposed,
    window: Window = POINT,
    groups: int = 1,
    *,
    backward: bool = False,
    sparse: bool = False,
    fusion: Fusion | None = None,
) -> None:
    """With `backward`, the source is the output's gradient. `sparse` says that many inputs will be zero."""
    if isinstance(weights, Transposed):
        weights, backward = weights.matrix, True
    convolutions = e.request.target.convolutions
    activation = fusion.activation if fusion else None
    for part in convolutions.parts(e, Convolution(source, sink, window, groups, backward, sparse, fusion)):
        kind, shards, arguments = convolutions.for_floats(e, part, weights)
        if activation and _can_activate(kind, part) and part.sink is sink:
            arguments.update(activates=True, **activation)
            activation = None
        output, addend = part.sink.map, part.sink.addend
        in_place = (output, addend) if addend and addend.buffer is not source.map.buffer else ()
        e.emit(kind, shards, in_place, weights=weights, **arguments).flops = part.flops
    if activation:
        activate(e, sink.map, sink.map, activation)


def _can_activate(kind: str, job: Convolution) -> bool:
    if kind == "depthwise":  # turned round, it may sum its results afterwards
        return not job.backward
    return kind in ("conv", "planar_conv", "planar_depthwise")


def outputs_of(e: Builder, layer: Layer, key: str, first: int) -> View:
    """A matrix from row `first` on, which starts a panel."""
    assert first % PANEL == 0
    return e.parameter(layer, key).shifted(first * layer._parameters[key].shape[1])


def transposed(e: Builder, layer: Layer, key: str, rows: range | None = None) -> View | Transposed:
    """The transpose of a matrix, or of some of its rows, made once for a loop that reads it many times."""
    outputs, inputs = layer._parameters[key].shape
    rows = rows or range(outputs)
    if not e.request.target.convolutions.is_tiled:
        return Transposed(outputs_of(e, layer, key, rows.start))
    floats = round_up(inputs, PANEL) * len(rows)

    def transpose() -> View:
        output = View.dense(Buffer(f"{layer.name}.{key} transposed", 4 * floats, "scratch"), (1, 1, floats))
        arguments = {"weights": outputs_of(e, layer, key, rows.start), "output": output}
        e.emit("transpose_weights", e.shards_for(floats, 1), outputs=len(rows), inputs=inputs, **arguments)
        return output

    return e.once((layer.name, key, rows), transpose)
