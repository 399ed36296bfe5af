"""Allocates a plan, and runs its programs on the CPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.encoding import ARENA, Encoder
from timlpy._backends.cpu.lending import SCORING, lending_of
from timlpy._backends.cpu.screening import refusal_of
from timlpy._backends.protocol import Feed, Tensors, Timing
from timlpy._compiler import Plan
from timlpy._compiler.conv.kept_filters import TRANSFORM
from timlpy._compiler.emit.learning import Exchange, learned_parameters
from timlpy._compiler.emit.routes import STORED_AXES, stored_shape
from timlpy._compiler.plan import schedule
from timlpy._compiler.plan.search import poisons
from timlpy._ir import Op, Outside, Rule
from timlpy._layers.weights import RecurrentState
from timlpy._memory.plan import lay_out
from timlpy._model.state import Moments
from timlpy._model.stored import stored_blocks
from timlpy._model.tally import Tally, row_of
from timlpy._numbers.formats import INT8
from timlpy._runtime import SANITIZED, Read, Replayer, Score, Shortcut, Written
from timlpy._support.blocks import Block, LazyBlock, aligned, require_memory

_SKIPPED = {"predict": (*SCORING, TRANSFORM), "score": (TRANSFORM,)}
_FLOAT32 = np.dtype(np.float32)
_FEWEST_READ_IN_PLACE = 1024  # values in a batch; copying fewer is quicker than looking at the array


class CpuEngine:
    """Meets `protocol.TrainingEngine`. A program is encoded when it first runs."""

    def __init__(
        self, isa: str, plan: Plan, moments: Mapping[str, Moments], arena: Block | None = None
    ) -> None:
        self._isa, self._plan, self._moments, self._poison = isa, plan, moments, poisons()
        request = plan.request
        network = stored_blocks(request.unnarrowed.layers, with_shared=True)
        owned = [*(each.block for each in network), *moments.values()]
        missing = plan.arena_bytes + sum(block.nbytes - block.allocated for block in owned)
        missing -= plan.transient_bytes if arena else 0
        mode = "training" if request.training else "inference"
        require_memory(missing, f"Network: the {mode} plan of {plan.planned:,} bytes still")
        for block in owned:
            _ = block.block

        self._blocks: dict[object, Block] = {ARENA: arena or Block(plan.transient_bytes)}
        self._blocks.update({each: each.block for each in request.copies})
        for table in plan.tables:
            stored = self._blocks[table] = Block(aligned(table.nbytes))
            start = 0
            for piece in table.pieces():
                stored.array[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
                start += len(piece)
        for index, loss in enumerate(request.losses):
            if weights := loss.class_weight:
                stored = self._blocks[Outside("class_weight", index)] = Block(aligned(4 * len(weights)))
                stored.array.view(np.float32)[: len(weights)] = weights
        filters = [op.arguments["output"].buffer for op in plan.filter_ops]
        self._blocks.update({each.owner: Block(each.nbytes) for each in filters})
        self._weights = request.unnarrowed.layers[0]._lock if filters else None
        self._filters_version: int | None = None  # that of the weights which the kept filters were made of
        if request.exchange:
            self._exchange, self._learned = Exchange(request), learned_parameters(request)
            self._blocks[Outside("exchange")] = Block(4 * self._exchange.floats)
            self.exchange: NDArray[np.float32] = self._blocks[Outside("exchange")].array.view(np.float32)
            self.statistics_start = self._exchange.statistics_start
        self.allocated = sum(block.nbytes for block in self._blocks.values())
        self._label_ranks = [len(loss.output._shape) for loss in request.losses]
        self._no_weights = [None] * len(request.losses)
        self._no_outputs = [None] * len(request.outputs)
        self._gives_only_integers = all(layer.quantization for layer in request.outputs)
        is_large = (
            request.batch * sum(math.prod(each._shape) for each in request.inputs) >= _FEWEST_READ_IN_PLACE
        )
        lendings = (
            lending_of(plan.layouts[name].steps, request.inputs) for name in plan.layouts.keys() - {"train"}
        )
        self._readable_inputs = {index for each in lendings for index in each.inputs} if is_large else set()
        self._replayers: dict[tuple[str, bool, bool], Replayer] = {}
        self._ops: dict[Replayer, list[tuple[int, Op, int]]] = {}
        self._timed_samples: dict[Replayer, int] | None = None

    def predict(self, inputs: Tensors, outputs: Tensors, threads: int, *, quantized: bool = False) -> None:
        samples = len(inputs[0])
        replayer, arrays = self._prediction(inputs, outputs, quantized)
        replayer.run(arrays, samples, threads, quantized)
        if SANITIZED:
            self._release()
        if replayer.stopped:
            raise refusal_of(self._plan.request.inputs, inputs, range(samples))

    def shortcut(
        self, inputs: Tensors, names: tuple[str, ...], outputs: Tensors, *, quantized: bool
    ) -> Shortcut | None:
        if SANITIZED or self._timed_samples is not None:
            return None
        return Shortcut(*self._prediction(inputs, outputs, quantized), names, outputs, quantized)

    def _prediction(
        self, inputs: Tensors, outputs: Tensors, quantized: bool
    ) -> tuple[Replayer, tuple[NDArray[Any] | None, ...]]:
        """The program that suits these arrays, and what to lend it."""
        arrays: tuple[NDArray[Any] | None, ...]
        if not quantized:
            arrays = *inputs, *outputs, *self._no_outputs
        elif self._gives_only_integers:
            arrays = *inputs, *self._no_outputs, *outputs
        else:
            arrays = *inputs, *(y if y.dtype.kind == kind else None for kind in "fi" for y in outputs)
        in_place = bool(self._readable_inputs) and all(
            _is_dense(inputs[index]) for index in self._readable_inputs
        )
        return self._replayer("predict", len(inputs[0]), in_place), arrays

    def score(
        self, feed: Feed, *, top: int, threads: int, tallies: Sequence[Tally | None] = ()
    ) -> list[Score]:
        rows = [each.rows(feed.size) if each else None for each in tallies] or [None] * len(feed.targets)
        return self._judge(
            "score", feed, *rows, loss_scales=[1] * len(feed.targets), top=top, threads=threads
        )

    def train(self, feed: Feed, **settings: Any) -> list[Score]:
        return self._judge("train", feed, **settings)

    def update(self, *, step: int, rule: Rule, threads: int) -> None:
        self._replayer("update", 1).run((), samples=1, threads=threads, step=step, rule=rule)
        if SANITIZED:
            self._release()

    def gradient(self, key: str) -> NDArray[np.float32]:
        return self._learned[key].packing.unpack(self.exchange[self._exchange.starts[key] :])

    def beside(self, plan: Plan) -> CpuEngine:
        arena = self._blocks[ARENA]
        return CpuEngine(self._isa, plan, {}, arena if plan.transient_bytes <= arena.nbytes else None)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """In a slice loop, the first strand stands for all."""
        timings: list[Timing] = []
        self._timed_samples = {}
        try:
            yield timings
        finally:
            for replayer, samples in self._timed_samples.items():
                seconds, replayer.seconds = replayer.seconds, None
                assert seconds is not None
                for word, op, turns in self._ops[replayer]:
                    timings.append(
                        Timing(op.layer, op.phase, op.kind, float(seconds[word]), op.flops * turns * samples)
                    )
            self._timed_samples = None

    def _judge(self, job: str, feed: Feed, *written: NDArray[Any] | None, **settings: Any) -> list[Score]:
        arrays: list[NDArray[Any] | None] = [*feed.inputs]
        for y, rank in zip(feed.targets, self._label_ranks, strict=True):
            arrays += (y, None) if y is None or y.ndim == rank else (None, y)
        arrays += feed.weights or self._no_weights
        arrays += written
        replayer = self._replayer(job, feed.size)
        scores = replayer.run(arrays, samples=feed.size, order=feed.order, **settings)
        if SANITIZED:
            self._release()
        if replayer.stopped and job == "score":
            order = range(feed.size) if feed.order is None else feed.order
            raise refusal_of(self._plan.request.inputs, feed.inputs, order)
        return scores

    def _replayer(self, job: str, samples: int, in_place: bool = False) -> Replayer:
        """With `in_place`, it reads the inputs that it can where they lie."""
        one_sample = samples == 1 and job != "train"  # training has one program for every batch size
        if one_sample and self._weights and self._filters_version != self._weights.version:
            self._renew_filters(self._weights.version)
        replayer = self._replayers.get((job, one_sample, in_place)) or self._encode(job, one_sample, in_place)
        if self._timed_samples is not None:
            if replayer not in self._timed_samples:
                replayer.seconds = np.zeros(len(replayer.words))
            self._timed_samples[replayer] = self._timed_samples.get(replayer, 0) + samples
        return replayer

    def _renew_filters(self, version: int) -> None:
        renewal = self._replayers.get(("renew", True, False)) or self._encode("renew", True, False)
        renewal.run((), samples=1, threads=1)
        self._filters_version = version

    def _release(self) -> None:
        release = Encoder((), {})
        release.add_release(self._plan.transient_bytes)
        self._bind(release, {}, "release", 1).run((), samples=1, threads=1)

    def _encode(self, job: str, one_sample: bool, in_place: bool) -> Replayer:
        request = self._plan.request
        if job == "update":
            layout = lay_out(schedule.update(request), 1)
        elif job == "renew":
            layout = lay_out(list(self._plan.filter_ops), 1)
        else:
            layout = self._plan.layouts["train" if job == "train" else "one" if one_sample else "many"]
        lent = {} if job in ("update", "renew") else dict(self._callers_arrays(job))
        first_steps = {key: moments.first_step for key, moments in self._moments.items()}
        encoder = Encoder(list(lent), first_steps, _SKIPPED.get(job, ()))
        lending = lending_of(layout.steps, request.inputs if in_place else ()) if job == "predict" else None
        encoder.add_program(layout, self._poison, lending)
        replayer = self._bind(encoder, lent, job, 1 if one_sample else request.batch)
        self._replayers[job, one_sample, in_place], self._ops[replayer] = replayer, encoder.ops
        return replayer

    def _callers_arrays(self, job: str) -> Iterator[tuple[object, Read | Written]]:
        request = self._plan.request
        for index, source in enumerate(request.inputs):
            yield Outside("input", index), _read(source._raw_shape)
        if job == "predict":
            for index, layer in enumerate(request.outputs):
                yield Outside("output", index), Written(4 * math.prod(layer._shape))
            if request.statistics:
                yield Outside("statistics"), Written(4 * request.statistics)
            for index, layer in enumerate(request.outputs):
                element = layer._quantized.element if layer._quantized else INT8
                yield Outside("integers", index), Written(element.nbytes(math.prod(layer._shape)))
            return
        for index, loss in enumerate(request.losses):
            targets = _read(loss.output._shape)
            yield (
                Outside("labels", index),
                targets._replace(axes=tuple(axis for axis in targets.axes if axis < 2)),
            )
            yield Outside("targets", index), targets
        for index in range(len(request.losses)):
            yield Outside("sample_weight", index), Read(1, 1, 1, ())
        for index, row in enumerate(map(row_of, request.losses)) if job == "score" else ():
            yield Outside("tally", index), Written(4 * row.width if row else 0)

    def _bind(
        self, encoder: Encoder, lent: Mapping[object, Read | Written], job: str, batch: int
    ) -> Replayer:
        bases = tuple(
            lent[owner] if owner in lent else self._memory_of(owner, job) for owner in encoder.owners
        )
        losses = len(self._plan.request.losses) if job in ("score", "train") else 0
        return Replayer(self._isa, encoder.words, bases, batch=batch, shards=encoder.shards, losses=losses)

    def _memory_of(self, owner: object, job: str) -> NDArray[np.uint8] | None:
        if isinstance(owner, RecurrentState) and job != "predict":
            return None
        if isinstance(owner, Outside) and owner.role == "moments":
            owner = self._moments[str(owner.key)]
        block = owner.block if isinstance(owner, LazyBlock) else self._blocks.get(owner)
        return block.array if block else None


def _is_dense(x: NDArray[Any]) -> bool:
    return x.dtype == _FLOAT32 and x.flags.c_contiguous and x.flags.aligned


def _read(shape: tuple[int, ...]) -> Read:
    return Read(*stored_shape(shape), STORED_AXES[len(shape)])
