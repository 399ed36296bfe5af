"""The past of a stream."""

from __future__ import annotations

import math
from collections.abc import Sequence

from timlpy._compiler.emit.routes import copy
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Outside, Source, View
from timlpy._numbers.formats import FLOAT32, INT32, stored_value
from timlpy.layers import Layer, _Past


class Past(Node):
    """The rows that a stream kept from earlier calls, and then the new ones. It never trains.

    If it `is_state`, its whole map lasts from call to call, and the kept rows slide to the start of that.
    """

    def __init__(self, layer: _Past, source: Node, *, is_state: bool) -> None:
        super().__init__(layer, [source])
        settings = layer._settings
        self.is_state = is_state
        self._kept, self._new_rows = (settings.steps, *self.shape[1:]), source.shape[0]
        self._until = settings.steps + settings.warm_up
        self._mode = settings.mode
        self._value = -math.inf if settings.value is None else settings.value
        # A state starts as zeros, which is all that a convolution's padding asks for.
        self._warms_up = settings.warm_up > 0 or (self._mode, self._value) != ("constant", 0)

    def forward(self, e: Emitter) -> Source:
        new = e.values(self.inputs[0])
        rows, clock = self._stored(e)
        output = rows if self.is_state else e.new_map(self)
        first, last = (output.part((start, 0, 0), self._kept) for start in (0, new.rows))
        if self.is_state:
            e.emit("slide", input=last, output=first, bytes=output.element.nbytes(last.size))
        elif rows.size:
            copy(e, rows, first)
        copy(e, new, output.part((first.rows, 0, 0), new.shape))
        if self._warms_up:
            self._warm_up(e, output, clock)
        if rows.size and not self.is_state and not e.request.inspecting:
            copy(e, last, rows)
        return Source(output)

    def hold_at_zero(self, e: Emitter, vector: View) -> None:
        """Within a time loop over this node's rows, clears a recurrent layer's state during the warm-up."""
        if self._warms_up:
            self._replace_early_rows(e, vector, e.saved_for_backward[self], "constant", 0)

    def _stored(self, e: Emitter) -> tuple[View, View]:
        """The rows and the clock that last from call to call."""
        if not e.request.target.keeps_integer_state:
            assert self.layer._state is not None
            state = View.per_sample(
                f"{self.name} state", (1, 1, self.layer._state.width), owner=self.layer._state
            )
            rows = View.dense(state.buffer, self._kept)._replace(sample_stride=state.size)
            return rows, state.shifted(state.size - 1, channels=1)
        rows = View.per_sample(
            f"{self.name} state",
            self.shape if self.is_state else self._kept,
            self.element or FLOAT32,
            owner=Outside("state", f"{self.name} rows"),
            quantization=self.quantization,
        )
        counter, owner = INT32 if self.quantization else FLOAT32, Outside("state", f"{self.name} clock")
        return rows, View.per_sample(f"{self.name} clock", (1, 1, 1), counter, owner=owner)

    def _warm_up(self, e: Emitter, output: View, clock: View) -> None:
        if clock.element == INT32:
            e.saved_for_backward[self] = clock
            self._replace_early_rows(e, output, clock, self._mode, self._value, self._new_rows)
            return
        e.saved_for_backward[self] = start = View.per_sample(f"{self.name} clock", (1, 1, 1))
        e.emit("copy", input=clock, output=start)
        self._replace_early_rows(e, output, start, self._mode, self._value)
        if not e.request.inspecting:
            e.emit("tick", clock=start, output=clock, rows=self._new_rows, until=self._until)

    def _replace_early_rows(
        self, e: Emitter, output: View, clock: View, mode: str, value: float, new_rows: int = 0
    ) -> None:
        if quantization := output.buffer.quantization:
            value = stored_value(value, quantization, output.element)
        if clock.element == INT32:  # which counts this call's rows too
            until = self._until + self._new_rows
            e.emit(
                "integer_warm_up",
                output=output,
                clock=clock,
                rows=new_rows,
                until=until,
                mode=mode,
                value=value,
            )
        else:
            e.emit("warm_up", output=output, clock=clock, until=self._until, mode=mode, value=value)


def _kept_whole(layers: Sequence[Layer]) -> list[Layer]:
    """The pasts whose whole map is best kept: each then holds its new rows for good, but needs no copy.

    They are the largest ones, for as long as their new rows take less than the largest copy shrinks by.
    """
    pasts = sorted(
        (each for each in layers if isinstance(each, _Past)), key=lambda past: -_bytes(past, past.row)
    )
    copies = [*(_bytes(past, past.row) for past in pasts), 0]
    held = [0]
    for past in pasts:
        held.append(held[-1] + _bytes(past, past.row - past._settings.steps))
    count = min(range(len(held)), key=lambda count: held[count] + copies[count])
    return [past for past in pasts[:count] if past._settings.steps > past.row // 2]


def _bytes(layer: Layer, rows: int) -> int:
    element = layer._quantized.element if layer._quantized else FLOAT32
    return element.nbytes(rows * layer.col * layer.channel)


@lowers(_Past)
def _past(context: Context[_Past]) -> Node:
    request = context.request
    is_state = request.target.keeps_integer_state and context.layer in _kept_whole(request.layers)
    return Past(context.layer, context.source, is_state=is_state)
