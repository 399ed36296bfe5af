"""The plain RNN, as a time loop of two products and an activation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from timlpy._compiler.emit.convolution import convolve, transposed
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.recurrent import Recurrent, State
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import UNCLAMPED, Sink, Source, View
from timlpy.layers import RNN


class _Saved(NamedTuple):
    states: dict[str, State]


class Rnn(Recurrent):
    """Each activation's slope follows from its output, so backward needs only the outputs."""

    def __init__(self, layer: RNN, inputs: Sequence[Node], learns: bool) -> None:
        super().__init__(layer, inputs, learns, layer.channel)
        self._function = layer._settings.activation
        if self.needs_gradient:
            self.extra_saved_bytes = 4 * self.steps * self.outputs

    def forward(self, e: Emitter) -> Source:
        x, output, hoisted = self.track_of(e.values(self.inputs[0])), e.output_map(self), self.hoists(e)
        sums = self.new_track(e, "sums", self.steps if hoisted else 1, self.outputs)
        states = {"output": self.new_state(e, "outputs", self.outputs)}
        e.saved_for_backward[self] = _Saved(states)
        weights = {key: e.parameter(self.layer, key) for key in self.layer._parameters}
        before, after = states["output"]
        self.begin(e, states)
        e.observe(self.layer, "steps", before.at(0))

        def multiply(by: View, to: View, part: str, addend: View | None = None) -> None:
            sink = Sink(to, shift=weights[f"bias_{part}"], addend=addend)
            convolve(e, Source(by), sink, weights[f"weight_{part}"])

        if hoisted:
            multiply(x.view, sums.view, "ih")
        with e.time_loop(self.steps):
            if not hoisted:
                multiply(x.running(), sums.running(), "ih")
            multiply(before.running(), sums.running(), "hh", addend=sums.running())
            maps = {"input": sums.running(), "output": after.running()}
            e.emit_shared("activation", 2 * self.outputs, function=self._function, **maps)
            e.observe(self.layer, "steps", after.running())
            self.end_step(e, states, output)
        self.end(e, states, output)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        before, after = e.saved_by(self).states["output"]
        carried, incoming = self.begin_backward(e, gradient)
        of_output, of_sums = carried["output"], self.new_track(e, "sums gradient", self.steps, self.outputs)
        recurrent = transposed(e, self.layer, "weight_hh")
        with e.time_loop(self.steps):
            if incoming:
                terms = {"input": Source(of_output), "other": Source(incoming)}
                low, high = UNCLAMPED
                e.emit_shared(
                    "combine", self.outputs, output=of_output, operation="add", low=low, high=high, **terms
                )
            e.emit_shared(
                "activation_backward",
                2 * self.outputs,
                input=after.running(backward=True),
                gradient=of_output,
                output=of_sums.running(backward=True),
                function=self._function,
            )
            convolve(e, Source(of_sums.running(backward=True)), Sink(of_output), recurrent)
        if self.learns:
            for part, read in ("ih", e.values(self.inputs[0]).as_row()), ("hh", before.view):
                e.learning.sum_products(e, self.layer, f"weight_{part}", Source(read), of_sums.view)
                e.learning.sum_channels(e, self.layer, of_sums.view, sums=f"bias_{part}")
        self.pass_back(e, of_sums.view, carried)


@lowers(RNN)
def _rnn(context: Context[RNN]) -> Node:
    return Rnn(context.layer, context.inputs, context.learns)
