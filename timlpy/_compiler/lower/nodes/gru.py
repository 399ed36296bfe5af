"""The GRU, as a time loop of products and two cell ops. csrc/kernels/recurrent/gru.c has the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from timlpy._compiler.emit.convolution import convolve, outputs_of, transposed
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.recurrent import Recurrent, State, Track
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._compiler.target import Convolution
from timlpy._ir import Sink, Source, View
from timlpy._numbers.packing import PANEL
from timlpy.layers import GRU


class _Saved(NamedTuple):
    gates: Track
    states: dict[str, State]
    recurrent: Track  # the product of the previous output
    reset: Track | None  # without reset_after: r * the previous output
    late: Track | None  # and its product


class Gru(Recurrent):
    """Without `reset_after`, `weight_hh` makes two products: with the rows of r and z, and later those of n.

    A product starts at a panel, so the late one also makes, and wastes, up to 15 of the rows before n's.
    """

    def __init__(self, layer: GRU, inputs: Sequence[Node], learns: bool) -> None:
        super().__init__(layer, inputs, learns, 3 * layer.channel)
        self._reset_after = layer._settings.reset_after
        self._early = range(self.gates if self._reset_after else 2 * self.outputs)
        self._late = range(2 * self.outputs // PANEL * PANEL, self.gates)
        self._wasted = len(self._late) - self.outputs
        if self.needs_gradient:
            self.extra_saved_bytes = 4 * self.steps * self.outputs * (7 if self._reset_after else 8)

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        saved = e.saved_for_backward[self] = self._new_saved(e, hoisted)
        weights = {key: e.parameter(self.layer, key) for key in self.layer._parameters}
        before, after = saved.states["output"]
        self.begin(e, saved.states)
        e.observe(self.layer, "steps", before.at(0))

        def multiply(by: View, to: View, part: str) -> None:
            convolve(e, Source(by), Sink(to, shift=weights[f"bias_{part}"]), weights[f"weight_{part}"])

        if hoisted:
            multiply(x.view, saved.gates.view, "ih")
        with e.time_loop(self.steps):
            cell, reset = self._cell_arguments(saved, backward=False), saved.reset and saved.reset.running()
            if not hoisted:
                multiply(x.running(), cell["gates"], "ih")
            multiply(before.running(), cell["recurrent"], "hh")
            e.emit_shared("gru_gates", 8 * self.outputs, reset_output=reset, **cell)
            if reset and saved.late:
                sink = Sink(saved.late.running(), shift=weights["bias_hh"].shifted(self._late.start))
                convolve(e, Source(reset), sink, outputs_of(e, self.layer, "weight_hh", self._late.start))
            e.emit_shared("gru_cell", 6 * self.outputs, output=after.running(), **cell)
            e.observe(self.layer, "steps", after.running())
            self.end_step(e, saved.states, output)
        self.end(e, saved.states, output)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        saved: _Saved = e.saved_by(self)
        carried, incoming = self.begin_backward(e, gradient)
        self._through_time(e, saved, carried["output"], incoming)
        if self.learns:
            self._learn(e, saved)
        self.pass_back(e, saved.gates.view, carried)

    def _through_time(self, e: Emitter, saved: _Saved, carried: View, incoming: View | None) -> None:
        early = transposed(e, self.layer, "weight_hh", self._early)
        late = saved.late and transposed(e, self.layer, "weight_hh", self._late)
        if saved.late and self._wasted:
            wasted = saved.late.view._replace(channels=self._wasted)
            e.copy(wasted.size, output=wasted)
        with e.time_loop(self.steps):
            cell, of_reset = self._cell_arguments(saved, backward=True), None
            e.emit_shared("gru_cell_backward", 6 * self.outputs, carried=carried, addend=incoming, **cell)
            if saved.late and late:
                of_reset = self.new_track(e, "reset gradient", 1, self.outputs).view
                convolve(e, Source(saved.late.running(backward=True)), Sink(of_reset), late)
            e.emit_shared(
                "gru_gates_backward", 4 * self.outputs, carried=carried, reset_gradient=of_reset, **cell
            )
            convolve(e, Source(cell["recurrent"]), Sink(carried, addend=carried), early)

    def _learn(self, e: Emitter, saved: _Saved) -> None:
        layer, learning, gates = self.layer, e.learning, saved.gates.view
        parts = [(0, _product(saved.states["output"].before, saved.recurrent))]
        if saved.reset and saved.late:
            parts.append((self._late.start * self.outputs, _product(saved.reset, saved.late)))
        learning.sum_products(e, layer, "weight_ih", Source(e.values(self.inputs[0]).as_row()), gates)
        learning.sum_in_parts(e, layer, "weight_hh", parts)
        learning.sum_channels(e, layer, gates, sums="bias_ih")
        learning.sum_channels(e, layer, saved.recurrent.view if self._reset_after else gates, sums="bias_hh")

    def _cell_arguments(self, saved: _Saved, *, backward: bool) -> dict[str, Any]:
        last = (saved.late or saved.recurrent).running(backward)
        return {
            "gates": saved.gates.running(backward),
            "recurrent": saved.recurrent.running(backward),
            "candidate": last.shifted(last.channels - self.outputs, channels=self.outputs),
            "previous": saved.states["output"].before.running(backward),
            "reset_after": self._reset_after,
        }

    def _new_saved(self, e: Emitter, hoisted: bool) -> _Saved:
        kept = self.steps if self.needs_gradient else 1
        return _Saved(
            self.new_track(e, "gates", self.steps if hoisted else kept, self.gates),
            {"output": self.new_state(e, "outputs", self.outputs)},
            self.new_track(e, "recurrent gates", kept, len(self._early)),
            None if self._reset_after else self.new_track(e, "reset outputs", kept, self.outputs),
            None if self._reset_after else self.new_track(e, "late gates", kept, len(self._late)),
        )


def _product(inputs: Track, gradient: Track) -> Convolution:
    return Convolution(Source(inputs.view), Sink(gradient.view))


@lowers(GRU)
def _gru(context: Context[GRU]) -> Node:
    return Gru(context.layer, context.inputs, context.learns)
