"""Runs a plan on its device. It takes no locks: the network holds them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.arguments import Map
from timlpy._backends.gpu.devices import check_process
from timlpy._backends.gpu.driver import driver_of, explain, explained
from timlpy._backends.gpu.launches import Launch, Launcher
from timlpy._backends.gpu.lowering import with_views
from timlpy._backends.gpu.memory import Memory
from timlpy._backends.gpu.ops import LAUNCHES
from timlpy._backends.gpu.plan import DevicePlan
from timlpy._backends.gpu.staging import Staging
from timlpy._backends.protocol import Feed, Timing
from timlpy._compiler import Plan
from timlpy._compiler.search import poisons
from timlpy._ir import FLOAT16, Loop, Op, View
from timlpy._layers.weights import RecurrentState
from timlpy._runtime import Score
from timlpy.layers import Input

_KEPT_QUEUES = 16
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


class Transfer(NamedTuple):
    op: Op
    offset: int  # in the arena


class Bound(NamedTuple):
    """Launches with their arguments set, and for each the op that it belongs to and its flops."""

    launches: list[Launch]
    ops: list[tuple[Op, int]]


class Engine:
    def __init__(self, plan: DevicePlan) -> None:
        driver, source = driver_of(plan.device), plan.request.layers[0]
        assert isinstance(source, Input)
        self.plan, self._cl, self._context = plan, driver.cl, driver.context
        self._is_image, self._poison = len(source._raw_shape) == 3, poisons()
        with explained(plan.device, "allocating the network's memory"):
            self._memory = Memory(plan)
            self._queue = self._cl.CommandQueue(self._context)
            self._staging = Staging(self._queue, plan.pinned_bytes)
        self.allocated = self._memory.nbytes + self._staging.nbytes

        ops = [step for step in plan.layout.steps if isinstance(step, Op)]
        self._uploads, self._downloads = (
            [Transfer(op, self._offset(op.arguments["view"])) for op in ops if op.kind == kind]
            for kind in ("upload", "download")
        )
        self._loss = next((op for op in ops if op.kind == "loss"), None)
        self._bound: dict[tuple[object, ...], Bound] = {}
        self._weights, self._uploaded_version = source._lock, -1
        self._events: list[tuple[Op, int, Any]] | None = None

    def predict(
        self, inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[np.float32]], threads: int
    ) -> None:
        (x,) = inputs
        count = len(x)
        if len(outputs) == 1:
            gathered = outputs[0]
        else:
            gathered = np.empty((count, sum(output[0].size for output in outputs)), _FLOATS)
        try:
            self._prepare()
            for start in range(0, count, self.plan.samples):
                rows = slice(start, min(start + self.plan.samples, count))
                self._predict_part(self._staging.take(x[rows], threads), gathered[rows], rows)
        except self._cl.Error as error:
            raise explain(self.plan.device, "predicting", error) from None
        if len(outputs) > 1:
            ends = np.cumsum([output[0].size for output in outputs])
            for output, columns in zip(outputs, np.split(gathered, ends[:-1], axis=1), strict=True):
                output.reshape(columns.shape)[...] = columns

    def score(self, feed: Feed, *, top: int, threads: int) -> list[Score]:
        totals = np.zeros(2)
        (x,), (y,), (loss,) = feed.inputs, feed.targets, self.plan.request.losses
        are_labels = y.ndim == len(loss.output._shape)
        with explained(self.plan.device, "evaluating"):
            self._prepare()
            for start in range(0, feed.size, self.plan.samples):
                part = slice(start, min(start + self.plan.samples, feed.size))
                rows = part if feed.order is None else feed.order[part]
                targets = y[rows].transpose(0, 2, 3, 1) if y.ndim == 4 else y[rows]
                totals += self._score_part(self._staging.take(x[rows], threads), targets, are_labels, top)
        return [Score(*map(float, totals))]

    def beside(self, plan: Plan) -> Engine:
        assert isinstance(plan, DevicePlan)
        return Engine(plan)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """Times the calls made inside, by the device's clock. Transfers count with their layers."""
        timings: list[Timing] = []
        usual, profiling = self._queue, self._cl.command_queue_properties.PROFILING_ENABLE
        self._queue, self._events = self._cl.CommandQueue(self._context, properties=profiling), []
        try:
            yield timings
            for op, flops, event in self._events:
                seconds = 1e-9 * (event.profile.end - event.profile.start)
                timings.append(Timing(op.layer, op.phase, op.kind, seconds, flops))
        finally:
            self._queue.finish()
            self._queue, self._events = usual, None

    def _prepare(self) -> None:
        check_process()
        if self._uploaded_version != self._weights.version:
            self._memory.upload_weights(self._queue)
            launcher = self._launcher(1)
            for op in self.plan.folds:
                self._enqueue(self._bind(launcher, op))
            self._uploaded_version = self._weights.version

    def _predict_part(self, x: NDArray[Any], outputs: NDArray[np.float32], rows: slice) -> None:
        def on_host(transfer: Transfer, otherwise: NDArray[Any]) -> NDArray[Any]:
            state = transfer.op.arguments["host"]
            if not isinstance(state, RecurrentState):
                return otherwise
            width = transfer.op.arguments["view"].buffer.nbytes
            return state.block.array[rows.start * width : rows.stop * width]

        pending = self._start(x, [on_host(transfer, x) for transfer in self._uploads], scoring=False)
        for transfer in self._downloads:
            self._download(transfer, on_host(transfer, outputs))
        del pending  # dropping an upload's event waits for it, so it is kept until now

    def _score_part(
        self, x: NDArray[Any], targets: NDArray[Any], are_labels: bool, top: int
    ) -> NDArray[np.float64]:
        """Stateful layers start from zeros, and keep their state."""
        assert self._loss is not None
        loss, given = self._loss, self._loss.arguments
        arrays = [
            x if op.arguments["host"] == "samples" else np.zeros((len(x), op.arguments["view"].size), _FLOATS)
            for op, _ in self._uploads
        ]
        pending = self._start(x, arrays, scoring=True)
        targets = np.ascontiguousarray(targets, np.int32 if are_labels else _FLOATS)
        pending.append(self._upload(Transfer(loss, self._offset(given["targets"])), targets))
        top = min(top, given["input"].channels)
        self._enqueue(self._bind(self._launcher(len(x)), loss, are_labels=are_labels, top=top))
        scores = np.empty((len(x) * given["input"].cols, 2), _FLOATS)
        self._download(Transfer(loss, self._offset(given["scores"])), scores)
        with np.errstate(invalid="ignore"):
            return scores.sum(axis=0, dtype=np.float64)  # type: ignore[no-any-return]

    def _start(self, x: NDArray[Any], arrays: list[NDArray[Any]], *, scoring: bool) -> list[Any]:
        """Queues the uploads and the launches, and returns the uploads' events."""
        key = len(x), x.dtype == _BYTES, scoring
        bound = self._bound.get(key)
        if bound is None:
            if len(self._bound) >= _KEPT_QUEUES:
                del self._bound[next(iter(self._bound))]
            bound = self._bound[key] = self._bind_all(*key)
        if self._poison:
            self._cl.enqueue_fill_buffer(
                self._queue, self._memory.arena, np.uint8(255), 0, self.plan.layout.size
            )
        pending = [self._upload(*pair) for pair in zip(self._uploads, arrays, strict=True)]
        self._enqueue(bound)
        return pending

    def _enqueue(self, bound: Bound) -> None:
        enqueue, queue = self._cl.enqueue_nd_range_kernel, self._queue
        if self._events is None:
            for kernel, global_size, local_size in bound.launches:
                enqueue(queue, kernel, global_size, local_size)
        else:
            for launch, (op, flops) in zip(*bound, strict=True):
                self._events.append((op, flops, enqueue(queue, *launch)))

    def _upload(self, transfer: Transfer, array: NDArray[Any]) -> Any:
        arena = self._memory.arena
        event = self._cl.enqueue_copy(
            self._queue, arena, array, dst_offset=transfer.offset, is_blocking=False
        )
        if self._events is not None:
            self._events.append((transfer.op, 0, event))
        return event

    def _download(self, transfer: Transfer, array: NDArray[Any]) -> None:
        event = self._cl.enqueue_copy(self._queue, array, self._memory.arena, src_offset=transfer.offset)
        if self._events is not None:
            self._events.append((transfer.op, 0, event))

    def _bind_all(self, samples: int, is_bytes: bool, scoring: bool) -> Bound:
        """To score, the launches stop short of the loss, which waits for its targets."""
        launcher, parts = self._launcher(samples), []
        for step in self.plan.layout.steps:
            if isinstance(step, Loop):
                body = [op for op in step.body if isinstance(op, Op)]
                parts += [self._bind(launcher, op, time) for time in range(step.count) for op in body]
            elif step.kind == "loss" and scoring:
                break
            elif step.kind not in ("upload", "download", "loss"):
                parts.append(self._bind(launcher, step, is_bytes=is_bytes, is_image=self._is_image))
        return Bound(
            [each for part in parts for each in part.launches], [each for part in parts for each in part.ops]
        )

    def _bind(self, launcher: Launcher, op: Op, time: int = 0, **settings: Any) -> Bound:
        given = with_views(op, lambda view: Map.of(view, *self._memory.locate(view), time))
        launches = LAUNCHES[op.kind](launcher, given | settings)
        return Bound(
            launches, [(op, 0 if index else op.flops * launcher.samples) for index in range(len(launches))]
        )

    def _launcher(self, samples: int) -> Launcher:
        return Launcher(self.plan.device, samples, halves=self.plan.request.element == FLOAT16)

    def _offset(self, view: View) -> int:
        return self._memory.locate(view)[1] + view.offset
