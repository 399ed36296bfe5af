"""Trains a converted network, and keeps the result only if that is better."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._quantize.accuracy import Unmet, Verdict, watched_by
from timlpy._quantize.flash import flash_of
from timlpy._quantize.samples import Piece, Samples, restored, run, states_of
from timlpy._quantize.training.lesson import Rows, goals_of, options_for
from timlpy._quantize.training.student import Student
from timlpy._quantize.training.twin import FloatTwin, float_session
from timlpy._quantize.trials import Build, Trials
from timlpy._session.samples import Arrays, Inputs
from timlpy._session.session import Session
from timlpy._support.checks import Checker
from timlpy._support.progress import progress_bar
from timlpy._training.data import Batch
from timlpy._training.trainer import Sums, Trainer
from timlpy.errors import MemoryBudgetError
from timlpy.layers import Input, Layer

Convert = Callable[[], Any]  # makes an integer Network

_BATCH = 32
_RATES = 0.01, 0.001  # at that batch; the second is for where the first does harm
_SHORT = 400  # steps; a longer run gets as far at a lower rate, and ends nearer its best
_SETTLING = 0.1  # the last share of the steps
_ONE_HELD_OUT_IN, _MOST_HELD_OUT = 10, 2000


def checked_epochs(epochs: object, session: Session) -> int:
    count = Checker("quantize").integer("epochs", epochs, 0)
    if count and any(layer._kind == "past" for layer in session.layers):
        raise ValueError(
            "quantize: a stream can't train, so it takes no epochs; quantize the network that it was made "
            "from, and stream the result"
        )
    return count


class Course:
    """Whoever uses it holds the locks of the float network's `session`. Only the `kept` samples count.

    `outputs` has the float values of the watched layers, for each piece of the samples.
    """

    def __init__(
        self,
        session: Session,
        samples: Samples,
        outputs: Sequence[Arrays],
        kept: NDArray[np.bool_],
        classes: Sequence[str] | None,
        build: Build,
        epochs: int,
        flash: int | None,
    ) -> None:
        self._session, self._samples, self._pieces = session, samples, samples.pieces
        self._build, self._epochs, self._flash = build, epochs, flash
        floats = dict(zip(watched_by(session), map(Rows, zip(*outputs, strict=True)), strict=True))
        self._goals = goals_of(session, samples, classes, floats, kept)
        self._has_labels = any(goal.has_labels for goal in self._goals)
        options = session.options
        batch = min(options.max_batch_size, _BATCH)
        self._options = options._replace(max_batch_size=batch, seed=session.progress.seed)
        self._inputs = [Rows(parts) for parts in zip(*(piece.stored for piece in self._pieces), strict=True)]
        self._inputs += _first_states(session, samples)
        order = np.random.default_rng(self._options.seed).permutation(np.flatnonzero(kept))
        self._held_out, self._taught = np.split(order, [min(len(order) // _ONE_HELD_OUT_IN, _MOST_HELD_OUT)])

    def checked(self, convert: Convert, narrowest: Convert, in_int16: Convert, trials: Trials) -> Any:
        """A network that meets the tolerance.

        Where `convert` finds none, the `narrowest` may once it is trained; and else the one `in_int16`.
        """
        try:
            untrained = first = convert()
        except Unmet as error:
            untrained, first, refusal = None, narrowest(), f"{error}. Training did not help"
        for start in _and_wider(first, in_int16):
            if trained := self.improved(start):
                verdict = self._verdict(trained, trials)
                if verdict.passes:
                    return trained
                refusal = (
                    f"{verdict.worst.layer}: nothing meets the tolerance of {trials.reference.tolerance:g}: "
                    f"after training, {verdict.worst.words}. Train for more epochs, allow wider formats, or "
                    "raise the tolerance"
                )
            if untrained and not (
                trained and self._has_labels
            ):  # only what labels taught is worth wider maps
                break
        if not untrained:
            raise Unmet(refusal)
        return untrained

    def improved(self, start: Any) -> Any:
        """A trained copy of an integer network, if its loss is lower, on the held-out samples too."""
        before = self._losses(start)
        for rate in _RATES:
            trained = self._trained(start, rate)
            if trained and all(map(operator.le, self._losses(trained), before)) and self._fits(trained):
                return trained
        return None

    def _fits(self, trained: Any) -> bool:
        """Exported C leaves out dead channels, which training may bring to life."""
        return self._flash is None or flash_of(trained) <= self._flash

    def _trained(self, start: Any, rate: float) -> Any:
        student = self._student(start.layers)
        if not student.learns:
            return None
        try:
            self._teach(student, rate)
        except FloatingPointError:  # the samples are finite, so it has diverged
            return None
        trained = self._build(list(start.layers))
        student.hand_over(trained.layers)
        return trained

    def _verdict(self, trained: Any, trials: Trials) -> Verdict:
        """Labels lead away from the float network, so it then faces itself with unrounded maps."""
        if self._has_labels:
            twin = FloatTwin(trained.layers)
            session = float_session(twin.layers, options_for(self._session.options, {}))
            names = [twin.names[layer.name] for layer in trials.reference.watched]
            outputs = [
                tuple(map(self._samples.keep, each)) for _, each in _values(session, names, self._pieces)
            ]
            trials = Trials(self._session, self._pieces, trials.reference.moved_to(outputs))
        return trials.judge(trained)

    def _student(self, layers: Sequence[Layer]) -> Student:
        """A compact one, if only that fits the budget."""
        fixed = {layer.name for layer in self._session.layers if layer._quantized}
        least = sys.maxsize
        for compact in dict.fromkeys((self._options.compact, True)):
            student = Student(layers, fixed, self._goals, self._options._replace(compact=compact))
            try:
                student.begin(0, 1)
                if student.learns:
                    student.trainer.session.training_engine()
                return student
            except MemoryBudgetError as error:  # whose advice is for the network's own training
                least = min(least, error.minimum)
        raise MemoryBudgetError(
            f"quantize: training for epochs needs at least {least:,} bytes, but memory_budget is "
            f"{self._options.memory_budget:,}; quantize a copy with a larger budget, or leave epochs out",
            least,
        )

    def _teach(self, student: Student, rate: float) -> None:
        """Weights near a tie flip to the end, so the last steps leave them, and fit the biases to them."""
        size = self._options.max_batch_size
        total = self._epochs * math.ceil(len(self._taught) / size)
        rate *= math.sqrt(size / _BATCH * min(1, _SHORT / total))
        settling = int(_SETTLING * total)
        batches = self._batches()
        with progress_bar("quantize: training", unit="batch", total=total) as bar:
            for steps, only_biases in (total - settling, False), (settling, True):
                if steps:
                    student.begin(rate / (4 if only_biases else 1), steps, only_biases=only_biases)
                for batch in itertools.islice(batches, steps):
                    loss, _ = student.trainer.step(batch)
                    if bar is not None:
                        bar.set_postfix_str(f"loss={loss:.4g}", refresh=False)
                        bar.update()

    def _batches(self) -> Iterator[Batch]:
        count = math.ceil(len(self._taught) / self._options.max_batch_size)
        for epoch in range(self._epochs):
            order = np.random.default_rng([self._options.seed, epoch]).permutation(self._taught)
            for rows in np.array_split(order, count):
                yield self._batch(tuple(each.take(rows) for each in self._inputs), rows)

    def _batch(self, x: Arrays, rows: NDArray[np.intp]) -> Batch:
        return Batch(
            x, tuple(goal.targets.take(rows) for goal in self._goals), slice(0, len(rows)), len(rows)
        )

    def _losses(self, net: Any) -> list[float]:
        """Those of the integer network itself, on the held-out samples and on the others."""
        losses = {str(place): goal.loss for place, goal in enumerate(self._goals)}
        layers = [Input(loss.output._shape, name=name) for name, loss in losses.items()]
        head = float_session(layers, options_for(self._options, losses)._replace(memory_budget=None))
        judge, sets = Trainer(head, Inputs(head.inputs)), [np.sort(self._held_out), np.sort(self._taught)]
        sums = np.zeros((len(sets), len(losses), len(Sums._fields)))
        names = [loss.output.name for loss in losses.values()]
        for piece, values in _values(net._session, names, self._pieces):
            for place, numbers in enumerate(sets):
                rows = numbers[slice(*np.searchsorted(numbers, [piece.rows.start, piece.rows.stop]))]
                if len(rows):
                    x = tuple(each[rows - piece.rows.start] for each in values)
                    sums[place] += judge.score([self._batch(x, rows)])
        return [judge.evaluation([Sums(*each) for each in totals]).loss for totals in sums]


def _and_wider(first: Any, in_int16: Convert) -> Iterator[Any]:
    yield first
    try:
        wider = in_int16()
    except MemoryBudgetError:  # its constants overflow the flash
        return
    if any(
        ours.precision[1] == "int8" != theirs.precision[1]
        for ours, theirs in zip(first.layers, wider.layers, strict=True)
    ):
        yield wider


def _values(
    session: Session, names: Sequence[str], pieces: Sequence[Piece]
) -> Iterator[tuple[Piece, list[NDArray[np.float32]]]]:
    layers = tuple(session.by_name[name] for name in names)
    engine = session.backend.engine(session.nearest_plan(session.request(outputs=layers, losses=())), {})
    return run(session, engine, pieces, [layer._shape for layer in layers])


def _first_states(session: Session, samples: Samples) -> list[Rows]:
    """For each part of each state, what the float network had before each sample."""
    states, found = states_of(session.layers), list[Arrays]()
    if not states:
        return []
    engine, size = session.engine(), session.options.max_batch_size
    with restored(states):
        for piece in samples.pieces:
            arrays, before = piece.read(), []
            for rows in piece.batches(size, states):
                x = [each[rows] for each in arrays]
                for state in states:
                    state.rows = len(x[0])
                before.append([part for state in states for part in state.read()])
                outputs = [np.empty((len(x[0]), *layer._shape), np.float32) for layer in session.outputs]
                engine.predict(x, outputs, session.threads_now())
            found.append(tuple(samples.keep(np.concatenate(parts)) for parts in zip(*before, strict=True)))
    return [Rows(parts) for parts in zip(*found, strict=True)]
