"""The node of a MicroFrontend, which computes in integers also in a float network."""

from __future__ import annotations

from timlpy._compiler.lower.node import POINTWISE, Emitter, Node, Reach
from timlpy._compiler.lower.nodes.integer_functions import converted
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Outside, Source, View
from timlpy._numbers.formats import INT16
from timlpy._numbers.micro_frontend import BANDS, COUNTS, FEATURES, FRAME, POINTS, STATE, tables
from timlpy.layers import MicroFrontend

_HOP_OF_MICRO_SPEECH = 320
_FLOPS_A_FRAME = 20_000


class Features(Node):
    layer: MicroFrontend

    def __init__(self, layer: MicroFrontend, source: Node) -> None:
        super().__init__(layer, [source])
        self.quantization, self.integers = FEATURES, INT16
        self._channels = layer.channel // BANDS
        self._is_vector = source.shape[0] == 1
        self._as_micro_speech = layer._settings.hop == _HOP_OF_MICRO_SPEECH
        self.tables = tables(self._as_micro_speech)
        self.flops = _FLOPS_A_FRAME * layer.row * self._channels
        if not layer._fields["stateful"]:  # a band reads a vector whole
            self.reach = POINTWISE if self._is_vector else Reach(layer._settings.hop, 0, FRAME)

    def forward(self, e: Emitter) -> Source:
        counts, output, fields = e.dense(self.inputs[0]), e.new_map(self), self.layer._fields
        if self._is_vector:
            counts = counts._replace(rows=counts.channels, row_stride=1, channels=1)
        carries = fields["stateful"] and not e.training
        stored = self._stored(e) if carries else None
        state = stored if stored and stored.element == INT16 else self._halves()
        if stored and stored is not state:
            e.copy(state.size, input=stored, output=state)
        shards = min(e.shards_for(self.flops), e.samples * self._channels)
        e.emit(
            "micro_frontend",
            shards,
            input=counts,
            output=output,
            state=state,
            points=e.scratch("spectrum", POINTS, shards),
            words=e.table(self.tables[0], "twiddles"),
            halves=e.table(self.tables[1]),
            hop=fields["hop"],
            warm_up=fields["warm_up"],
            restarts=not carries,
            peak_wraps=self._as_micro_speech,
        )
        if stored and stored is not state and not e.request.inspecting:
            e.copy(state.size, input=state, output=stored)
        return Source(output)

    def _halves(self, owner: Outside | None = None) -> View:
        shape = 1, 1, STATE * self._channels
        return View.per_sample(f"{self.name} noise", shape, INT16, owner=owner, quantization=COUNTS)

    def _stored(self, e: Emitter) -> View:
        if e.request.target.keeps_integer_state:
            return self._halves(Outside("state", f"{self.name} noise"))
        return View.per_sample(f"{self.name} state", (1, 1, STATE * self._channels), owner=self.layer._state)


@lowers(MicroFrontend)
def _micro_frontend(context: Context[MicroFrontend]) -> Node:
    layer, source = context.layer, context.source
    if source.needs_gradient:
        raise ValueError(
            f"{layer.name}: no gradient passes a MicroFrontend; freeze {source.name} and the layers before it"
        )
    if layer._quantized:
        return Features(layer, source)
    counts = converted(layer, source, COUNTS)
    counts.integers = INT16
    return converted(layer, context.append(counts, Features(layer, counts)), None)
