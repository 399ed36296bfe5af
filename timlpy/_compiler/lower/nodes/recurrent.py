"""What recurrent layers share: their tracks through time, their first and last states, and FinalState."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from timlpy._compiler.emit.convolution import convolve
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.integer_functions import converted
from timlpy._compiler.lower.nodes.past import Past
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Buffer, Sink, Source, View
from timlpy._support.sizes import ceil_div
from timlpy.layers import GRU, LSTM, RNN, FinalState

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
        step = self.view.element.nbytes(self.view.col_stride) if self.view.cols > 1 else 0
        return self.at(-1 if backward else 0)._replace(time_step=-step if backward != self.reverse else step)

    def split(self) -> tuple[Track, Track]:
        """From a track that starts with an initial value: what each step reads, and what it writes."""
        if self.view.cols == 1:
            return self, self
        early, late = (self.view.shifted(i * self.view.col_stride, cols=self.view.cols - 1) for i in (0, 1))
        before, after = (late, early) if self.reverse else (early, late)
        return Track(before, self.reverse), Track(after, self.reverse)


class State(NamedTuple):
    """One part of the state: what each step reads, and what it writes."""

    before: Track
    after: Track


class Recurrent(Node):
    """`inputs` are the sequence and any first states. What it saves for backward has `states`, by part."""

    def __init__(self, layer: LSTM | GRU | RNN, inputs: Sequence[Node], learns: bool, gates: int) -> None:
        super().__init__(layer, inputs, learns)
        self.settings, self.parts = layer._settings, layer._state_parts()
        self.steps, self.outputs, self.gates = inputs[0].shape[0], self.shape[2], gates
        self.weight_count = sum(parameter.count for parameter in layer._parameters.values())
        self.flops = 2 * self.weight_count * self.steps
        # Placeholders, under which the emitter gathers the gradients of the last state.
        self.ends = self.new_ends()

    def new_ends(self) -> dict[str, Node]:
        return {
            part: Node(self.layer, [], self.needs_gradient, (1, 1, width))
            for part, width in self.parts.items()
        }

    def saved_maps(self) -> list[Node]:
        return self.inputs[:1] if self.learns else []

    def hoists(self, e: Emitter) -> bool:
        """Whether to multiply all steps' inputs at once, where a few samples would not fill a tile."""
        return self.hoisted_stretches(e) == 1

    def hoisted_stretches(self, e: Emitter) -> int:
        """Into how many stretches it would have to be cut for that; 0 where it would gain nothing."""
        has_room = not e.lean and e.request.target.convolutions.is_tiled
        most_steps = _MOST_HOISTED_BYTES // (4 * self.gates)
        return ceil_div(self.steps, most_steps) if e.samples < 4 and has_room and most_steps else 0

    def new_track(self, e: Emitter, name: str, steps: int, width: int) -> Track:
        # A step reads the same place in every sample, and those must not share a cache set.
        floats = steps * width + (16 if steps * width % 256 == 0 else 0)
        view = View.dense(Buffer(f"{self.name} {name}", 4 * floats, per_sample=True), (1, steps, width))
        e.maps.add(view.buffer)
        return Track(view._replace(sample_stride=floats), self.settings.reverse)

    def new_state(self, e: Emitter, name: str, width: int) -> State:
        return State(*self.new_track(e, name, self.steps + 1 if self.needs_gradient else 1, width).split())

    def track_of(self, sequence: View) -> Track:
        return Track(sequence.as_row(), self.settings.reverse)

    def begin(self, e: Emitter, states: dict[str, State]) -> None:
        """Starts from the further inputs, or the stored state, or else zeros."""
        given = {part: e.values(node) for part, node in zip(self.parts, self.inputs[1:], strict=False)}
        for part, state in states.items():
            first = given.get(part) or self._stored(e, part)
            e.copy(self.parts[part], input=first, output=state.before.at(0))

    def end_step(self, e: Emitter, states: dict[str, State], output: View) -> None:
        if isinstance(source := self.inputs[0], Past):
            for state in states.values():
                source.hold_at_zero(e, state.after.running())
        if self.settings.sequence:
            result = states["output"].after.running()
            e.copy(self.outputs, input=result, output=self.track_of(output).running())

    def end(
        self, e: Emitter, states: dict[str, State], output: View, kept: dict[str, State] | None = None
    ) -> None:
        """A stateful layer stores its `states`, or the finer ones that it has `kept`."""
        if not self.settings.sequence:
            e.copy(self.outputs, input=states["output"].after.at(-1), output=output)
        for part, state in (kept or states).items():
            if (stored := self._stored(e, part)) and not e.request.inspecting:
                e.copy(stored.channels, input=state.after.at(-1), output=stored)

    def begin_backward(self, e: Emitter, gradient: View) -> tuple[dict[str, View], View | None]:
        """The gradients that go from step to step, by part; and the running one of a sequence's outputs."""
        if not self.settings.sequence:
            e.add_gradient(self.ends["output"], gradient)
        carried = {part: self.new_track(e, "carry", 1, width).view for part, width in self.parts.items()}
        for part, view in carried.items():
            e.copy(view.channels, input=e.gradients.pop(self.ends[part], None), output=view)
        return carried, self.track_of(gradient).running(backward=True) if self.settings.sequence else None

    def pass_back(self, e: Emitter, gates: View, carried: dict[str, View]) -> None:
        """Gives the inputs their gradients, from those of all steps' gates and of the first state."""
        source = self.inputs[0]
        if source.needs_gradient:
            output, earlier = e.new_gradient(source), e.gradients.get(source)
            sink = Sink(output.as_row(), addend=earlier.as_row() if earlier else None)
            convolve(e, Source(gates), sink, e.parameter(self.layer, "weight_ih"), backward=True)
            e.gradients[source] = output
        for node, view in zip(self.inputs[1:], carried.values(), strict=False):
            if node.needs_gradient:
                e.copy(node.size, input=view, output=(share := e.new_gradient(node)))
                e.add_gradient(node, share)

    def _stored(self, e: Emitter, part: str) -> View | None:
        state = self.layer._state
        if state is None or e.training:
            return None
        table = View.per_sample(f"{self.name} state", (1, 1, state.width), owner=state)
        return table.shifted(0 if part == "output" else self.outputs, channels=self.parts[part])


class Final(Node):
    def __init__(self, layer: FinalState, source: Recurrent) -> None:
        super().__init__(layer, [source])
        self._source, self._part = source, layer._settings.part

    def forward(self, e: Emitter) -> Source:
        last = e.saved_by(self._source).states[self._part].after.at(-1)
        e.copy(self.size, input=last, output=(output := e.output_map(self)))
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        source = self._source
        e.add_gradient(source.ends[self._part], gradient)
        if source not in e.gradients:  # without one, its backward would not run
            e.gradients[source] = zeros = e.new_gradient(source)
            e.copy(source.size, output=zeros.flat())


@lowers(FinalState)
def _final_state(context: Context[FinalState]) -> Node:
    layer, source = context.layer, context.source
    assert isinstance(source, Recurrent)
    node = Final(layer, source)
    is_alike = (node.quantization, node.integers) == (source.quantization, source.integers)
    if is_alike or not (node.quantization and source.quantization):
        return node
    node.quantization, node.integers = source.quantization, source.integers  # a copy can't change integers
    return converted(layer, context.append(node), layer.quantization)
