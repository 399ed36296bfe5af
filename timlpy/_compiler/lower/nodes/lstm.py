"""The LSTM, as a time loop of products and one cell op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from timlpy._compiler.emit.convolution import convolve, transposed
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.recurrent import Recurrent, State, Track
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Sink, Source, View
from timlpy.layers import LSTM


class _Saved(NamedTuple):
    gates: Track
    states: dict[str, State]
    hidden: Track  # the output, before any projection


class Lstm(Recurrent):
    settings: LSTM._Settings

    def __init__(self, layer: LSTM, inputs: Sequence[Node], learns: bool) -> None:
        settings = layer._settings
        self.cells, self.projected = settings.channel, settings.projection is not None
        self.limit = settings.projection_clip or math.inf
        super().__init__(layer, inputs, learns, self.cells * (3 if settings.cifg else 4))
        if self.needs_gradient:
            self.extra_saved_bytes = (
                4 * self.steps * (self.gates + self.cells * (1 + self.projected) + self.outputs)
            )

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        saved = e.saved_for_backward[self] = self._new_saved(e, hoisted)
        weights = {key: e.parameter(self.layer, key) for key in self.layer._parameters}
        before, after = saved.states["output"]
        self.begin(e, saved.states)
        if len(self.inputs) > 1:  # an int8 LSTM's ranges must cover a first state too
            e.observe(self.layer, "steps", before.at(0))
            e.observe(self.layer, "cell", saved.states["cell"].before.at(0))
        if hoisted:
            convolve(e, Source(x.view), Sink(saved.gates.view, shift=weights["bias"]), weights["weight_ih"])
        with e.time_loop(self.steps):
            gates, hidden = saved.gates.running(), saved.hidden.running()
            if not hoisted:
                convolve(e, Source(x.running()), Sink(gates, shift=weights["bias"]), weights["weight_ih"])
            convolve(e, Source(before.running()), Sink(gates, addend=gates), weights["weight_hh"])
            e.emit_shared(
                "lstm_cell", 4 * self.gates, output=hidden, **self._cell_arguments(e, saved, backward=False)
            )
            self._observe(e, saved)
            if self.projected:
                sink = Sink(
                    after.running(), shift=weights["bias_projection"], low=-self.limit, high=self.limit
                )
                convolve(e, Source(hidden), sink, weights["weight_projection"])
            e.observe(self.layer, "steps", after.running())
            self.end_step(e, saved.states, output)
        self.end(e, saved.states, output)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        saved: _Saved = e.saved_by(self)
        layer, learning, gates = self.layer, e.learning, saved.gates.view
        carried, incoming = self.begin_backward(e, gradient)
        projected = self._through_time(e, saved, carried, incoming)
        if self.learns:
            learning.sum_products(e, layer, "weight_ih", Source(e.values(self.inputs[0]).as_row()), gates)
            learning.sum_products(e, layer, "weight_hh", Source(saved.states["output"].before.view), gates)
            learning.sum_channels(e, layer, gates, sums="bias")
            if self.settings.peephole:
                self._learn_peepholes(e, saved)
            if projected:
                learning.sum_products(
                    e, layer, "weight_projection", Source(saved.hidden.view), projected.view
                )
                learning.sum_channels(e, layer, projected.view, sums="bias_projection")
        self.pass_back(e, gates, carried)

    def _through_time(
        self, e: Emitter, saved: _Saved, carried: dict[str, View], incoming: View | None
    ) -> Track | None:
        """Turns the gates into their gradients. Returns the gradients before any projection's clip."""
        recurrent = transposed(e, self.layer, "weight_hh")
        projection = transposed(e, self.layer, "weight_projection") if self.projected else None
        projected = self.new_track(e, "projection gradient", self.steps, self.outputs) if projection else None
        with e.time_loop(self.steps):
            hidden = carried["output"]
            if projection and projected:
                now = projected.running(backward=True)
                hidden = self.new_track(e, "hidden gradient", 1, self.cells).view
                operands = {
                    "input": Source(carried["output"]),
                    "other": Source(incoming) if incoming else None,
                }
                e.emit_shared("combine", self.outputs, output=now, low=-math.inf, high=math.inf, **operands)
                if self.limit < math.inf:
                    output = saved.states["output"].after.running(backward=True)
                    clipped = Source(output, low=-self.limit, high=self.limit)
                    e.emit_shared("affine_backward", self.outputs, gradient=now, input=clipped, output=now)
                convolve(e, Source(now), Sink(hidden), projection)
                incoming = None
            cell = self._cell_arguments(e, saved, backward=True)
            gradients = {"gradient": hidden, "addend": incoming, "cell_gradient": carried["cell"]}
            e.emit_shared("lstm_cell_backward", 2 * self.gates, **gradients, **cell)
            convolve(e, Source(cell["gates"]), Sink(carried["output"]), recurrent)
        return projected

    def _observe(self, e: Emitter, saved: _Saved) -> None:
        """What an int8 LSTM needs scales for, at each step."""
        candidate = saved.gates.running().shifted(self.gates - 2 * self.cells, channels=self.cells)
        parts = {
            "cell": saved.states["cell"].after.running(),
            "hidden": saved.hidden.running(),
            "candidate": candidate,
        }
        for part, view in parts.items():
            e.observe(self.layer, part, view)

    def _learn_peepholes(self, e: Emitter, saved: _Saved) -> None:
        total = e.learning.gradient(e, self.layer, "weight_peephole")
        last, (before, after) = self.gates // self.cells - 1, saved.states["cell"]
        for row in range(last):
            gate, cell = (last, after) if row == last - 1 else (row, before)
            gradient = saved.gates.view.shifted(gate * self.cells, channels=self.cells)
            products = total.shifted(row * self.cells)
            e.emit_shared(
                "channel_sums",
                gradient.size,
                gradient=gradient,
                input=Source(cell.view),
                products=products,
                copies=1,
            )

    def _cell_arguments(self, e: Emitter, saved: _Saved, *, backward: bool) -> dict[str, Any]:
        before, after = saved.states["cell"]
        return {
            "gates": saved.gates.running(backward),
            "previous_cell": before.running(backward),
            "cell": after.running(backward),
            "peephole": e.optional_parameter(self.layer, "weight_peephole"),
            "cifg": self.settings.cifg,
            "function": self.settings.activation,
            "clip": self.settings.cell_clip or math.inf,
        }

    def _new_saved(self, e: Emitter, hoisted: bool) -> _Saved:
        kept = self.steps if self.needs_gradient else 1
        states = {part: self.new_state(e, f"{part}s", width) for part, width in self.parts.items()}
        hidden = self.new_track(e, "hidden", kept, self.cells) if self.projected else states["output"].after
        return _Saved(self.new_track(e, "gates", self.steps if hoisted else kept, self.gates), states, hidden)


@lowers(LSTM)
def _lstm(context: Context[LSTM]) -> Node:
    return Lstm(context.layer, context.inputs, context.learns)
