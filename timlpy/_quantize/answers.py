"""Which outputs are a classifier's, and what they answer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._quantize.parts import function_of, judged_for, maker_of
from timlpy._quantize.samples import Samples
from timlpy._session.samples import Arrays
from timlpy._session.session import Session
from timlpy._support.mapped import gathered
from timlpy.layers import Layer

# The Softmax of logits gives its best class this much on average, over the root of the number of classes.
_CONFIDENT = 0.7


class Members(NamedTuple):
    """Each pair of a sample and a class that it shows."""

    samples: NDArray[np.intp]
    classes: NDArray[np.intp]

    def sizes(self, among: NDArray[np.bool_], least: int = 0) -> NDArray[np.intp]:
        """How many of these samples show each class."""
        length = max(least, int(self.classes.max()) + 1)
        return np.bincount(self.classes[among[self.samples]], minlength=length)

    def in_classes_mostly_of(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The samples of each class that is more than half made of the `chosen` ones."""
        is_mostly_chosen = 2 * self.sizes(chosen) > self.sizes(np.ones_like(chosen))
        found = np.zeros_like(chosen)
        found[self.samples[is_mostly_chosen[self.classes]]] = True
        return found


class Classifier(NamedTuple):
    """One of the watched layers, at `place`, whose values choose classes.

    The answer is the largest channel; or with a `threshold`, a no or a yes for each, as two classes.
    """

    layer: Layer
    place: int
    threshold: float | None = None
    labels: NDArray[Any] | None = None
    is_a_guess: bool = False

    @property
    def class_count(self) -> int:
        return self.layer.channel * (1 if self.threshold is None else 2)

    def answers(self, values: NDArray[np.float32]) -> NDArray[np.intp]:
        """A row for each sample."""
        values = by_channel(values)
        if self.threshold is None:
            return np.asarray(values.argmax(axis=2))
        return (2 * np.arange(values.shape[2]) + (values > self.threshold)).reshape(len(values), -1)

    def changed(self, ours: NDArray[np.float32], theirs: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Where the float network has a tie, any of its best classes is its answer."""
        if self.threshold is not None:
            return np.asarray(self.answers(ours) != self.answers(theirs))
        scores = by_channel(theirs)
        chosen = np.take_along_axis(scores, self.answers(ours)[:, :, None], axis=2)
        return np.asarray(chosen[:, :, 0] < scores.max(axis=2))

    def describe(self, answer: int) -> str:
        if self.threshold is None:
            return f"class {answer}"
        return f"the {('no', 'yes')[answer % 2]} of channel {answer // 2}"

    def members(self, outputs: Iterable[Arrays]) -> Members:
        """By the float network's answers."""
        pairs, start = [], 0
        for piece in outputs:
            answers = self.answers(gathered(piece[self.place]))
            numbers = np.arange(start, start + len(answers))
            pairs.append(np.unique(numbers[:, None] * self.class_count + answers))
            start += len(answers)
        return Members(*np.divmod(np.concatenate(pairs), self.class_count))


def by_channel(values: NDArray[Any]) -> NDArray[Any]:
    """A batch as (sample, position, channel)."""
    if values.ndim == 4:
        return values.reshape(*values.shape[:2], -1).transpose(0, 2, 1)
    return values.reshape(len(values), -1, values.shape[-1])


def classifiers_of(
    session: Session, samples: Samples, watched: Sequence[Layer], outputs: Sequence[Arrays], has_classes: bool
) -> Iterator[Classifier]:
    """`outputs` has the float values of the `watched` layers, for each piece of the samples."""
    layers = session.by_name
    for loss in session.every_loss:
        output, labels = judged_for(loss.output, layers), samples.labels(loss.name)
        maker = maker_of(output, layers)
        is_sigmoid = function_of(maker) == "sigmoid"
        if maker._kind == "softmax":
            yield Classifier(maker, watched.index(maker), labels=labels)
        elif output is not loss.output:
            if maker_of(loss.output, layers)._traits.reach == "pixel":  # it picks a channel
                yield Classifier(output, watched.index(output), labels=labels)
        elif loss.function == "binary_cross_entropy" or (is_sigmoid and not loss.named):
            yield Classifier(output, watched.index(output), 0.5 if is_sigmoid else 0, labels)
        elif loss.function == "cross_entropy":
            yield Classifier(output, watched.index(output), labels=labels)
        elif output.channel > 1 and not loss.named:
            place, could_be_logits = watched.index(output), _could_be_logits(output, session)
            if (has_classes and len(session.outputs) == 1) or (could_be_logits and labels is not None):
                yield Classifier(output, place, labels=labels)
            elif could_be_logits and not session.progress.step and _is_confident(outputs, place):
                yield Classifier(output, place, is_a_guess=True)


def _could_be_logits(output: Layer, session: Session) -> bool:
    is_autoencoder = any(math.prod(each._shape) == output.channel for each in session.inputs)
    return math.prod(output._shape) == output.channel and not is_autoencoder


@np.errstate(all="ignore")
def _is_confident(outputs: Sequence[Arrays], place: int) -> bool:
    """An imported classifier often has no Softmax, and nothing but its values says what it is."""
    best = []
    for piece in outputs:
        logits = gathered(piece[place]).reshape(len(piece[place]), -1)
        best.append(1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1))
    return bool(np.nan_to_num(np.concatenate(best)).mean() >= _CONFIDENT / math.sqrt(logits.shape[1]))


def members_by_label(labels: NDArray[Any]) -> Members:
    return Members(np.arange(len(labels)), np.unique(labels, return_inverse=True)[1])
