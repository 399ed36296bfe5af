"""Runs a plan on its device, a part of the batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.driver import Device, Driver
from timlpy._backends.gpu.lowering import OUTPUTS
from timlpy._backends.gpu.memory import Memory
from timlpy._backends.gpu.plan import DevicePlan
from timlpy._backends.gpu.script import Script
from timlpy._backends.gpu.staging import ELEMENT_OF, Staging, staged_targets
from timlpy._backends.protocol import Feed, Tensors, Timing
from timlpy._compiler import Plan
from timlpy._compiler.plan.search import poisons
from timlpy._ir import Op, Outside
from timlpy._layers.weights import RecurrentState
from timlpy._model.losses import Loss
from timlpy._model.tally import Tally
from timlpy._runtime import Score

_KEPT_SCRIPTS = 16

Arrays = dict[object, NDArray[Any]]  # the host's side of a script's transfers


class GpuEngine:
    """Meets `protocol.Engine`. A script is made when a call of its kind first comes."""

    def __init__(self, plan: DevicePlan, start_driver: Callable[[Device], Driver]) -> None:
        driver, self._start_driver = start_driver(plan.device), start_driver
        self._plan, self._driver, self._poison = plan, driver, poisons()
        with driver.calling("allocating the network's memory"):
            self._memory = Memory(plan, driver)
            self._inputs = [
                (Outside("input", index), Staging(driver, nbytes))
                for index, nbytes in enumerate(plan.pinned_bytes)
            ]
        self.allocated = self._memory.nbytes + sum(plan.pinned_bytes) + plan.device._window_bytes

        ops = [step for step in plan.layout.steps if isinstance(step, Op)]
        self._state_bytes = {
            state: op.arguments["view"].buffer.nbytes
            for op in ops
            if isinstance(state := op.arguments.get("host"), RecurrentState)
        }
        self._losses = {op.arguments["index"]: op for op in ops if op.kind == "loss"}
        self._scripts: dict[tuple[object, ...], Script] = {}
        self._weights, self._uploaded_version = plan.request.inputs[0]._lock, -1
        self._timed_work: list[tuple[Op, int] | None] | None = None

    def predict(self, inputs: Tensors, outputs: Tensors, threads: int, *, quantized: bool = False) -> None:
        count, most = len(inputs[0]), self._plan.samples
        with self._driver.calling("predicting"):
            self._refresh_weights()
            for start in range(0, count, most):
                self._predict_part(inputs, outputs, slice(start, min(start + most, count)), threads)

    def shortcut(self, inputs: Tensors, names: tuple[str, ...], outputs: Tensors, *, quantized: bool) -> None:
        return None

    def score(
        self, feed: Feed, *, top: int, threads: int, tallies: Sequence[Tally | None] = ()
    ) -> list[Score]:
        totals, most = np.zeros((len(feed.targets), 2)), self._plan.samples
        with self._driver.calling("evaluating"), np.errstate(invalid="ignore"):
            self._refresh_weights()
            for start in range(0, feed.size, most):
                totals += self._score_part(
                    feed, slice(start, min(start + most, feed.size)), top, threads, tallies
                )
        return [Score(float(loss), float(hits)) for loss, hits in totals]

    def beside(self, plan: Plan) -> GpuEngine:
        assert isinstance(plan, DevicePlan)
        return GpuEngine(plan, self._start_driver)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """By the device's clock. Transfers count with their layers."""
        timings: list[Timing] = []
        self._timed_work = []
        try:
            with self._driver.clock() as times:
                yield timings
            for work, seconds in zip(self._timed_work, times, strict=True):
                if work:
                    op, flops = work
                    timings.append(Timing(op.layer, op.phase, op.kind, seconds, flops))
        finally:
            self._timed_work = None

    def _refresh_weights(self) -> None:
        if self._uploaded_version == self._weights.version:
            return
        uploads = self._memory.upload_weights()
        if self._timed_work is not None:
            self._timed_work += [None] * uploads
        folds = self._new_script(1)
        folds.add_steps(self._plan.folds, {}, None)
        self._play(folds, {})
        self._driver.wait()  # a call that fails may drop what is queued
        self._uploaded_version = self._weights.version

    def _predict_part(self, inputs: Tensors, outputs: Tensors, rows: slice, threads: int) -> None:
        samples, arrays = rows.stop - rows.start, self._staged(inputs, rows, threads)
        script = self._script(samples, arrays, None)
        for state, width in self._state_bytes.items():
            arrays[state] = state.block.array[rows.start * width : rows.stop * width]
        if len(outputs) == 1:
            arrays[OUTPUTS] = outputs[0][rows]
            self._run(script, arrays)
            return
        sizes = [output[0].size for output in outputs]
        gathered = arrays[OUTPUTS] = np.empty((samples, sum(sizes)), np.float32)
        self._run(script, arrays)
        for output, columns in zip(outputs, np.split(gathered, np.cumsum(sizes[:-1]), axis=1), strict=True):
            output[rows].reshape(columns.shape)[...] = columns

    def _score_part(
        self, feed: Feed, part: slice, top: int, threads: int, tallies: Sequence[Tally | None]
    ) -> list[NDArray[np.float64]]:
        """Stateful layers start from zeros, and keep their state."""
        samples, rows = part.stop - part.start, part if feed.order is None else feed.order[part]
        arrays, losses = self._staged(feed.inputs, rows, threads), self._plan.request.losses
        for index, (y, loss) in enumerate(zip(feed.targets, losses, strict=True)):
            if y is not None:
                arrays[Outside("targets", index)] = staged_targets(y[rows], loss.output._shape)
        script = self._script(samples, arrays, top)
        for state, width in self._state_bytes.items():
            arrays[state] = np.zeros(samples * width, np.uint8)
        scores = [
            np.empty((samples * self._losses[index].arguments["input"].cols, 3), np.float32)
            for index in range(len(feed.targets))
        ]
        arrays.update((Outside("scores", index), each) for index, each in enumerate(scores))
        self._run(script, arrays)
        for index, tally in enumerate(tallies):
            if tally:
                _count(tally, losses[index], arrays[Outside("targets", index)], scores[index])
        sums = [each.reshape(samples, -1, 3)[..., :2].sum(axis=1, dtype=np.float64) for each in scores]
        for each, weights in zip(sums, feed.weights, strict=False):
            if weights is not None:
                each[:, 0] *= weights[rows]
        return [each.sum(axis=0) for each in sums]

    def _staged(self, inputs: Tensors, rows: slice | NDArray[np.int64], threads: int) -> Arrays:
        pairs = zip(self._inputs, inputs, strict=True)
        return {host: staging.take(x[rows], threads) for (host, staging), x in pairs}

    def _script(self, samples: int, staged: Arrays, top: int | None) -> Script:
        """With a `top` it scores, and ends at the last loss."""
        key = samples, top, *[array.dtype for array in staged.values()]
        script = self._scripts.get(key)
        if script is None:
            steps = self._plan.layout.steps
            if top is not None:
                steps = steps[: 1 + max(map(steps.index, self._losses.values()))]
            script = self._new_script(samples)
            script.add_steps(steps, {host: ELEMENT_OF[array.dtype] for host, array in staged.items()}, top)
            if len(self._scripts) >= _KEPT_SCRIPTS:
                del self._scripts[next(iter(self._scripts))]
            self._scripts[key] = script
        return script

    def _new_script(self, samples: int) -> Script:
        return Script(self._driver, self._memory, samples, self._plan.request.element)

    def _run(self, script: Script, arrays: Arrays) -> None:
        if self._poison:
            self._driver.fill(self._memory.arena, self._plan.layout.size, 255)
        self._play(script, arrays)

    def _play(self, script: Script, arrays: Arrays) -> None:
        driver, arena = self._driver, self._memory.arena
        for command in script.commands:
            if isinstance(command, list):
                driver.dispatch(command)
            elif command.is_upload:
                driver.upload(arena, command.offset, arrays[command.host])
            else:
                driver.download(arena, command.offset, arrays[command.host])
        if self._timed_work is not None:
            self._timed_work += script.work


def _count(tally: Tally, loss: Loss, targets: NDArray[Any], scores: NDArray[np.float32]) -> None:
    """From each pixel's loss, hits and answer."""
    if loss.function == "binary_cross_entropy":
        hits, said = scores[:, 1:].sum(axis=0, dtype=np.int64)
        true = np.count_nonzero(targets > 0.5)
        both = (hits + said + true - targets.size) // 2
        tally.add_matrix(np.array([hits - both, said - both, true - both, both]))
    elif targets.dtype.kind == "f":
        tally.add_pairs(targets.reshape(len(scores), -1).argmax(axis=1), scores[:, 2])
    else:
        labels = targets.reshape(-1)
        heeded = labels != (-1 if loss.ignored is None else loss.ignored)
        tally.add_pairs(labels[heeded], scores[heeded, 2])
