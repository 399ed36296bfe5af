"""How far a network's outputs are from the float network's, by each of the rules of `tolerance`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._quantize.answers import Classifier, Members
from timlpy._quantize.parts import Along, Parts, judged_for, maker_of, parts_of
from timlpy._quantize.samples import Piece
from timlpy._session.samples import Arrays
from timlpy._session.session import Session
from timlpy._support.mapped import gathered
from timlpy.layers import Layer

TOLERANCE = 0.2  # by default
_FEWEST_IN_A_CLASS = 5  # samples
# Values vary if their deviation is over this share of their mean. Less is the float network's own rounding.
_NOISE, _FLOAT16_NOISE = 1e-5, 1e-3
_LARGEST = 1e30  # stands for an error that is not finite


class Unmet(ValueError):
    """No choice of formats meets the tolerance."""


class Miss(NamedTuple):
    """A figure over its limit, and the same in words. The rule is met up to an `excess` of 1."""

    excess: float
    layer: str = ""
    words: str = ""


class Verdict(NamedTuple):
    """The `worst` of all rules, and the worst `error`, which leaves out the answers, as they go in jumps.

    `by_piece` has the `error` of each piece that ran, and `changed` how many of its answers changed.
    """

    worst: Miss
    error: Miss
    by_piece: Sequence[float] = ()
    changed: Sequence[int] = ()

    @property
    def passes(self) -> bool:
        return self.worst.excess <= 1


def watched_by(session: Session) -> list[Layer]:
    """The outputs, the layers that made their values, and the input of any Softmax among those."""
    layers, found = session.by_name, []
    for output in (judged_for(each, layers) for each in session.outputs):
        found += [output, maker := maker_of(output, layers)]
        if maker._kind == "softmax":
            found.append(layers[maker.inputs[0]])
    found += [loss.output for loss in session.every_loss if loss.moves]
    return list(dict.fromkeys(found))


def varies(mean: Any, variance: Any, dtype: str) -> Any:
    return variance > np.square((_FLOAT16_NOISE if dtype == "float16" else _NOISE) * mean)


class _Spread:
    """A limit on the error over the standard deviation, in each part of a layer, on the `counted` samples."""

    def __init__(
        self, parts: Parts, place: int, counted: NDArray[np.bool_], limit: float, where: str
    ) -> None:
        self._parts, self.place, self._limit, self._where = parts, place, limit, where
        self._counted, self.total = counted, int(counted.sum())
        self._variance: NDArray[np.float64] = np.ones(1)
        self.is_finite = True

    def learn(self, pieces: Sequence[Piece], outputs: Sequence[Arrays], dtype: str) -> None:
        """Measures the float values. A part that does not vary has no limit, unless it is all there is."""

        def mean_of(change: Any) -> Any:
            batches = (gathered(each[self.place]).astype(np.float64) for each in outputs)
            return sum(map(self.sums, pieces, map(change, batches))) / self.total

        mean = mean_of(lambda values: values)
        centre = self._parts.spread(mean)
        variance = mean_of(lambda values: np.square(values - centre))
        otherwise = np.maximum(np.square(mean), 1 / _LARGEST) if len(mean) == 1 else np.inf
        self._variance = np.where(varies(mean, variance, dtype), variance, otherwise)
        self.is_finite = bool(np.isfinite(variance).all())

    def count(self, piece: Piece) -> int:
        return int(self._counted[piece.rows].sum())

    def sums(self, piece: Piece, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(self._parts.means(values)[self._counted[piece.rows]].sum(axis=0))

    def miss(self, sums: Any, samples: int) -> Miss:
        shares = np.fmin(np.sqrt(sums / max(samples, 1) / self._variance), _LARGEST)
        worst = int(shares.argmax())
        share, what = float(shares[worst]), self._parts.describe(worst)
        amount = f"is off by {percent(share)} of its spread" if share < _LARGEST else "is not finite"
        return Miss(_over(share, self._limit), self._parts.layer.name, f"{what} {amount}{self._where}")


class _Answers:
    """Limits on the answers that change: of all, and of each class that enough samples show."""

    def __init__(
        self,
        classifier: Classifier,
        members: Members,
        pieces: Sequence[Piece],
        outputs: Sequence[Arrays],
        counted: NDArray[np.bool_],
        limit: float,
    ) -> None:
        self._classifier, self._counted, self._limit = classifier, counted, limit
        self.place = classifier.place
        self._totals: Any = sum(
            self._tally(classifier.answers(gathered(each[self.place]))[counted[piece.rows]])
            for piece, each in zip(pieces, outputs, strict=True)
        )
        self._is_large = members.sizes(counted, classifier.class_count) >= _FEWEST_IN_A_CLASS

    def lost(self, piece: Piece, ours: NDArray[np.float32], theirs: NDArray[np.float32]) -> NDArray[np.intp]:
        changed = self._classifier.changed(ours, theirs) & self._counted[piece.rows, None]
        return self._tally(self._classifier.answers(theirs)[changed])

    def miss(self, lost: Any, part: float) -> Miss:
        """Of so large a `part` of the samples."""
        name, share = self._classifier.layer.name, lost.sum() / self._totals.sum() / part
        misses = [Miss(_over(share, self._limit), name, f"{percent(share)} of the answers of {name} change")]
        shares = lost / np.maximum(self._totals, 1) * self._is_large
        if shares[worst := int(shares.argmax())] >= 0.5:
            words = (
                f"{self._classifier.describe(worst)} of {name} loses {percent(shares[worst])} of its answers"
            )
            misses.append(Miss(1 + shares[worst], name, words))
        return max(misses)

    def _tally(self, answers: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.bincount(answers.ravel(), minlength=self._classifier.class_count)


class Reference:
    """The float `outputs` of the watched layers on each piece, and the rules that others must meet.

    Only the `kept` samples count. Where some of those dwarf the rest, the `ordinary` ones also count alone,
    unless the rules for answers look after them.
    """

    def __init__(
        self,
        session: Session,
        pieces: Sequence[Piece],
        outputs: Sequence[Arrays],
        tolerance: float,
        kept: NDArray[np.bool_],
        ordinary: NDArray[np.bool_] | None = None,
        classifiers: Sequence[tuple[Classifier, Members]] = (),
    ) -> None:
        self.watched, self.tolerance = watched_by(session), tolerance
        self._setting = session, pieces, kept, ordinary, [each for each, _ in classifiers]
        self._outputs = {piece.rows.start: each for piece, each in zip(pieces, outputs, strict=True)}
        self._answers = [_Answers(*each, pieces, outputs, kept, tolerance / 2) for each in classifiers]
        self._spreads: list[_Spread] = []
        classified = {each.layer for each, _ in classifiers if not each.is_a_guess}
        layers = session.by_name
        for output in (judged_for(each, layers) for each in session.outputs):
            is_classified = not classified.isdisjoint((output, maker_of(output, layers)))
            limits: dict[Parts, float] = {Along(output, None): tolerance}
            limits |= dict.fromkeys(parts_of(output, layers), 2 * tolerance)
            for parts, limit in limits.items():
                place = self.watched.index(parts.layer)
                self._spreads.append(_Spread(parts, place, kept, limit, ""))
                if ordinary is not None and not is_classified:
                    self._spreads.append(_Spread(parts, place, ordinary, limit, " on the ordinary samples"))
        with np.errstate(all="ignore"):
            for spread in self._spreads:
                spread.learn(pieces, outputs, session.options.dtype)

    def moved_to(self, outputs: Sequence[Arrays]) -> Reference:
        """The same rules, around other values."""
        session, pieces, kept, ordinary, classifiers = self._setting
        members = [(each, each.members(outputs)) for each in classifiers]
        return Reference(session, pieces, outputs, self.tolerance, kept, ordinary, members)

    @property
    def is_finite(self) -> bool:
        return all(spread.is_finite for spread in self._spreads)

    @np.errstate(all="ignore")
    def judge(
        self,
        pieces: Sequence[Piece],
        results: Iterable[tuple[Piece, Sequence[NDArray[np.float32]]]],
        *,
        hasty: bool = False,
    ) -> Verdict:
        """Of these pieces, from their results. If `hasty`, it stops once they can't pass."""
        sums: list[Any] = [0] * len(self._spreads)
        counts = [0] * len(self._spreads)
        totals = [sum(map(spread.count, pieces)) for spread in self._spreads]
        part = max(totals[0], 1) / self._spreads[0].total
        lost: list[Any] = [0] * len(self._answers)
        by_piece, changed = [], []
        for piece, ours in results:
            theirs = [gathered(each) for each in self._outputs[piece.rows.start]]
            squares = [
                np.square(np.subtract(*pair, dtype=np.float64)) for pair in zip(ours, theirs, strict=True)
            ]
            own = 0.0
            for index, spread in enumerate(self._spreads):
                added, count = spread.sums(piece, squares[spread.place]), spread.count(piece)
                sums[index], counts[index] = sums[index] + added, counts[index] + count
                own = max(own, spread.miss(added, count).excess)
            by_piece.append(own)
            tallies = [each.lost(piece, ours[each.place], theirs[each.place]) for each in self._answers]
            lost = list(map(np.add, lost, tallies))
            changed.append(sum(int(each.sum()) for each in tallies))
            if hasty and not (sure := self._verdict(sums, totals, lost, part)).passes:
                if sure.error.excess <= 1:  # the answers decided it, whatever the errors of so few pieces
                    counts = totals
                break
        return self._verdict(sums, counts, lost, part)._replace(by_piece=by_piece, changed=changed)

    def _verdict(self, sums: list[Any], counts: list[int], lost: list[Any], part: float) -> Verdict:
        error = max(spread.miss(*each) for spread, *each in zip(self._spreads, sums, counts, strict=True))
        changes = [answers.miss(each, part) for answers, each in zip(self._answers, lost, strict=True)]
        return Verdict(max([error, *changes]), error)


def _over(figure: float, limit: float) -> float:
    return float(figure) / max(limit, 1 / _LARGEST)


def percent(share: float) -> str:
    """With three figures that count, or more."""
    decimals = max(0, -math.floor(math.log10(share))) if 0 < share < math.inf else 0
    return f"{share:,.{decimals}%}"
