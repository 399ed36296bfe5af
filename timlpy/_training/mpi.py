"""Data-parallel training over MPI.

Ranks move in lockstep from one meeting to the next. A meeting is a small Allgather that says whether a rank
has failed, and bulk transfers happen only straight after one. So a rank that fails anywhere else needs to
attend just one more meeting, and no other is left waiting for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._model.state import Moments
from timlpy._support.checks import Checker, describe
from timlpy._support.extras import require
from timlpy._support.interrupts import Uninterrupted
from timlpy._training.data import Batch
from timlpy._training.processes import Processes
from timlpy._training.trainer import Sums, Trainer

_PIECE_BYTES = 1 << 20  # MPI's own temporary buffers grow with the message
_MEETING_VALUES = 4
# What a meeting is about. That of a step is its number of samples.
_FAILURE, _START, _WEIGHTS, _SCORE, _WISH, _END = range(0, -6, -1)


class Ranks(Processes):
    """The processes of an MPI communicator, each of which takes its share of every batch."""

    def __init__(self, trainer: Trainer, comm: Any) -> None:
        super().__init__(trainer)
        self._mpi = require("mpi4py.MPI", "mpi")
        if not isinstance(comm, self._mpi.Intracomm) or comm == self._mpi.COMM_NULL:
            raise TypeError(Checker("fit").message("comm", "a communicator such as MPI.COMM_WORLD", comm))
        self._comm = comm
        self._rank: int = comm.Get_rank()
        self.size = comm.Get_size()
        self.leads = self._rank == 0
        self._has_ended = False  # every rank knows of a failure, and none will come to another meeting

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._meet(_END)
        elif not self._has_ended:
            with Uninterrupted():
                self._gather(_FAILURE)
                self._comm.allgather(f"{type(error).__name__}: {error}")

    def start(self, settings: dict[str, object]) -> None:
        """Checks that all ranks run the same job, and gives them rank 0's weights and training state."""
        session = self.trainer.session
        progress = session.progress
        first_steps = {key: moments.first_step for key, moments in progress.moments.items()}
        state = progress.seed, progress.step, progress.epoch, session.schedule_start, first_steps
        ours = self._job() | settings, state
        with Uninterrupted():
            self._meet(_START)
            jobs, states = zip(*self._comm.allgather(ours), strict=True)
        for rank, job in enumerate(jobs):
            for what, value in job.items():
                if value != jobs[0][what]:
                    raise ValueError(
                        f"fit: every rank must run the same job, but rank {rank} differs from rank 0 in "
                        f"{what}: {describe(value)} against {describe(jobs[0][what])}"
                    )
        if not self.leads:
            progress.seed, progress.step, progress.epoch, schedule_start, first_steps = states[0]
            progress.best = None
            session.forget_moments()
            session.schedule_start = schedule_start
            for key, first_step in first_steps.items():
                progress.moments[key] = session.new_moments(key, first_step)
        session.training_engine(exchange=True)
        self.spread_weights(*(progress.moments[key] for key in sorted(progress.moments)))

    def spread_weights(self, *moments: Moments) -> None:
        """Gives every rank the weights of rank 0, and these parts of its optimiser's state."""
        session = self.trainer.session
        arrays = [each.block.array for each in (*session.parameters.values(), *moments)]
        with Uninterrupted(), session.weights.writing():
            self._meet(_WEIGHTS)
            for piece in itertools.chain.from_iterable(map(_pieces, arrays)):
                self._comm.Bcast(piece)

    def step(self, batch: Batch) -> tuple[float, float]:
        """One update, the same on every rank, from the summed gradients of their shares."""
        trainer, session = self.trainer, self.trainer.session
        progress = session.progress
        rule = session.rule()
        engine = session.training_engine(exchange=True)
        working = min(self.size, batch.size // trainer.fewest_samples())
        batch = batch.part(0, min(batch.size, working * session.options.max_batch_size))
        with Uninterrupted(), session.weights.writing():
            if self._rank < working:
                loss, hits = trainer.differentiate(engine, batch, share=self._share(batch.size, working))
            else:
                loss = hits = 0.0
                engine.exchange.fill(0)
            losses, all_hits, rates, lengths = self._meet(
                batch.size, loss, hits, rule.lr, len(engine.exchange)
            )
            if len(set(lengths)) > 1:
                raise ValueError("fit: the ranks have frozen different layers; freeze the same on all")
            trainer.require_finite(sum(losses))
            for piece in _pieces(engine.exchange):
                self._comm.Allreduce(self._mpi.IN_PLACE, piece)
            with np.errstate(all="ignore"):
                engine.exchange[engine.statistics_start :] /= working
            rule = rule._replace(lr=rates[0])
            engine.update(step=progress.step, rule=rule, threads=session.threads_now())
            session.count_step(rule)
        return sum(losses), sum(all_hits)

    def score(self, batches: Iterable[Batch]) -> list[Sums]:
        """Scores a data set, of which each rank takes its share."""
        totals = self.trainer.score(batch.part(*self._share(batch.size, self.size)) for batch in batches)
        return [Sums(*map(sum, self._meet(_SCORE, *sums))) for sums in totals]

    def any(self, wish: bool) -> bool:
        """Whether any rank has this wish."""
        return any(self._meet(_WISH, wish)[0])

    def _job(self) -> dict[str, object]:
        """What must be equal for the ranks to stay bit-identical."""
        session = self.trainer.session
        optimizer = session.optimizer
        return {
            "its layers": [(layer.name, layer._kind, layer.inputs, layer._shape) for layer in session.layers],
            "its weights' shapes": {key: each.shape for key, each in session.parameters.items()},
            "which layers are trainable": tuple(layer.trainable for layer in session.layers),
            "its layers' lr_scale": session.rates(),
            "its optimizer": (type(optimizer).__name__, optimizer._settings),
            "its loss": [loss._replace(named=True)[1:] for loss in session.every_loss],
            "max_batch_size": session.options.max_batch_size,
            "micro_batch": session.options.micro_batch,
            "compact": session.options.compact,
            "its instruction set (set TIMLPY_ISA)": session.backend.name,
        }

    def _share(self, samples: int, ranks: int) -> tuple[int, int]:
        return samples * self._rank // ranks, samples * (self._rank + 1) // ranks

    def _gather(self, topic: int, *values: float) -> list[list[float]]:
        """The topic and each value, as a list by rank."""
        table = np.zeros((self.size, 1 + _MEETING_VALUES))
        table[self._rank, : 1 + len(values)] = topic, *values
        self._comm.Allgather(self._mpi.IN_PLACE, table)
        columns: list[list[float]] = table.T.tolist()
        return columns

    def _meet(self, topic: int, *values: float) -> list[list[float]]:
        """Waits for all ranks, and returns each value as a list by rank; or raises on all of them."""
        with Uninterrupted():
            topics, *columns = self._gather(topic, *values)
            if _FAILURE in topics:
                self._has_ended = True
                rank = topics.index(_FAILURE)
                raise RuntimeError(f"fit: rank {rank} failed with {self._comm.allgather(None)[rank]}")
            if len(set(topics)) > 1:
                self._has_ended = True
                raise ValueError("fit: the ranks are out of step; every rank must pass the same data")
        return columns


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    length = _PIECE_BYTES // array.itemsize
    return (array[start : start + length] for start in range(0, len(array), length))
