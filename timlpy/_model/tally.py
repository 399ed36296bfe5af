"""Counts each pair of a label and an answer, in memory that grows with neither the samples nor the pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._model.losses import Loss

_WAITING_VALUES = 1 << 14  # rows gather up to this, so that small batches cost no NumPy calls


class Row(NamedTuple):
    """What the op `tally` writes for one sample: `width` values, which are counts or else pairs."""

    classes: int
    width: int
    in_pairs: bool


def row_of(loss: Loss) -> Row | None:
    """None where there are no classes."""
    if loss.function == "binary_cross_entropy":
        return Row(2, 4, False)
    if loss.function != "cross_entropy":
        return None
    classes, pairs = loss.output.channel, 2 * loss.output.row * loss.output.col
    return Row(classes, min(classes**2, pairs), pairs < classes**2)


class Counts(NamedTuple):
    """The cells of a confusion matrix that are not 0, as `label * classes + answer`, and their values."""

    classes: int
    cells: NDArray[np.int64]
    values: NDArray[np.int64]

    def matrix(self) -> NDArray[np.int64]:
        matrix = np.zeros(self.classes**2, np.int64)
        matrix[self.cells] = self.values
        return matrix.reshape(self.classes, self.classes)


class Tally:
    """One output's counts during an evaluation."""

    def __init__(self, row: Row, batch: int) -> None:
        self._row = row
        self._rows = np.zeros((max(batch, _WAITING_VALUES // row.width), row.width), np.uint32)
        self._used = 0
        self._cells = self._values = np.zeros(0, np.int64)

    def rows(self, samples: int) -> NDArray[np.uint32]:
        """Zeroed rows for the kernel to fill before the next call."""
        if self._used + samples > len(self._rows):
            self._collect()
        self._used += samples
        return self._rows[self._used - samples : self._used]

    def add_pairs(self, labels: NDArray[Any], answers: NDArray[Any]) -> None:
        cells = labels.astype(np.int64) * self._row.classes + answers.astype(np.int64)
        self._add(*np.unique(cells, return_counts=True))

    def add_matrix(self, matrix: NDArray[np.int64]) -> None:
        cells = np.flatnonzero(matrix)
        self._add(cells, matrix.flat[cells])

    def counts(self) -> Counts:
        self._collect()
        return Counts(self._row.classes, self._cells, self._values)

    def _collect(self) -> None:
        rows = self._rows[: self._used]
        if self._row.in_pairs:
            labels, answers = rows.reshape(-1, 2).T
            counted = labels > 0
            self.add_pairs(labels[counted] - 1, answers[counted])
        else:
            self.add_matrix(rows.sum(axis=0, dtype=np.int64))
        rows.fill(0)
        self._used = 0

    def _add(self, cells: NDArray[Any], values: NDArray[Any]) -> None:
        """`cells` are in order, each once."""
        if len(self._cells):
            known = np.union1d(self._cells, cells)
            sums = np.zeros(len(known), np.int64)
            sums[np.searchsorted(known, self._cells)] = self._values
            sums[np.searchsorted(known, cells)] += values
            cells, values = known, sums
        self._cells, self._values = cells, values


Counts.__module__ = "timlpy"  # for pickles
