"""The LSTM, as a time loop of products and one cell op."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from timlpy._compiler.convolution import convolve, transposed
from timlpy._compiler.nodes.base import Emitter, Node
from timlpy._compiler.nodes.registry import Site, lowers
from timlpy._ir import Buffer, Sink, Source, View, Window
from timlpy.layers import Layer

_MOST_HOISTED_BYTES = 1 << 20


class Track(NamedTuple):
    """A vector for each step, as one row of pixels in input order, or a single one that every step reuses."""

    view: View
    reverse: bool

    def at(self, index: int) -> View:
        """The `index`-th vector in the order of computing."""
        index = self.view.cols - 1 - index % self.view.cols if self.reverse else index % self.view.cols
        return self.view.shifted(index * self.view.col_stride, cols=1)

    def running(self, backward: bool = False) -> View:
        """The current vector within a time loop."""
        step = self.view.col_stride * self.view.element.size * (self.view.cols > 1)
        return self.at(-1 if backward else 0)._replace(time_step=-step if backward != self.reverse else step)

    def split(self) -> tuple[Track, Track]:
        """From a track that starts with an initial value: what each step reads, and what it writes."""
        if self.view.cols == 1:
            return self, self
        early, late = (self.view.shifted(i * self.view.col_stride, cols=self.view.cols - 1) for i in (0, 1))
        before, after = (late, early) if self.reverse else (early, late)
        return Track(before, self.reverse), Track(after, self.reverse)


class History(NamedTuple):
    gates: Track
    cell_before: Track
    cell: Track
    output_before: Track
    output: Track
    hidden: Track  # the output, before any projection


class Recurrent(Node):
    def __init__(self, layer: Layer, source: Node, learns: bool) -> None:
        super().__init__(layer, [source], learns)
        self.settings = layer._arguments()
        self.steps, self.cells, self.outputs = source.shape[0], self.settings["channel"], self.shape[2]
        self.gates = self.cells * (3 if self.settings["cifg"] else 4)
        self.projected = self.settings["projection"] is not None
        self.limit = self.settings["projection_clip"] or math.inf
        self.weight_count = sum(parameter.count for parameter in layer._parameters.values())
        self.flops = 2 * self.weight_count * self.steps
        if self.needs_gradient:
            self.notes_bytes = (
                4 * self.steps * (self.gates + self.cells * (1 + self.projected) + self.outputs)
            )

    def saves(self) -> list[Node]:
        return self.inputs * self.learns

    def forward(self, e: Emitter) -> Source:
        x, output = self._track_of(e.dense(self.inputs[0])), e.new_map(self)
        # A few samples do not fill a tile, but their steps together do.
        hoisted = e.samples < 4 and not e.lean and 4 * self.steps * self.gates <= _MOST_HOISTED_BYTES
        history = e.notes[self] = self._new_history(hoisted)
        weights = {key: e.parameter(self.layer, key) for key in self.layer._parameters}
        state = self._state(e)
        for track, stored in zip((history.output_before, history.cell_before), state, strict=True):
            e.emit_shared("copy", track.view.channels, input=stored, output=track.at(0))
        if hoisted:
            convolve(e, Source(x.view), Sink(history.gates.view, shift=weights["bias"]), weights["weight_ih"])
        with e.time_loop(self.steps):
            gates, result = history.gates.running(), history.output.running()
            if not hoisted:
                convolve(e, Source(x.running()), Sink(gates, shift=weights["bias"]), weights["weight_ih"])
            convolve(
                e, Source(history.output_before.running()), Sink(gates, addend=gates), weights["weight_hh"]
            )
            hidden = history.hidden.running()
            e.emit_shared(
                "lstm_cell", 4 * self.gates, output=hidden, **self._cell_arguments(e, history, False)
            )
            if self.projected:
                sink = Sink(result, shift=weights["bias_projection"], low=-self.limit, high=self.limit)
                convolve(e, Source(hidden), sink, weights["weight_projection"])
            if self.settings["sequence"]:
                e.emit_shared("copy", self.outputs, input=result, output=self._track_of(output).running())
        if not self.settings["sequence"]:
            e.emit_shared("copy", self.outputs, input=history.output.at(-1), output=output)
        for track, stored in zip((history.output, history.cell), state, strict=True):
            if stored and not e.request.inspecting:
                e.emit_shared("copy", stored.channels, input=track.at(-1), output=stored)
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        history: History = e.notes_of(self)
        source, gates = self.inputs[0], history.gates.view
        projected = self._through_time(e, history, gradient)
        if self.learns:
            e.learning.sum_products(e, self.layer, "weight_ih", Source(e.dense(source).as_row()), gates)
            e.learning.sum_products(e, self.layer, "weight_hh", Source(history.output_before.view), gates)
            e.learning.sum_channels(e, self.layer, gates, sums="bias")
            if self.settings["peephole"]:
                self._learn_peepholes(e, history)
            if projected:
                e.learning.sum_products(
                    e, self.layer, "weight_projection", Source(history.hidden.view), projected.view
                )
                e.learning.sum_channels(e, self.layer, projected.view, sums="bias_projection")
        if source.needs_gradient:
            output, earlier = e.new_gradient(source), e.gradients.get(source)
            sink = Sink(output.as_row(), addend=earlier.as_row() if earlier else None)
            convolve(e, Source(gates), sink, e.parameter(self.layer, "weight_ih"), Window(), backward=True)
            e.gradients[source] = output

    def _through_time(self, e: Emitter, history: History, gradient: View) -> Track | None:
        """Turns the gates into their gradients. Returns the gradients before any projection's clip."""
        carried, cell_gradient = (
            self._new_track("carry", 1, width).view for width in (self.outputs, self.cells)
        )
        incoming = self._track_of(gradient).running(backward=True) if self.settings["sequence"] else None
        e.emit_shared("copy", self.outputs, input=None if incoming else gradient, output=carried)
        e.emit_shared("copy", self.cells, output=cell_gradient)
        recurrent = transposed(e, self.layer, "weight_hh")
        projection = transposed(e, self.layer, "weight_projection") if self.projected else None
        projected = self._new_track("projection gradient", self.steps, self.outputs) if projection else None
        with e.time_loop(self.steps):
            hidden = carried
            if projection and projected:
                now, hidden = (
                    projected.running(backward=True),
                    self._new_track("hidden gradient", 1, self.cells).view,
                )
                operands = {"input": Source(carried), "other": Source(incoming) if incoming else None}
                e.emit_shared("combine", self.outputs, output=now, low=-math.inf, high=math.inf, **operands)
                if self.limit < math.inf:
                    clipped = Source(history.output.running(backward=True), low=-self.limit, high=self.limit)
                    e.emit_shared("affine_backward", self.outputs, gradient=now, input=clipped, output=now)
                convolve(e, Source(now), Sink(hidden), projection)
                incoming = None
            cell = self._cell_arguments(e, history, True)
            e.emit_shared(
                "lstm_cell_backward",
                2 * self.gates,
                gradient=hidden,
                addend=incoming,
                cell_gradient=cell_gradient,
                **cell,
            )
            convolve(e, Source(cell["gates"]), Sink(carried), recurrent)
        return projected

    def _learn_peepholes(self, e: Emitter, history: History) -> None:
        total = e.learning.gradient(e, self.layer, "weight_peephole")
        last = self.gates // self.cells - 1
        for row in range(last):
            gate, cell = (last, history.cell) if row == last - 1 else (row, history.cell_before)
            gradient = history.gates.view.shifted(gate * self.cells, channels=self.cells)
            products = total.shifted(row * self.cells)
            e.emit_shared(
                "channel_sums",
                gradient.size,
                gradient=gradient,
                input=Source(cell.view),
                products=products,
                copies=1,
            )

    def _cell_arguments(self, e: Emitter, history: History, backward: bool) -> dict[str, Any]:
        return {
            "gates": history.gates.running(backward),
            "previous_cell": history.cell_before.running(backward),
            "cell": history.cell.running(backward),
            "peephole": e.optional_parameter(self.layer, "weight_peephole"),
            "cifg": self.settings["cifg"],
            "function": self.settings["activation"],
            "clip": self.settings["cell_clip"] or math.inf,
        }

    def _state(self, e: Emitter) -> tuple[View | None, View | None]:
        """The stored output and cell. Without them, a copy gives zeros."""
        if self.layer._state is None or e.training:
            return None, None
        width = self.outputs + self.cells
        table = View.per_sample(f"{self.name} state", (1, 1, width), owner=self.layer._state)
        return table.shifted(0, channels=self.outputs), table.shifted(self.outputs, channels=self.cells)

    def _new_history(self, hoisted: bool) -> History:
        kept = self.steps if self.needs_gradient else 1
        cells, outputs = (
            self._new_track(name, kept + self.needs_gradient, width).split()
            for name, width in (("cells", self.cells), ("outputs", self.outputs))
        )
        hidden = self._new_track("hidden", kept, self.cells) if self.projected else outputs[1]
        return History(
            self._new_track("gates", self.steps if hoisted else kept, self.gates), *cells, *outputs, hidden
        )

    def _new_track(self, name: str, steps: int, width: int) -> Track:
        # A step reads the same place in every sample, and those must not share a cache set.
        floats = steps * width + (16 if steps * width % 256 == 0 else 0)
        view = View.dense(Buffer(f"{self.name} {name}", 4 * floats, per_sample=True), (1, steps, width))
        return Track(view._replace(sample_stride=floats), self.settings["reverse"])

    def _track_of(self, sequence: View) -> Track:
        return Track(sequence.as_row(), self.settings["reverse"])


@lowers("lstm")
def _lstm(site: Site) -> Node:
    return Recurrent(site.layer, site.source, site.learns)
