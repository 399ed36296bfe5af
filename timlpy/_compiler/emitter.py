"""Collects the ops of one program, and knows which maps and gradients are at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from timlpy._compiler import algorithms
from timlpy._compiler.blocking import round_up
from timlpy._compiler.learning import Learning
from timlpy._compiler.nodes.base import Node
from timlpy._compiler.nodes.pointwise import combine
from timlpy._compiler.request import Request
from timlpy._compiler.zones import gather_scratch, spaced
from timlpy._ir import Buffer, Loop, Op, Program, Sink, Source, View, Window
from timlpy._layers.weights import PANEL
from timlpy._runtime import ISAS, SANITIZED
from timlpy._support.blocks import aligned
from timlpy.layers import Layer

_T = TypeVar("_T")
_POINT = Window()
_VALUES_FOR_A_SHARD = 8192  # fewer take less time than handing them to another thread
_VALUES_FOR_A_SHARD_IN_TIME = 65536  # in a time loop, every op waits for all that the last one wrote
_LARGE_LINEAR_BYTES = 64 << 10


class Emitter:
    """With `tuned` off, convolutions get no algorithm, blocking or scratch: another executor picks those."""

    def __init__(
        self, request: Request, samples: int, threads: int, training: bool, lean: bool, tuned: bool = True
    ):
        self.request, self.training, self.lean, self.tuned = request, training, lean, tuned
        self.isa = ISAS[request.isa]
        self.samples, self.threads, self.strands = samples, threads, 1
        self._all_threads = threads
        self.program: Program = []
        self.learning = Learning(request)
        self.layer_name, self.phase = "", "forward"
        self.gradients: dict[Node, View] = {}
        self.notes: dict[Node, Any] = {}
        self._sources: dict[Node, Source] = {}
        self._positions: dict[Node, int] = {}
        self._constants: dict[Node, Any] = {}
        self._steps = self.program
        self._shard_work = _VALUES_FOR_A_SHARD

    def forward(self, node: Node) -> None:
        self._positions.setdefault(node, len(self._positions))
        self.layer_name = node.name
        self._sources[node] = node.forward(self)

    def backward(self, node: Node) -> None:
        if node in self.gradients:
            self.layer_name, self.phase = node.name, "backward"
            node.backward(self, self.gradients.pop(node))

    def forget(self, nodes: Iterable[Node]) -> None:
        """Whoever next needs one of these maps computes it again."""
        for node in nodes:
            self._sources.pop(node, None)

    def source(self, node: Node) -> Source:
        if node not in self._sources:
            missing, waiting = {node}, [node]
            while waiting:
                fresh = {each for each in waiting.pop().inputs if each not in self._sources} - missing
                missing |= fresh
                waiting += fresh
            reader = self.layer_name
            for each in sorted(missing, key=self._positions.__getitem__):
                self.forward(each)
            self.layer_name = reader
        return self._sources[node]

    def notes_of(self, node: Node) -> Any:
        self.source(node)
        return self.notes[node]

    def dense(self, node: Node) -> View:
        """A node's values, for a kernel that can apply nothing as it reads."""
        source = self.source(node)
        return source.map if source.plain else self.materialise(node, source)

    def materialise(self, node: Node, source: Source) -> View:
        return combine(self, source, None, self.new_map(node))

    def add_gradient(self, node: Node, share: View) -> None:
        if node in self.gradients:
            share = combine(self, Source(self.gradients[node]), Source(share), self.new_gradient(node))
        if node.needs_gradient:
            self.gradients[node] = share

    def once(self, node: Node, make: Callable[[], _T]) -> _T:
        """Runs `make` the first time only, and outside any slice loop."""
        if node not in self._constants:
            with self._hoisted():
                self._constants[node] = make()
        return cast(_T, self._constants[node])

    # Ops

    def emit(self, kind: str, shards: int = 1, in_place: tuple[View, ...] = (), /, **arguments: Any) -> Op:
        op = Op(kind, self.layer_name, arguments, shards, tuple(view.buffer for view in in_place), self.phase)
        self._steps.append(op)
        return op

    def emit_shared(self, kind: str, work: int, in_place: tuple[View, ...] = (), /, **arguments: Any) -> None:
        """Emits an op that takes about as long as moving `work` values for each sample."""
        self.emit(kind, self.shards_for(work), in_place, **arguments)

    def shards_for(self, work: int, samples: int | None = None) -> int:
        return max(1, min(self.threads, work * (samples or self.samples) // self._shard_work))

    def convolve(
        self,
        source: Source,
        sink: Sink,
        weights: View,
        window: Window = _POINT,
        groups: int = 1,
        backward: bool = False,
        sparse: bool = False,
    ) -> None:
        job = algorithms.Convolution(source, sink, window, groups, backward)
        if self.tuned:
            kind, shards, arguments = algorithms.for_convolution(self, job, weights.half, sparse)
        else:
            kind, shards, arguments = ("depthwise" if job.depthwise else "conv"), 1, job.arguments()
        reusable = sink.addend is not None and sink.addend.buffer is not source.map.buffer
        in_place = (sink.map, sink.addend) if reusable and sink.addend else ()
        self.emit(kind, shards, in_place, weights=weights, **arguments).flops = job.flops

    def learn_weights(
        self, layer: Layer, key: str, source: Source, gradient: View, window: Window = _POINT, groups: int = 1
    ) -> None:
        job = algorithms.Convolution(source, Sink(gradient), window, groups)
        kind, shards, arguments = algorithms.for_gradient(self, job, layer._parameters[key].nbytes)
        sums = self.weight_gradient(layer, key, arguments["blocking"].copies)
        self.emit(kind, shards, sums=sums, **arguments).flops = job.flops

    def can_update_at_once(self, layer: Layer, gradient: View, window: Window, groups: int) -> bool:
        """Whether a layer's gradient is better used up block by block than held."""
        whole_batch = self._steps is self.program and not self.request.exchange
        is_linear = window == _POINT and groups == 1 and gradient.rows * gradient.cols == 1
        return whole_batch and is_linear and layer._parameters["weight"].nbytes >= _LARGE_LINEAR_BYTES

    def pass_back_by_owners(self, node: Node, gradient: View, weights: View) -> bool:
        """Gives `node` its gradient through a Linear layer, if that layer's weights are best kept apart."""
        output = self.new_gradient(node)
        owners = algorithms.owners_of(self, algorithms.Convolution(Source(output), Sink(gradient), _POINT, 1))
        if owners == 1:
            return False
        buffer = Buffer(f"{node.name} partial gradients", 4 * owners * node.size, per_sample=True)
        partial = View.dense(buffer, (1, owners, node.size))
        job = algorithms.Convolution(Source(gradient), Sink(output), _POINT, 1, backward=True)
        kind, shards, arguments = algorithms.for_partial_gradients(self, job, partial)
        self.emit(kind, shards, weights=weights, **arguments).flops = job.flops
        self.emit_shared("pixel_sums", partial.size, gradient=partial, output=output)
        self.add_gradient(node, output)
        return True

    def update_at_once(self, layer: Layer, source: Source, gradient: View) -> None:
        job = algorithms.Convolution(source, Sink(gradient), _POINT, 1)
        kind, shards, arguments = algorithms.for_update(self, job)
        self.emit(kind, shards, learner=self.learning.learner(layer, "weight"), **arguments).flops = job.flops

    def sum_into(
        self,
        layer: Layer,
        gradient: View,
        sums: str | None = None,
        products: str | None = None,
        source: Source | None = None,
        gated: bool = False,
    ) -> None:
        """Sums a gradient, and its product with `source`, over all pixels, for the parameters named."""
        copies = self.shards_for(gradient.size)
        keys = {"sums": sums, "products": products}
        totals = {field: self.weight_gradient(layer, key, copies) for field, key in keys.items() if key}
        row = source._replace(map=source.map.as_row()) if source else None
        self.emit(
            "channel_sums",
            copies,
            gradient=gradient.as_row(),
            input=row,
            gated=gated,
            copies=copies,
            **totals,
        )

    def transposed(self, layer: Layer, key: str) -> View:
        outputs, inputs = layer._parameters[key].shape
        floats = round_up(inputs, PANEL) * outputs
        output = View.dense(Buffer(f"{layer.name}.{key} transposed", 4 * floats, "scratch"), (1, 1, floats))
        with self._hoisted():
            arguments = {"weights": self.parameter(layer, key), "output": output}
            self.emit(
                "transpose_weights", self.shards_for(floats, 1), outputs=outputs, inputs=inputs, **arguments
            )
        return output

    def zeroed(self, view: View) -> View:
        nbytes = view.buffer.nbytes
        self.emit("fill", self.shards_for(nbytes // 8, 1), output=view._replace(strand_step=0), bytes=nbytes)
        return view

    # Buffers

    def new_map(self, node: Node) -> View:
        half = self.request.half
        return View.dense(
            Buffer(node.name, node.size * (2 if half else 4), per_sample=True), node.shape, half
        )

    def new_gradient(self, node: Node) -> View:
        return View.dense(Buffer(f"{node.name} gradient", 4 * node.size, per_sample=True), node.shape)

    def new_vector(self, layer: Layer, name: str, copies: int = 1) -> View:
        return self.scratch(name, layer.channel, copies, private=False)

    def new_statistic(self, layer: Layer, key: str) -> View:
        """Where a batch's statistic goes, to be blended into the running one once the loss is known."""
        return self.learning.statistic(layer, key, self.new_vector(layer, key))

    def scratch(self, name: str, floats: int, copies: int, private: bool = True) -> View:
        stride = spaced(aligned(4 * floats), copies) // 4
        buffer = Buffer(f"{self.layer_name} {name}", 4 * stride * copies, "scratch", private=private)
        return View(buffer, 1, 1, floats, stride, 0, 0)

    def finished(self) -> Program:
        """A sanitized build keeps every buffer apart, so as to guard each."""
        return self.program if self.lean or SANITIZED else gather_scratch(self.program)

    def weight_gradient(self, layer: Layer, key: str, copies: int) -> View:
        """Zeroed sums for a parameter, `copies` for each strand."""
        view = self.learning.gradient(layer, key, copies, self.strands)
        with self._hoisted():
            return self.zeroed(view)

    def parameter(self, layer: Layer, key: str) -> View:
        return self.learning.parameter(layer, key)

    def optional_parameter(self, layer: Layer, key: str) -> View | None:
        return self.parameter(layer, key) if key in layer._parameters else None

    # Loops

    @contextmanager
    def slices(self, count: int, strands: int) -> Iterator[None]:
        loop = Loop(count, sliced=True, strands=strands, team=self.threads // strands)
        whole = self.samples, self.threads, self.strands, self._steps
        self.samples, self.threads, self.strands, self._steps = count, loop.team, strands, loop.body
        yield
        self.samples, self.threads, self.strands, self._steps = whole
        self._steps += [loop] * bool(loop.body)

    @contextmanager
    def time_loop(self, count: int) -> Iterator[None]:
        around, loop = self._steps, Loop(count)
        self._steps, self._shard_work = loop.body, _VALUES_FOR_A_SHARD_IN_TIME
        yield
        self._steps, self._shard_work = around, _VALUES_FOR_A_SHARD
        around.append(loop)

    @contextmanager
    def _hoisted(self) -> Iterator[None]:
        inside = self._steps, self.threads
        self._steps, self.threads = self.program, self._all_threads
        yield
        self._steps, self.threads = inside
