"""int8 Conv, Linear and LSTM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.integer_pointwise import limits, quantization_of
from timlpy._compiler.lower.nodes.product import features_of, padded_window
from timlpy._compiler.lower.nodes.recurrent import Recurrent, State, Track
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._compiler.target import Convolution, IntegerWeights
from timlpy._ir import POINT, Sink, Source, View, Window
from timlpy._layers.integers import SCALE
from timlpy._numbers import lookups
from timlpy._numbers.fixed_point import Scalers, factors_table, multipliers, scalers_table
from timlpy._numbers.formats import INT16, Format, Quantization, stored_value
from timlpy._numbers.packing import QuadPacking
from timlpy.layers import LSTM, Conv, Layer, Linear

_GATE = Quantization(2.0**-12, 0)  # before its activation
_FRACTION = 2.0**-15  # the scale of a sigmoid or a tanh


def _scalers(
    layer: Layer, weight: str, bias: str | None, source: Quantization, outputs: tuple[float, ...]
) -> Scalers:
    """`outputs` has a scale for each equal part of the output channels."""
    parameter, scales = layer._parameters[weight], layer._parameters[weight + SCALE].read()
    biases = layer._parameters[bias].read().astype(np.int64) if bias in layer._parameters and bias else 0
    products = source.scale * scales.astype(np.float64)
    factors = multipliers(products / np.repeat(outputs, len(scales) // len(outputs)))
    if not isinstance(parameter.packing, QuadPacking):  # the depthwise kernel takes the zero point off itself
        return biases, 0, *factors
    pieces = (parameter.packing.unpack(parameter.storage, *rows) for rows in parameter.packing.pieces())
    sums = np.concatenate([piece.reshape(len(piece), -1).sum(axis=1, dtype=np.int64) for piece in pieces])
    return biases - source.zero_point * sums, sums, *factors


def _weights(
    layer: Layer, key: str, bias: str | None, source: Quantization, *outputs: float
) -> IntegerWeights:
    scalers = scalers_table(layer._parameters[key].shape[0], _scalers, layer, key, bias, source, outputs)
    return IntegerWeights(layer, key, source.zero_point, scalers, len(set(outputs)) == 1)


def _convolve(
    e: Emitter,
    weights: IntegerWeights,
    x: View,
    y: View,
    ending: dict[str, int],
    window: Window = POINT,
    groups: int = 1,
) -> None:
    job = Convolution(Source(x), Sink(y), window, groups)
    kind, shards, arguments = e.request.target.convolutions.for_integers(e, job, weights)
    e.emit(kind, shards, input_zero=weights.input_zero, **arguments, **ending).flops = job.flops


class IntegerProduct(Node):
    takes_clamp = True

    def __init__(self, layer: Layer, source: Node, window: Window = POINT, groups: int = 1) -> None:
        super().__init__(layer, [source])
        self._window, self._groups = window, groups
        self.reach = Reach.of(window)
        self._weights = _weights(
            layer, "weight", "bias", quantization_of(source), quantization_of(self).scale
        )
        self.tables = (self._weights.scalers,)
        self.weight_count = layer._parameters["weight"].count
        self.flops = 2 * self.weight_count * self.shape[0] * self.shape[1]

    def forward(self, e: Emitter) -> Source:
        x, y = e.source(self.inputs[0]).map, e.output_map(self)
        _convolve(e, self._weights, x, y, limits(self), self._window, self._groups)
        return Source(y)


@lowers(Conv, integer=True)
def _conv(context: Context[Conv]) -> Node:
    return IntegerProduct(context.layer, *padded_window(context), context.layer._settings.groups)


@lowers(Linear, integer=True)
def _linear(context: Context[Linear]) -> Node:
    return IntegerProduct(context.layer, features_of(context))


class _Saved(NamedTuple):
    states: dict[str, State]


class IntegerLstm(Recurrent):
    """csrc/kernels/integer/lstm.c has the equations."""

    settings: LSTM._Settings

    def __init__(self, layer: LSTM, inputs: Sequence[Node]) -> None:
        settings, quantized = layer._settings, layer._quantized
        assert quantized is not None
        gates = 3 if settings.cifg else 4
        super().__init__(layer, inputs, False, gates * settings.channel)
        self._cell, self._hidden = quantized.inner["cell"], quantized.inner.get("hidden", quantized.output)
        squashes, cell = settings.activation in ("tanh", "sigmoid"), self._cell.scale
        candidate = _GATE if squashes else quantized.inner["candidate"]
        scales = *[_GATE.scale] * (gates - 2), candidate.scale, _GATE.scale
        self._weights = [
            _weights(layer, "weight_ih", "bias", quantization_of(inputs[0]), *scales),
            _weights(layer, "weight_hh", None, quantized.output, *scales),
        ]
        if settings.projection:
            self._weights.append(
                _weights(layer, "weight_projection", "bias_projection", self._hidden, quantized.output.scale)
            )
        fresh, shown = (_FRACTION, _FRACTION) if squashes else (candidate.scale, cell)
        factors = factors_table(_FRACTION, _FRACTION * fresh / cell, _FRACTION * shown / self._hidden.scale)
        self._tables = {"table": lookups.sigmoid_table(), "scalers": factors}
        if settings.peephole:
            self._tables["peephole_scalers"] = scalers_table(gates - 1, _peepholes, layer, cell)
        self.tables = (*self._tables.values(), *(each.scalers for each in self._weights))
        high = 6 if settings.activation == "relu6" else math.inf
        self._arguments = {
            "cifg": settings.cifg,
            "function": settings.activation,
            "clip": int(min(settings.cell_clip / cell, INT16.high)) if settings.cell_clip else INT16.high + 1,
            "cell_shift": round(math.log2(cell / _GATE.scale)),
            "candidate_high": stored_value(high, candidate, INT16),
            "cell_high": stored_value(high, self._cell, INT16),
            "output_zero": self._hidden.zero_point,
        }

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        result = self._vector("outputs", self.outputs, self.integers, quantization_of(self))
        cell = self._vector("cells", self.parts["cell"], INT16, self._cell)
        hidden = (
            self._vector("hidden", self.parts["cell"], self.integers, self._hidden)
            if self._weights[2:]
            else result
        )
        gates = self._vector("gates", self.gates, INT16, _GATE, self.steps if hoisted else 1)
        recurrent = self._vector("recurrent gates", self.gates, INT16, _GATE)
        states = {"output": State(result, result), "cell": State(cell, cell)}
        e.saved_for_backward[self], wide = _Saved(states), {"low": INT16.low, "high": INT16.high}
        self.begin(e, states)
        if hoisted:
            _convolve(e, self._weights[0], x.view, gates.view, wide)
        with e.time_loop(self.steps):
            if not hoisted:
                _convolve(e, self._weights[0], x.running(), gates.view, wide)
            _convolve(e, self._weights[1], result.view, recurrent.view, wide)
            maps = {
                "input": gates.running(),
                "recurrent": recurrent.view,
                "cell": cell.view,
                "output": hidden.view,
            }
            tables = {name: e.table(table) for name, table in self._tables.items()}
            peephole = e.optional_parameter(self.layer, "weight_peephole")
            e.emit_shared(
                "integer_lstm_cell", 8 * self.gates, peephole=peephole, **maps, **tables, **self._arguments
            )
            for projection in self._weights[2:]:
                limit = self.settings.projection_clip or math.inf
                _convolve(e, projection, hidden.view, result.view, limits(self, (-limit, limit)))
            self.end_step(e, states, output)
        self.end(e, states, output)
        return Source(output)

    def _vector(
        self, name: str, width: int, element: Format, quantization: Quantization, steps: int = 1
    ) -> Track:
        view = View.per_sample(f"{self.name} {name}", (1, steps, width), element, quantization=quantization)
        return Track(view, self.settings.reverse)


def _peepholes(layer: Layer, cell_scale: float) -> Scalers:
    scales = layer._parameters["weight_peephole" + SCALE].read().astype(np.float64)
    return 0, 0, *multipliers(scales * cell_scale / _GATE.scale)


@lowers(LSTM, integer=True)
def _lstm(context: Context[LSTM]) -> Node:
    return IntegerLstm(context.layer, context.inputs)
