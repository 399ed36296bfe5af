"""The caller's labels and targets: checked as a whole, and never copied."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._model.losses import Loss
from timlpy._session.samples import by_name
from timlpy._support.checks import Checker, is_finite, listed_names
from timlpy._support.sizes import squeezed

_PIECE_VALUES = 1 << 14

ByLoss = tuple[NDArray[Any] | None, ...]  # an array for each loss that has one


class Targets:
    """What a loss takes as `y`, for the output of one layer."""

    def __init__(self, judged: Loss) -> None:
        output, loss, class_weight, self.weight, named, _, self._ignored, self._moves = judged
        self.loss = loss
        self.are_needed = judged.takes_targets
        self.has_classes = loss.endswith("cross_entropy")
        self.name = judged.name
        self._named = named
        self._shape, self._given_shape = output._shape, judged.shape
        self._channels = output.channel
        self._positions = output.row * output.col
        self._label_shape = self._shape[1:] if len(self._shape) == 3 else self._shape[:-1]
        self._class_weight = None if class_weight is None else np.array(class_weight)
        # A softmax makes one choice at each position; the other losses judge each value by itself.
        self.choices = self._positions * (1 if loss == "cross_entropy" else self._channels)
        # How many classes a label chooses among, and how many names: one past them may be the ignored one's.
        self.classes = {"cross_entropy": self._channels, "binary_cross_entropy": 2}.get(loss)
        self.most_names = self.classes and self.classes + (self._ignored == self.classes)

    def check(self, y: object, samples: int) -> NDArray[Any]:
        """A view of `y` with a row for each sample, as labels or in the shape of the layer that is judged."""
        array = Checker(self.name).array("y", y)
        if self.loss == "mse" and not self._named and array.dtype.kind != "f":
            raise ValueError(
                f"{self.name}: y holds integers, but the loss has defaulted to 'mse'; to classify, end the "
                "network with Softmax() or pass loss='cross_entropy', and otherwise pass loss='mse'"
            )
        if array.shape[:1] != (samples,):
            raise ValueError(f"{self.name}: x has {samples} samples, but y has shape {array.shape}")
        found = squeezed(array.shape[1:])
        if self.loss == "cross_entropy" and found == squeezed(self._label_shape):
            self._check_labels(array)
            return array.reshape(samples, *self._label_shape)
        if found != squeezed(self._given_shape):
            expected = f"targets of shape {(samples, *self._given_shape)}"
            if self.loss == "cross_entropy":
                expected = f"labels of shape {(samples, *self._label_shape)} or one-hot {expected}"
            raise ValueError(f"{self.name}: expected {expected}, found {array.shape}")
        if self._ignored is not None and 0 <= self._ignored < self._channels:
            raise ValueError(
                f"{self.name}: ignore_label={self._ignored} needs labels of shape "
                f"{(samples, *self._label_shape)}, but y holds one-hot or soft targets"
            )
        if self.has_classes and not 0 <= (least := array.min()) <= (most := array.max()) <= 1:
            raise ValueError(
                f"{self.name}: expected targets from 0 to 1 for {self.loss}, "
                f"found {most if least >= 0 else least}"
            )
        array = array.reshape(samples, *self._given_shape)
        for move in reversed(self._moves):
            if move.axes:
                array = array.transpose(np.argsort(move.axes))
            array = array.reshape(samples, *move.before)
        return array

    def divisor(self, y: NDArray[Any] | None, size: int, order: NDArray[np.int64] | None) -> float:
        """What the summed loss of some rows of a checked `y` is divided by for its mean, as in PyTorch."""
        if self._class_weight is None or y is None or y.ndim > len(self._shape):
            return self.counted(y, size, order)
        labels = map(self._heeded, self._picked(y, size, order))
        return float(sum(self._class_weight[piece.astype(np.intp)].sum() for piece in labels))

    def counted(self, y: NDArray[Any] | None, size: int, order: NDArray[np.int64] | None) -> int:
        """How many choices those rows have, without the ignored labels."""
        if self._ignored is None or y is None or y.ndim > len(self._shape):
            return size * self.choices
        return sum(self._heeded(piece).size for piece in self._picked(y, size, order))

    def nothing_to_judge(self, what: str) -> ValueError:
        """For a data set whose `divisor` is 0, which has no mean loss."""
        causes = []
        if self._ignored is not None:
            causes.append(f"is the ignore_label, {self._ignored}")
        if self._class_weight is not None:
            causes.append("has a class_weight of 0")
        return ValueError(f"{self.name}: every label of {what} {' or '.join(causes)}, so there is no loss")

    def _picked(self, y: NDArray[Any], size: int, order: NDArray[np.int64] | None) -> Iterator[NDArray[Any]]:
        rows = _PIECE_VALUES // self._positions
        picked: Iterable[NDArray[Any]]
        if order is None:
            picked = [y[:size]]
        elif rows > 1:
            picked = (y[order[start : start + rows]] for start in range(0, size, rows))
        else:
            picked = (y[row] for row in order)
        return itertools.chain.from_iterable(map(_pieces, picked))

    def _heeded(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels if self._ignored is None else labels[labels.astype(np.float64) != self._ignored]

    def _check_labels(self, labels: NDArray[Any]) -> None:
        for heeded in [labels] if self._ignored is None else map(self._heeded, _pieces(labels)):
            least, most = heeded.min(initial=0).item(), heeded.max(initial=0).item()
            if not 0 <= least <= most < self._channels:
                also = f" or {self._ignored}" * (self._ignored is not None)
                raise ValueError(
                    f"{self.name}: expected labels from 0 to {self._channels - 1}{also}, "
                    f"found {most if least >= 0 else least}"
                )
        if labels.dtype.kind == "f":
            for piece in _pieces(labels):
                if (fractions := piece[piece != np.floor(piece)]).size:
                    raise ValueError(f"{self.name}: expected whole numbers as labels, found {fractions[0]}")


class Outputs:
    """What a network takes as `y`. An output whose loss weighs nothing needs no targets, and ignores them."""

    def __init__(self, losses: Sequence[Loss]) -> None:
        self.each = [Targets(loss) for loss in losses if loss.weight]
        self.needed = [targets for targets in self.each if targets.are_needed]
        self._untrained = [loss.name for loss in losses if not loss.weight]

    def check(self, y: object, samples: int) -> ByLoss:
        if len(self.each) == 1 and self.needed and y is not None and not isinstance(y, Mapping):
            return (self.each[0].check(y, samples),)
        given = self._by_output(y)
        return tuple(each.check(given[each.name], samples) if each.are_needed else None for each in self.each)

    def check_weights(self, sample_weight: object, samples: int) -> ByLoss:
        """One array serves every loss, and a dict those that it names."""
        if sample_weight is None:
            return ()
        if not isinstance(sample_weight, Mapping):
            return (_checked_weights("Network", sample_weight, samples),) * len(self.each)
        names = [targets.name for targets in self.each]
        if stray := [key for key in sample_weight if key not in names and key not in self._untrained]:
            raise ValueError(
                f"Network: sample_weight has {listed_names(stray)}; the outputs are {listed_names(names)}"
            )
        return tuple(
            _checked_weights(name, sample_weight[name], samples) if name in sample_weight else None
            for name in names
        )

    def _by_output(self, y: object) -> Mapping[str, object]:
        names = [targets.name for targets in self.needed]
        if y is None:
            if names:
                raise TypeError(f"Network: expected y, the labels or targets of {listed_names(names)}")
            return {}
        for each in self.each:
            if not each.are_needed and (each.name in y if isinstance(y, Mapping) else not names):
                raise ValueError(
                    f"{each.name}: the loss 'minimize' takes no y; give its targets to an Input, as part of x"
                )
        if len(names) == 1 and not isinstance(y, Mapping):
            return {names[0]: y}
        return dict(zip(names, by_name("y", y, names, "output", self._untrained), strict=True))


def _checked_weights(owner: str, given: object, samples: int) -> NDArray[Any]:
    weights = Checker(owner).array("sample_weight", given)
    if weights.shape[:1] != (samples,) or weights.size != samples:
        raise ValueError(
            f"{owner}: expected sample_weight of shape ({samples},), with one number a sample, "
            f"found {weights.shape}"
        )
    weights = weights.reshape(samples)
    if not is_finite(weights) or weights.min() < 0:
        place = weights.argmax() if weights.min() >= 0 else weights.argmin()  # both find a NaN
        raise ValueError(
            f"{owner}: sample_weight[{place}] is {weights[place]}; "
            "expected weights of 0 or more, which are finite in float32"
        )
    return weights


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """All its values, in flat runs that take little memory."""
    for piece in np.nditer(array, ["external_loop", "buffered"], buffersize=_PIECE_VALUES):
        yield np.asarray(piece)
