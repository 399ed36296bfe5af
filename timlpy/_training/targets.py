"""The caller's labels and targets: checked as a whole, and never copied."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._model.losses import Loss
from timlpy._session.samples import Arrays, by_name
from timlpy._support.checks import Checker

_PIECE_VALUES = 1 << 14


class Targets:
    """What a loss takes as `y`, for the output of one layer."""

    def __init__(self, judged: Loss) -> None:
        output, loss, class_weight, self.weight, named = judged
        self.loss = loss
        self.has_classes = loss != "mse"
        self.name = output.name
        self._named = named
        self._shape = output._shape
        self._channels = output.channel
        self._positions = output.row * output.col
        self._label_shape = self._shape[1:] if len(self._shape) == 3 else self._shape[:-1]
        self._class_weight = None if class_weight is None else np.array(class_weight)
        # A softmax makes one choice at each position; the other losses judge each value by itself.
        self.choices = self._positions * (1 if loss == "cross_entropy" else self._channels)

    def check(self, y: object, samples: int) -> NDArray[Any]:
        """A view of `y` with a row for each sample, as labels or in the output's shape."""
        array = Checker(self.name).array("y", y)
        if self.loss == "mse" and not self._named and array.dtype.kind != "f":
            raise ValueError(
                f"{self.name}: y holds integers, but the loss has defaulted to 'mse'; to classify, end the "
                "network with Softmax() or pass loss='cross_entropy', and otherwise pass loss='mse'"
            )
        if array.shape[:1] != (samples,):
            raise ValueError(f"{self.name}: x has {samples} samples, but y has shape {array.shape}")
        found = _squeezed(array.shape[1:])
        if self.loss == "cross_entropy" and found == _squeezed(self._label_shape):
            self._check_labels(array)
            return array.reshape(samples, *self._label_shape)
        if found != _squeezed(self._shape):
            expected = f"targets of shape {(samples, *self._shape)}"
            if self.loss == "cross_entropy":
                expected = f"labels of shape {(samples, *self._label_shape)} or one-hot {expected}"
            raise ValueError(f"{self.name}: expected {expected}, found {array.shape}")
        if self.has_classes and not 0 <= (least := array.min()) <= (most := array.max()) <= 1:
            raise ValueError(
                f"{self.name}: expected targets from 0 to 1 for {self.loss}, "
                f"found {most if least >= 0 else least}"
            )
        return array.reshape(samples, *self._shape)

    def divisor(self, y: NDArray[Any], size: int, order: NDArray[np.int64] | None) -> float:
        """What the summed loss of some rows of a checked `y` is divided by for its mean, as in PyTorch."""
        if self._class_weight is None or y.ndim > len(self._shape):
            return size * self.choices
        rows = _PIECE_VALUES // self._positions
        picked: Iterable[NDArray[Any]]
        if order is None:
            picked = [y[:size]]
        elif rows > 1:
            picked = (y[order[start : start + rows]] for start in range(0, size, rows))
        else:
            picked = (y[row] for row in order)
        pieces = itertools.chain.from_iterable(map(_pieces, picked))
        return float(sum(self._class_weight[piece.astype(np.intp)].sum() for piece in pieces))

    def _check_labels(self, labels: NDArray[Any]) -> None:
        least, most = labels.min().item(), labels.max().item()
        if not 0 <= least <= most < self._channels:
            raise ValueError(
                f"{self.name}: expected labels from 0 to {self._channels - 1}, "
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
        self._untrained = [loss.output.name for loss in losses if not loss.weight]

    def check(self, y: object, samples: int) -> Arrays:
        given: Sequence[object] = [y]
        if len(self.each) > 1 or isinstance(y, Mapping):
            given = by_name("y", y, [targets.name for targets in self.each], "output", self._untrained)
        return tuple(targets.check(value, samples) for targets, value in zip(self.each, given, strict=True))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """All its values, in flat runs that take little memory."""
    for piece in np.nditer(array, ["external_loop", "buffered"], buffersize=_PIECE_VALUES):
        yield np.asarray(piece)
