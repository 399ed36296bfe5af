"""Integer LSTM, GRU and RNN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.integer_pointwise import HEADROOM, limits, quantization_of
from timlpy._compiler.lower.nodes.integer_products import convolve_integers, integer_weights, parts_of
from timlpy._compiler.lower.nodes.recurrent import Recurrent, State, Track
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source, View
from timlpy._layers.integers import SCALE, rnn_sums
from timlpy._numbers import curves, lookups
from timlpy._numbers.fixed_point import Scalers, factors_table, multipliers, scalers_table
from timlpy._numbers.formats import FRACTION, INT16, Format, Quantization, stored_value
from timlpy.layers import GRU, LSTM, RNN, Layer

_GATE, _GRU_GATE = Quantization(2.0**-12, 0), Quantization(2.0**-10, 0)  # before their activations
_ANY_INT16 = {"low": INT16.low, "high": INT16.high}


class _Saved(NamedTuple):
    states: dict[str, State]


class _IntegerRecurrent(Recurrent):
    def _vector(
        self, name: str, width: int, element: Format, quantization: Quantization, steps: int = 1
    ) -> Track:
        view = View.per_sample(f"{self.name} {name}", (1, steps, width), element, quantization=quantization)
        return Track(view, self.settings.reverse)


class IntegerLstm(_IntegerRecurrent):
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
            integer_weights(layer, "weight_ih", "bias", quantization_of(inputs[0]), *scales),
            integer_weights(layer, "weight_hh", None, quantized.output, *scales),
        ]
        if settings.projection:
            self._weights.append(
                integer_weights(
                    layer, "weight_projection", "bias_projection", self._hidden, quantized.output.scale
                )
            )
        fresh, shown = (FRACTION.scale, FRACTION.scale) if squashes else (candidate.scale, cell)
        factors = factors_table(
            FRACTION.scale, FRACTION.scale * fresh / cell, FRACTION.scale * shown / self._hidden.scale
        )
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
        e.saved_for_backward[self] = _Saved(states)
        self.begin(e, states)
        if hoisted:
            convolve_integers(e, self._weights[0], x.view, gates.view, _ANY_INT16)
        with e.time_loop(self.steps):
            if not hoisted:
                convolve_integers(e, self._weights[0], x.running(), gates.view, _ANY_INT16)
            convolve_integers(e, self._weights[1], result.view, recurrent.view, _ANY_INT16)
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
                convolve_integers(e, projection, hidden.view, result.view, limits(self, (-limit, limit)))
            self.end_step(e, states, output)
        self.end(e, states, output)
        return Source(output)


def _peepholes(layer: Layer, cell_scale: float) -> Scalers:
    scales = layer._parameters["weight_peephole" + SCALE].read().astype(np.float64)
    return 0, 0, *multipliers(scales * cell_scale / _GATE.scale)


@lowers(LSTM, integer=True)
def _lstm(context: Context[LSTM]) -> Node:
    return IntegerLstm(context.layer, context.inputs)


class IntegerGru(_IntegerRecurrent):
    """csrc/kernels/integer/gru.c has the equations."""

    settings: GRU._Settings

    def __init__(self, layer: GRU, inputs: Sequence[Node]) -> None:
        assert layer._quantized is not None
        super().__init__(layer, inputs, False, 3 * layer.channel)
        self._cell, output = layer._quantized.inner["cell"], layer._quantized.output
        self._of_input = integer_weights(
            layer, "weight_ih", "bias_ih", quantization_of(inputs[0]), _GRU_GATE.scale
        )
        self._of_output = [
            integer_weights(layer, "weight_hh", "bias_hh", output, _GRU_GATE.scale, part=part)
            for part in parts_of(layer, "weight_hh")
        ]
        products = (each.scalers for each in (self._of_input, *self._of_output))
        self.tables = (lookups.sigmoid_table(), factors_table(self._cell.scale / output.scale), *products)

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        result = self._vector("outputs", self.outputs, self.integers, quantization_of(self))
        cell = self._vector("cells", self.outputs, INT16, self._cell)
        gates = self._vector("gates", self.gates, INT16, _GRU_GATE, self.steps if hoisted else 1)
        recurrent = self._vector("recurrent gates", self.gates, INT16, _GRU_GATE).view
        states, kept = (
            {"output": State(result, result), "cell": State(cell, cell)},
            {"output": State(cell, cell)},
        )
        e.saved_for_backward[self] = _Saved(states)
        table, scalers = map(e.table, self.tables[:2])
        self.begin(e, kept)
        e.emit("integer_rescale", input=cell.view, output=result.view, scalers=scalers, **limits(self))
        if hoisted:
            convolve_integers(e, self._of_input, x.view, gates.view, _ANY_INT16)
        with e.time_loop(self.steps):
            if not hoisted:
                convolve_integers(e, self._of_input, x.running(), gates.view, _ANY_INT16)
            for weights in self._of_output:  # the first of two leaves r * cell in the result's place
                rows = weights.part.rows
                products = recurrent.shifted(rows.start, channels=len(rows))
                convolve_integers(e, weights, result.view, products, _ANY_INT16)
                e.emit_shared(
                    "integer_gru_cell",
                    8 * len(rows),
                    input=gates.running(),
                    recurrent=recurrent,
                    cell=cell.view,
                    output=result.view,
                    table=table,
                    scalers=scalers,
                    reset_after=self.settings.reset_after,
                    only_resets=rows.stop < self.gates,
                    cell_shift=round(math.log2(self._cell.scale / FRACTION.scale)),
                    output_zero=quantization_of(self).zero_point,
                )
            self.end_step(e, states, output)
        self.end(e, states, output, kept)
        return Source(output)


@lowers(GRU, integer=True)
def _gru(context: Context[GRU]) -> Node:
    return IntegerGru(context.layer, context.inputs)


class IntegerRnn(_IntegerRecurrent):
    """The two products are rounded to int16 and added. A tanh or a sigmoid then has 15 fraction bits."""

    settings: RNN._Settings

    def __init__(self, layer: RNN, inputs: Sequence[Node]) -> None:
        super().__init__(layer, inputs, False, layer.channel)
        self._sums, output = rnn_sums(layer), quantization_of(self)
        self._of_input, self._of_output = (
            integer_weights(layer, f"weight_{part}", f"bias_{part}", read, self._sums.scale)
            for part, read in (("ih", quantization_of(inputs[0])), ("hh", output))
        )
        self._squashes = self.settings.activation != "relu"
        activated = FRACTION if self._squashes else self._sums
        self._tables = {
            "sum": factors_table(1 / 2, 1 / 2, 2 / HEADROOM[INT16]),
            "output": factors_table(activated.scale / output.scale),
        }
        if self._squashes:
            self._tables["sigmoid"] = lookups.sigmoid_table()
        self.tables = (*self._tables.values(), self._of_input.scalers, self._of_output.scalers)

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        result = self._vector("outputs", self.outputs, self.integers, quantization_of(self))
        entering = self._vector("input sums", self.outputs, INT16, self._sums, self.steps if hoisted else 1)
        sums = self._vector("sums", self.outputs, INT16, self._sums).view
        states = {"output": State(result, result)}
        e.saved_for_backward[self] = _Saved(states)
        self.begin(e, states)
        if hoisted:
            convolve_integers(e, self._of_input, x.view, entering.view, _ANY_INT16)
        with e.time_loop(self.steps):
            if not hoisted:
                convolve_integers(e, self._of_input, x.running(), entering.view, _ANY_INT16)
            convolve_integers(e, self._of_output, result.view, sums, _ANY_INT16)
            self._activate(e, entering.running(), sums, result.view)
            self.end_step(e, states, output)
        self.end(e, states, output)
        return Source(output)

    def _activate(self, e: Emitter, entering: View, sums: View, result: View) -> None:
        tables = {name: e.table(table) for name, table in self._tables.items()}
        function, work, in_place = self.settings.activation, 4 * self.outputs, {"input": sums, "output": sums}
        adding = {"other": entering, "operation": "add", "scalers": tables["sum"], **_ANY_INT16}
        e.emit_shared("integer_combine", work, **in_place, **adding)
        if self._squashes:
            factor = curves.squash_factor(function, self._sums.scale)
            assert factor is not None
            curve = {"function": function, "multiplier": factor[0], "shift": factor[1]}
            e.emit_shared("integer_squash", work, table=tables["sigmoid"], **in_place, **curve)
        ending = limits(self, None if self._squashes else (0, math.inf))
        e.emit_shared("integer_rescale", work, input=sums, output=result, scalers=tables["output"], **ending)


@lowers(RNN, integer=True)
def _rnn(context: Context[RNN]) -> Node:
    return IntegerRnn(context.layer, context.inputs)
