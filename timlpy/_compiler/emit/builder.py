"""Collects the ops and loops of one program, and shares each op out among the threads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar, cast

from timlpy._compiler.emit.zones import gather_scratch, spaced
from timlpy._compiler.request import Probe, Request
from timlpy._ir import Buffer, Loop, Op, Outside, Program, Rows, View
from timlpy._numbers.formats import stored_value
from timlpy._numbers.simulation import Steps
from timlpy._numbers.tables import Table
from timlpy._runtime import SANITIZED
from timlpy._support.sizes import round_up
from timlpy.layers import Layer

VALUES_FOR_A_SHARD = 8192  # fewer take less time than handing them to another thread
_VALUES_FOR_A_SHARD_IN_TIME = 65536  # in a time loop, every op waits for all that the last one wrote

_T = TypeVar("_T")


class Builder:
    """`samples`, `threads` and `strands` describe the loop that is open. `lean` asks for small scratch."""

    def __init__(self, request: Request, samples: int, threads: int, *, lean: bool = False) -> None:
        self.request, self.lean = request, lean
        self.samples, self.threads, self.strands = samples, threads, 1
        self.layer_name, self.phase = "", "forward"
        self.fuses = False  # whether ops may take over their neighbours' passes
        self.freed = 0  # the values of a sample that backward has let go, which a fused op may hold instead
        self.rows: Rows | None = None  # in a band, those that the next ops make
        self.spare: Mapping[str, int] = {}  # the bytes that each layer's ops may take beyond their least
        self._all_threads = threads
        self._observed = {key: index for index, key in enumerate(request.observed)}
        self._program: Program = []
        self._steps = self._program
        self._shard_work = VALUES_FOR_A_SHARD
        self._made: dict[Hashable, Any] = {}

    @property
    def program(self) -> Program:
        return self._program

    @property
    def steps(self) -> Program:
        """Those of the loop that is open."""
        return self._steps

    def finished(self) -> Program:
        """A sanitized build keeps every buffer apart, so as to guard each."""
        return self._program if self.lean or SANITIZED else gather_scratch(self._program)

    # Ops

    def emit(self, kind: str, shards: int = 1, in_place: tuple[View, ...] = (), /, **arguments: Any) -> Op:
        """`in_place` is the output, and then the maps that it may overwrite if they are whole buffers."""
        reusable = (
            [view.buffer for view in in_place if view.is_whole] if in_place and in_place[0].is_whole else []
        )
        if len(self.request.inputs) > 1:  # a band might grow one input's bytes into the next one's
            reusable = [buffer for buffer in reusable if buffer.pinned is None]
        op = Op(kind, self.layer_name, arguments, shards, tuple(reusable), self.phase, rows=self.rows)
        self._steps.append(op)
        return op

    def emit_shared(self, kind: str, work: int, in_place: tuple[View, ...] = (), /, **arguments: Any) -> None:
        """Emits an op that takes about as long as moving `work` values for each sample."""
        self.emit(kind, self.shards_for(work), in_place, **arguments)

    def shards_for(self, work: int, samples: int | None = None) -> int:
        if self.rows:
            work = work * self.rows.count // self.rows.total
        return max(1, min(self.threads, work * (samples or self.samples) // self._shard_work))

    def copy(self, work: int, *, output: View, input: View | None = None, value: float = 0) -> None:
        """Copies a map, or else `value`, and converts it to the output's type."""
        if quantization := output.buffer.quantization or (input and input.buffer.quantization):
            if input is None:
                stored = stored_value(value, quantization, output.element)
                quantization = quantization._replace(zero_point=stored)
            self.emit_shared("convert", work, input=input, output=output, quantization=quantization)
        else:
            self.emit_shared("copy", work, input=input, output=output, value=value)

    def observe(self, layer: Layer, part: str, view: View) -> None:
        """Records the extremes of a float map, if the request asks for them."""
        if (index := self._observed.get((layer.name, part))) is not None:
            self._gather("extremes", view, 2 * index)

    def probe(self, probe: Probe, view: View) -> None:
        if probe.window is None:
            self._gather("channel_extremes", view, probe.start)
            return
        rows, cols = probe.places
        places = {"window": probe.window, "rows": rows, "cols": cols, "count": probe.patches}
        self._gather("patches", view, probe.start, seed=self._statistics(), **places)

    def _gather(self, kind: str, view: View, start: int, **arguments: Any) -> None:
        shards = min(self.shards_for(view.size), self.samples)
        self.emit(kind, shards, input=view, output=self._statistics().shifted(start), **arguments)

    def _statistics(self) -> View:
        return View.per_sample("statistics", (1, 1, self.request.statistics), owner=Outside("statistics"))

    def zeroed(self, view: View) -> View:
        nbytes = view.buffer.nbytes
        self.emit("fill", self.shards_for(nbytes // 8, 1), output=view._replace(strand_step=0), bytes=nbytes)
        return view

    def once(self, key: Hashable, make: Callable[[], _T], *, hoists: bool = True) -> _T:
        """Runs `make` the first time only, and if it `hoists`, outside any loop."""
        if key not in self._made:
            with self.hoisted() if hoists else nullcontext():
                self._made[key] = make()
        return cast(_T, self._made[key])

    # Buffers

    def spare_bytes(self) -> int:
        return self.spare.get(self.layer_name, 0)

    def new_vector(self, layer: Layer, name: str, copies: int = 1) -> View:
        return self.scratch(name, layer.channel, copies, private=False)

    def scratch(self, name: str, floats: int, copies: int, private: bool = True) -> View:
        stride = spaced(round_up(4 * floats, self.request.target.alignment), copies) // 4
        buffer = Buffer(f"{self.layer_name} {name}", 4 * stride * copies, "scratch", private=private)
        return View(buffer, 1, 1, floats, stride, 0, 0)

    def parameter(self, layer: Layer, key: str) -> View:
        """As kernels read it. Outside a loop it is rounded anew for each reader, so that no copy is held."""
        stored, simulation = self.stored_parameter(layer, key), self.request.simulation
        if not simulation or not (steps := simulation.weights.get(stored.buffer.name)):
            return stored
        if self.in_a_loop:
            return self.once((stored.buffer.name, "rounded"), lambda: self._rounded(stored, steps))
        return self._rounded(stored, steps)

    def _rounded(self, stored: View, steps: Steps) -> View:
        own = stored.buffer
        output = stored._replace(
            buffer=Buffer(f"{own.name} rounded", own.nbytes, "scratch", stands_for=own.owner)
        )
        views = {"steps": View.dense(own, steps.shape), "scales": self.table(steps.scales, "scales")}
        low, high = steps.limits
        self.emit(
            "round_weights", self.shards_for(stored.size, 1), output=output, low=low, high=high, **views
        )
        return output

    def stored_parameter(self, layer: Layer, key: str) -> View:
        owner = layer._parameters[key]
        stored = self.request.stored(owner)
        buffer = Buffer(f"{layer.name}.{key}", stored.nbytes, owner=owner, element=stored.element)
        return View.dense(buffer, (1, 1, stored.packing.size))

    def table(self, table: Table, name: str = "table") -> View:
        buffer = Buffer(f"{self.layer_name} {name}", table.nbytes, owner=table, element=table.element)
        return View.dense(buffer, (1, 1, table.element.count_in(table.nbytes)))

    def optional_parameter(self, layer: Layer, key: str) -> View | None:
        return self.parameter(layer, key) if key in layer._parameters else None

    # Loops

    @property
    def in_a_loop(self) -> bool:
        return self._steps is not self._program

    @contextmanager
    def slices(self, count: int, strands: int, in_parts: bool = False) -> Iterator[None]:
        loop = Loop(count, sliced=True, strands=strands, team=self.threads // strands, in_parts=in_parts)
        whole = self.samples, self.threads, self.strands, self._steps
        self.samples, self.threads, self.strands, self._steps = count, loop.team, strands, loop.body
        yield
        self.samples, self.threads, self.strands, self._steps = whole
        if loop.body:
            self._steps.append(loop)

    @contextmanager
    def time_loop(self, count: int) -> Iterator[None]:
        around, loop = self._steps, Loop(count)
        self._steps, self._shard_work = loop.body, _VALUES_FOR_A_SHARD_IN_TIME
        yield
        self._steps, self._shard_work = around, VALUES_FOR_A_SHARD
        around.append(loop)

    @contextmanager
    def turns(self, count: int) -> Iterator[None]:
        """A band's loop. All that it touches lives throughout, so its ops take turns with one scratch."""
        with self.time_loop(count):
            yield
            if not SANITIZED:
                gather_scratch(self._steps, 1, self.request.alignment)

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        threads, self.threads = self.threads, 1
        yield
        self.threads = threads

    @contextmanager
    def before(self, op: Op) -> Iterator[None]:
        """What is emitted inside runs just before one of the open loop's last ops."""
        later = [self._steps.pop()]
        while later[-1] is not op:
            later.append(self._steps.pop())
        yield
        self._steps += reversed(later)

    @contextmanager
    def hoisted(self) -> Iterator[None]:
        """What is emitted inside runs once, before the open loops."""
        inside = self._steps, self.threads, self.rows
        self._steps, self.threads, self.rows = self._program, self._all_threads, None
        yield
        self._steps, self.threads, self.rows = inside
