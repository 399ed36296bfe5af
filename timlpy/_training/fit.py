"""The training loop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from timlpy import _formats
from timlpy._model.best import Best
from timlpy._model.schedules import Cosine
from timlpy._session.session import Session
from timlpy._support.checks import Checker
from timlpy._support.interrupts import Uninterrupted
from timlpy._support.progress import progress_bar
from timlpy._training.classes import ClassNames
from timlpy._training.data import Data
from timlpy._training.evaluation import Evaluation
from timlpy._training.history import History
from timlpy._training.processes import Processes
from timlpy._training.trainer import Trainer

_check = Checker("fit")


def make_processes(trainer: Trainer, comm: Any) -> Processes:
    """The processes that `comm` stands for."""
    if comm is not None:
        from timlpy._training.mpi import Ranks

        if (ranks := Ranks(trainer, comm)).size > 1:
            return ranks
    return Processes(trainer)


class Fit:
    """One call of `Network.fit`. Making it checks all that can be checked before the first step."""

    def __init__(
        self,
        processes: Processes,
        x: Any,
        y: Any,
        *,
        sample_weight: Any,
        classes: list[str] | None,
        epochs: int,
        batch_size: int | None,
        validation: Any,
        patience: int | None,
        shuffle: bool,
        callback: Callable[[Any, History], object] | None,
        checkpoint: Any,
        progress: bool,
    ) -> None:
        self._processes = processes
        self._trainer = trainer = processes.trainer
        trainer.require_training()
        self._epochs = _check.integer("epochs", epochs, 0)
        self._patience = None if patience is None else _check.integer("patience", patience)
        if patience is not None and validation is None:
            raise ValueError("fit: patience watches the validation loss, so it needs validation=")
        self._shuffle = _check.flag("shuffle", shuffle)
        self._shows_bar = _check.flag("progress", progress) and processes.leads
        if callback is not None and not callable(callback):
            raise TypeError(_check.message("callback", "a function of (net, history)", callback))
        self._callback = callback
        self._checkpoint = checkpoint if processes.leads else None
        if self._checkpoint is not None:
            _formats.check_destination(checkpoint)

        self._names = names = ClassNames(trainer.targets, classes)
        self._data = Data(trainer.inputs, trainer.targets, names, x, y, sample_weight, trains=True)
        self._data.require_passes(self._epochs)
        self._validation = None
        if validation is not None:
            self._validation = Data.for_validation(trainer.inputs, trainer.targets, names, validation)
            self._validation.require_passes(self._epochs)
        self._batch_size = trainer.session.options.max_batch_size * processes.size
        if batch_size is not None:
            if self._data.whole is None:
                raise ValueError("fit: batch_size is for arrays; a stream's batches are taken as they come")
            self._batch_size = _check.integer("batch_size", batch_size)
        if self._data.whole is not None:
            trainer.check_size(self._batch_size, processes.size)
            trainer.check_size(min(self._batch_size, self._data.whole.size), processes.size, whole=False)
            trainer.require_finite_data(self._data.whole)

    def run(self, net: Any) -> History:
        """Trains `net`, which is given for its class names, to be saved, and for the callback."""
        history, patience = History(), self._patience
        if self._epochs or patience:
            settings = {"epochs": self._epochs, "batch_size": self._batch_size, "shuffle": self._shuffle}
            samples = self._data.whole and self._data.whole.size
            self._processes.start({**settings, "patience": patience, "the number of samples": samples})
            if self._epochs and not self._patience_has_run_out():
                _require_a_rate(self._trainer.session)
            self._names.store(net)
            if not patience:
                self._trainer.session.progress.best = None
        for epoch in range(self._epochs):
            if self._patience_has_run_out():
                break
            with self._bar(epoch) as bar:
                _record(self._train_epoch(net, bar), history.loss, history.accuracy)
                if self._validation is not None:
                    result = self._validate(self._validation)
                    _record(result, history.validation_loss, history.validation_accuracy)
                if bar is not None:
                    bar.set_postfix({name: values[-1] for name, values in vars(history).items() if values})
            if patience and self._processes.leads:
                self._keep_best(history.validation_loss[-1])
            if self._processes.any(self._end_epoch(net, history)):
                break
        if patience:
            self._restore_best()
            self._save(net)
        if self._epochs and self._checkpoint is None:
            self._trainer.require_finite_weights(None)
        return history

    def _train_epoch(self, net: Any, bar: Any) -> Evaluation:
        trainer, processes, progress = self._trainer, self._processes, self._trainer.session.progress
        trainer.require_training()  # the callback may have frozen layers
        fewest = trainer.fewest_samples()
        total = all_hits = judged = answered = 0.0
        samples = left_out = 0
        for batch in self._data.batches(self._batch_size, (progress.seed, progress.epoch), self._shuffle):
            if left_out:  # it was not the last batch after all
                trainer.check_size(left_out)
            if samples and batch.size < fewest:
                left_out = batch.size
            else:
                trainer.check_size(batch.size, processes.size, whole=False)
                if (usable := trainer.usable(batch.size, processes.size)) < batch.size:
                    batch = batch.part(0, usable)
                if self._data.whole is None:
                    trainer.require_finite_data(batch, samples)
                loss, hits = processes.step(batch)
                self._names.store(net)
                for_loss, for_accuracy = trainer.heeded(batch)
                total, judged = total + loss * for_loss, judged + for_loss
                all_hits, answered, samples = all_hits + hits, answered + for_accuracy, samples + batch.size
            if bar is not None:
                bar.set_postfix_str(f"loss={total / (judged or 1):.4g}", refresh=False)
                bar.update()
        progress.epoch += 1
        has_classes = any(targets.has_classes for targets in trainer.targets.each)
        return Evaluation(total / (judged or 1), all_hits / (answered or 1) if has_classes else None)

    def _validate(self, data: Data) -> Evaluation:
        if self._names.may_grow:
            self._names.may_grow = False
            data.match_names()
        return self._trainer.evaluation(self._processes.score(data.batches(self._batch_size)))

    def _end_epoch(self, net: Any, history: History) -> bool:
        """Saves, and asks the callback whether to stop."""
        self._save(net)
        if self._callback is None:
            return False
        before = self._course()
        answer = self._callback(net, history)
        if self._course() != before:  # a resumed run must take the new one
            self._save(net)
        return isinstance(answer, (bool, np.bool_)) and bool(answer)

    def _save(self, net: Any) -> None:
        if self._checkpoint is not None:
            self._trainer.require_finite_weights(self._checkpoint)
            net.save(self._checkpoint)

    def _patience_has_run_out(self) -> bool:
        """It goes on from the wait that an unfinished run left. Every process gets the same answer."""
        if self._patience is None:
            return False
        best = self._trainer.session.progress.best
        return self._processes.any(best is not None and best.wait >= self._patience)

    def _keep_best(self, loss: float) -> None:
        """The leading process alone keeps the best weights and the wait, as it alone saves them."""
        session = self._trainer.session
        with session.weights.reading():
            session.progress.best = (session.progress.best or Best()).after(loss, session.layers)

    def _restore_best(self) -> None:
        """Ends the run, with the best weights in every process."""
        session = self._trainer.session
        if best := session.progress.best:
            with Uninterrupted(), session.weights.writing():
                best.restore(session.parameters)
                session.progress.best = None
        self._processes.spread_weights()

    def _course(self) -> tuple[object, ...]:
        """What a callback can change about the epochs to come."""
        session = self._trainer.session
        return (
            session.optimizer,
            session.optimizer.lr,
            session.schedule_start,
            session.rates(),
            session.weights.version,
        )

    def _bar(self, epoch: int) -> AbstractContextManager[Any]:
        if not self._shows_bar:
            return nullcontext()
        title = f"epoch {epoch + 1}/{self._epochs}"
        return progress_bar(title, unit="batch", total=self._data.count(self._batch_size))


def _require_a_rate(session: Session) -> None:
    lr = session.optimizer.lr
    if isinstance(lr, Cosine) and not lr.final and session.progress.step - session.schedule_start >= lr.steps:
        raise ValueError(
            f"fit: the Cosine schedule fell to 0 at its step {lr.steps:,}, so no weight would change; "
            "assign a new rate or schedule to net.optimizer.lr"
        )


def _record(result: Evaluation, losses: list[float], accuracies: list[float]) -> None:
    losses.append(result.loss)
    if result.accuracy is not None:
        accuracies.append(result.accuracy)
