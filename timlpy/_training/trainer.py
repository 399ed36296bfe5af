"""What a loss makes possible: one training step, its gradients, and a score over a data set."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.screening import SampleError
from timlpy._backends.protocol import TrainingEngine
from timlpy._ir import Rule
from timlpy._model.tally import Tally, row_of
from timlpy._session.finite import first_not_finite, refuse_overflow
from timlpy._session.samples import Inputs
from timlpy._session.session import Session
from timlpy._support.checks import is_finite
from timlpy._support.interrupts import Uninterrupted
from timlpy._training.data import Batch, checked_batch
from timlpy._training.evaluation import Evaluation  # released pickles look for it here
from timlpy._training.targets import Outputs
from timlpy.layers import BatchNorm


class Sums(NamedTuple):
    """One output's evaluation before its divisions, so that parts of a data set add up."""

    loss: float
    divisor: float
    hits: float
    choices: float


class Trainer:
    """Its callers hold the network's lock; it takes the lock of the weights itself."""

    def __init__(self, session: Session, inputs: Inputs) -> None:
        self.session = session
        self.inputs = inputs
        self.targets = Outputs(session.every_loss)
        judged = session.request().judged
        self._learners = [
            layer for layer in judged if any(each.learned for each in layer._parameters.values())
        ]
        self._pointwise_norms = [
            layer for layer in judged if isinstance(layer, BatchNorm) and layer.row * layer.col == 1
        ]

    def require_training(self) -> None:
        """Refuses a network that has nothing to train, or that training would spoil."""
        self.session.require_training()
        if not any(layer.trainable for layer in self._learners):
            found = "every layer with weights is frozen" if self._learners else "no layer has weights"
            raise ValueError(f"Network: training needs a trainable layer, but {found}")
        self.session.require_fit_to_learn()

    def fewest_samples(self) -> int:
        """The smallest batch that can be trained on: a variance needs two values."""
        return 2 if any(layer.trainable for layer in self._pointwise_norms) else 1

    def check_size(self, size: int, ranks: int = 1, *, whole: bool = True) -> None:
        """Refuses a batch that is too large or too small for one step, or if `whole`, not all `usable`."""
        most = self.session.options.max_batch_size
        if size > most * ranks:
            each = f" on each of {ranks} ranks" if ranks > 1 else ""
            raise ValueError(f"Network: found a batch of {size} samples, but max_batch_size is {most}{each}")
        part = self.session.options.micro_batch
        if min(size, most, part or size) < self.fewest_samples():
            raise ValueError(
                f"{self._first_norm()}: a batch of one sample gives it one value a channel, and training "
                f"needs more; use a larger {'micro_batch' if part == 1 else 'batch'}, or freeze the layer"
            )
        if whole and self.usable(size, ranks) < size:
            raise ValueError(
                f"{self._first_norm()}: micro_batch={part} leaves a part of one sample in a batch of {size}, "
                "and training needs more; choose other sizes, or freeze the layer"
            )

    def usable(self, size: int, ranks: int = 1) -> int:
        """The most of `size` samples with which no rank's last part is too small."""
        part, fewest = self.session.options.micro_batch, self.fewest_samples()

        def has_a_lone_sample(count: int) -> bool:
            share, more = divmod(count, min(ranks, count // fewest))
            return part is not None and 1 in (share % part, (share + bool(more)) % part)

        while size > fewest > 1 and has_a_lone_sample(size):
            size -= 1
        return size

    def checked(self, x: Any, y: Any, sample_weight: Any = None) -> Batch:
        """A batch that one step can train on."""
        self.require_training()
        batch = checked_batch(self.inputs, self.targets, x, y, sample_weight)
        self.check_size(batch.size)
        self.require_finite_data(batch)
        return batch

    def require_finite_data(self, batch: Batch, first: int = 0) -> None:
        """Behind a tanh or a sigmoid, an infinity leaves the loss finite, and the gradients not."""
        layers = *self.session.inputs, *(loss.output for loss in self.session.losses)
        for layer, what, array in zip(
            layers, "x" * len(batch.x) + "y" * len(batch.y), batch.x + batch.y, strict=True
        ):
            if array is not None and (found := first_not_finite(array)):
                raise FloatingPointError(
                    f"{layer.name}: sample {first + found[0]} of {what} holds {found[1]}, which is not "
                    f"finite in float32, so step {self.session.progress.step} changed nothing; "
                    "drop or replace such values"
                )

    def require_finite_weights(self, checkpoint: object) -> None:
        """A map that overflows behind a tanh or a sigmoid can spoil weights while the loss stays finite."""
        session = self.session
        finite = {key: is_finite(each.storage) for key, each in session.parameters.items()}
        for key, moments in session.progress.moments.items():
            finite[f"the optimiser's state for {key}"] = not moments.allocated or moments.is_finite()
        if spoilt := next((key for key in finite if not finite[key]), None):
            kept = f"; {checkpoint} is left as it was" if checkpoint else ""
            raise FloatingPointError(
                f"fit: {spoilt} is not finite after step {session.progress.step - 1}{kept}. "
                "Scale the input, or lower the learning rate"
            )

    def step(self, batch: Batch) -> tuple[float, float]:
        """One update, whole or not at all. Returns the mean loss, and the hits, counted in samples."""
        session = self.session
        rule = session.rule()
        engine = session.training_engine()
        with Uninterrupted(), session.weights.writing():
            loss, hits = self.differentiate(engine, batch, rule)
            self.require_finite(loss)
            session.count_step(rule)
        return loss, hits

    def differentiate(
        self,
        engine: TrainingEngine,
        batch: Batch,
        rule: Rule | None = None,
        share: tuple[int, int] | None = None,
    ) -> tuple[float, float]:
        """Runs the next step's forward and backward passes on a batch, or on one rank's share of it."""
        progress, feed = self.session.progress, batch.feed()
        # A batch of classes that weigh nothing has no loss.
        scales = [
            each.weight / (each.divisor(y, feed.size, feed.order) or 1)
            for each, y in zip(self.targets.each, feed.targets, strict=True)
        ]
        scores = engine.train(
            feed if share is None else batch.part(*share).feed(),
            loss_scales=scales,
            seed=progress.key,
            step=progress.step,
            rule=rule,
            threads=self.session.threads_now(),
            first_sample=share[0] if share else 0,
        )
        hits = [
            score.hits / each.choices
            for score, each in zip(scores, self.targets.each, strict=True)
            if each.has_classes
        ]
        return sum(score.loss for score in scores), sum(hits) / (len(hits) or 1)

    def heeded(self, batch: Batch) -> tuple[float, float]:
        """How many samples a batch is worth without its ignored labels: to the loss, and to the accuracy."""
        if self.session.options.ignore_label is None:
            return batch.size, batch.size
        feed, outputs = batch.feed(), self.targets.each
        worth = [
            each.counted(y, feed.size, feed.order) / each.choices
            for each, y in zip(outputs, feed.targets, strict=True)
        ]
        classed = [samples for samples, each in zip(worth, outputs, strict=True) if each.has_classes]
        return sum(worth) / len(worth), sum(classed) / (len(classed) or 1)

    def require_finite(self, loss: float) -> None:
        """Raises for a step that the engine has given up."""
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"{self._judged_names()}: the loss is {loss} at step {self.session.progress.step}, "
                "which changed nothing; scale the input, or lower the learning rate"
            )

    def gradients(self, batch: Batch) -> dict[str, NDArray[np.float32]]:
        """The gradients that the next step would take."""
        session = self.session
        with session.weights.reading():
            borrowed, plan = session.borrow(session.request(training=True, slots=0, exchange=True))
            engine = cast(TrainingEngine, borrowed)
            self.require_finite(self.differentiate(engine, batch)[0])
        learned = set(plan.learned)
        return {key: engine.gradient(key) for key in session.parameters if key in learned}

    def evaluate(self, batches: Iterable[Batch], top: int, classes: list[str] | None) -> Evaluation:
        """The means, and the counts for each confusion matrix."""
        batch = self.session.options.max_batch_size
        tallies = [row and Tally(row, batch) for row in map(row_of, self.session.losses)]
        result = self.evaluation(self.score(batches, top, tallies))
        names = classes if sum(map(bool, tallies)) == 1 else None
        for each, tally in zip(result.outputs.values() if result.outputs else [result], tallies, strict=True):
            if tally:
                each._keep_counts(tally.counts(), names)
        return result

    def score(
        self, batches: Iterable[Batch], top: int = 1, tallies: Sequence[Tally | None] = ()
    ) -> list[Sums]:
        """Sums each loss and its hits, in inference mode."""
        session = self.session
        totals = [Sums(0, 0, 0, 0) for _ in self.targets.each]
        scored = 0
        for batch in batches:
            # A stream's own code runs between these holds, so it may wait for other threads.
            with session.weights.reading():
                engine, threads = session.engine(), session.threads_now()
                for part in batch.cut(session.options.max_batch_size):
                    feed = part.feed()
                    try:
                        scores = engine.score(feed, top=top, threads=threads, tallies=tallies)
                    except SampleError as error:
                        raise error.counted_from(scored) from None
                    scored += feed.size
                    for index, (each, y) in enumerate(zip(self.targets.each, feed.targets, strict=True)):
                        rows, (loss, hits) = (y, feed.size, feed.order), scores[index]
                        more = loss, each.divisor(*rows), hits, each.counted(*rows)
                        totals[index] = Sums(*map(operator.add, totals[index], more))
            if session.options.dtype == "float16" and not all(math.isfinite(total.loss) for total in totals):
                refuse_overflow(self._judged_names(), [*batch.x, *(y for y in batch.y if y is not None)])
        return totals

    def evaluation(self, totals: Sequence[Sums]) -> Evaluation:
        """The means."""
        outputs, loss = {}, 0.0
        for targets, sums in zip(self.targets.each, totals, strict=True):
            accuracy = sums.hits / (sums.choices or 1) if targets.has_classes else None
            outputs[targets.name] = Evaluation(sums.loss / (sums.divisor or 1), accuracy)
            loss += targets.weight * outputs[targets.name].loss
        shares = [each.accuracy for each in outputs.values() if each.accuracy is not None]
        return Evaluation(
            loss, sum(shares) / len(shares) if shares else None, outputs if len(outputs) > 1 else None
        )

    def _first_norm(self) -> str:
        return next(layer.name for layer in self._pointwise_norms if layer.trainable)

    def _judged_names(self) -> str:
        return ", ".join(targets.name for targets in self.targets.each[:8])
