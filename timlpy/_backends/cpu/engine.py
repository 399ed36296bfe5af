"""Allocates a plan, and runs its programs on the CPU. It takes no locks: the network holds them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.encoding import ARENA, Encoder
from timlpy._compiler import Plan, schedule
from timlpy._compiler.learning import Exchange, learned_parameters
from timlpy._compiler.search import poisons
from timlpy._ir import Op, Outside
from timlpy._layers.weights import RecurrentState
from timlpy._memory.plan import Layout, lay_out
from timlpy._runtime import SANITIZED, Replayer
from timlpy._support.blocks import Block, LazyBlock, aligned
from timlpy.layers import Input

if TYPE_CHECKING:
    from timlpy._model.optimizers import Rule
    from timlpy._model.state import Moments

READABLE = (np.dtype(np.float32), np.dtype(np.uint8), np.dtype(np.float64))


class Timing(NamedTuple):
    layer: str
    phase: str
    op: str
    seconds: float
    flops: int


class Engine:
    def __init__(self, plan: Plan, moments: Mapping[str, Moments] = MappingProxyType({})) -> None:
        self.plan, self._moments = plan, moments
        request = plan.request
        source = request.layers[0]
        assert isinstance(source, Input)
        self._raw_shape, self._poison = source._raw_shape, poisons()
        owned = [
            block
            for layer in request.layers
            for block in (*layer._parameters.values(), layer._state)
            if block
        ]
        for block in (*owned, *source._constants.values(), *moments.values()):
            _ = block.block
        self._blocks: dict[object, Block] = {ARENA: Block(plan.transient_bytes)}
        if request.class_weight:
            weights = self._blocks[Outside("class_weight")] = Block(aligned(4 * len(request.class_weight)))
            weights.array.view(np.float32)[: len(request.class_weight)] = request.class_weight
        if request.exchange:
            self._exchange, self._learned = Exchange(request), learned_parameters(request)
            self._blocks[Outside("exchange")] = Block(4 * self._exchange.floats)
            self.exchange: NDArray[np.float32] = self._blocks[Outside("exchange")].array.view(np.float32)
            self.statistics_start = self._exchange.statistics_start
        self.allocated = sum(block.nbytes for block in self._blocks.values())
        self._replayers: dict[tuple[str, bool], Replayer] = {}
        self._ops: dict[Replayer, list[tuple[int, Op, int]]] = {}
        self._timed_samples: dict[Replayer, int] | None = None

    def predict(self, x: NDArray[Any], outputs: Sequence[NDArray[np.float32]], threads: int) -> None:
        self._run("predict", len(x), x, None, outputs, threads)

    def score(
        self,
        x: NDArray[Any],
        order: NDArray[np.int64] | None,
        targets: NDArray[Any],
        loss_scale: float,
        top: int,
        threads: int,
    ) -> tuple[float, float]:
        """The summed loss times `loss_scale`, and the hits."""
        return self._run("score", len(targets), x, order, _by_role(targets), threads, loss_scale, top)

    def train(
        self,
        x: NDArray[Any],
        order: NDArray[np.int64] | None,
        targets: NDArray[Any],
        loss_scale: float,
        *,
        seed: int,
        step: int,
        rule: Rule | None,
        threads: int,
        first_sample: int = 0,
    ) -> tuple[float, float]:
        """As `score`, and unless the loss is not finite, one step."""
        settings = loss_scale, 1, seed, step, first_sample, rule
        return self._run("train", len(targets), x, order, _by_role(targets), threads, *settings)

    def update(self, *, step: int, rule: Rule, threads: int) -> None:
        """Applies `exchange` to the weights and the running statistics."""
        self._run("update", 1, None, None, (), threads, 0, 1, 0, step, 0, rule)

    def gradient(self, key: str) -> NDArray[np.float32]:
        return self._learned[key].packing.unpack(self.exchange[self._exchange.starts[key] :])

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """Times the calls made inside. In a slice loop, the first strand stands for all."""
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

    def _run(self, job: str, samples: int, *arguments: Any) -> tuple[float, float]:
        one_sample = samples == 1 and job != "train"  # training has one program for every batch size
        replayer = self._replayers.get((job, one_sample)) or self._encode(job, one_sample)
        if self._timed_samples is not None:
            if replayer not in self._timed_samples:
                replayer.seconds = np.zeros(len(replayer.words))
            self._timed_samples[replayer] = self._timed_samples.get(replayer, 0) + samples
        result = replayer.run(*arguments)
        if SANITIZED:
            release = Encoder((), {})
            release.add_release(self.plan.transient_bytes)
            self._bind(release, {}, job, 1).run(None, None, (), 1)
        return result

    def _encode(self, job: str, one_sample: bool) -> Replayer:
        request = self.plan.request
        layout: Layout
        if job == "update":
            layout = lay_out(schedule.update(request), 1)
        else:
            layout = self.plan.layouts["train" if job == "train" else "one" if one_sample else "many"]
        lent = {} if job == "update" else self._callers_arrays(job)
        first_steps = {key: moments.first_step for key, moments in self._moments.items()}
        encoder = Encoder(list(lent), first_steps, ("loss", "total") if job == "predict" else ())
        encoder.add_program(layout, self._poison)
        replayer = self._bind(encoder, lent, job, 1 if one_sample else request.batch)
        self._replayers[job, one_sample], self._ops[replayer] = replayer, encoder.ops
        return replayer

    def _callers_arrays(self, job: str) -> dict[object, int]:
        """Each with its bytes for a sample."""
        request = self.plan.request
        outputs = [layer for name in request.outputs for layer in request.layers if layer.name == name]
        if job == "predict":
            return {
                Outside("output", index): 4 * math.prod(layer._shape) for index, layer in enumerate(outputs)
            }
        positions = outputs[0].row * outputs[0].col
        return {Outside("labels"): 8 * positions, Outside("targets"): 4 * positions * outputs[0].channel}

    def _bind(self, encoder: Encoder, lent: dict[object, int], job: str, samples: int) -> Replayer:
        bases = tuple(
            lent[owner] if owner in lent else self._memory_of(owner, job) for owner in encoder.owners
        )
        return Replayer(self.plan.request.isa, encoder.words, bases, self._raw_shape, samples, encoder.shards)

    def _memory_of(self, owner: object, job: str) -> NDArray[np.uint8] | None:
        if isinstance(owner, RecurrentState) and job != "predict":
            return None
        if isinstance(owner, Outside) and owner.role == "moments":
            owner = self._moments[str(owner.key)]
        block = owner.block if isinstance(owner, LazyBlock) else self._blocks.get(owner)
        return block.array if block else None


def _by_role(targets: NDArray[Any]) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    return (targets, None) if targets.dtype == np.int64 else (None, targets)
