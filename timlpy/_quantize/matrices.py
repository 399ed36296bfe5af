"""Rounds one matrix of a float layer, some rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.weights import Parameter
from timlpy._numbers.formats import INT4, Format, rounded
from timlpy._numbers.gains import on_columns
from timlpy._quantize.feedback import Feedback, Rows
from timlpy._quantize.survey import Patches

_WIDTHS = {8: 128, 4: 512}  # of a block of error feedback, by the weights' bits
_BYTES_A_WEIGHT, _BYTES_A_COVARIANCE = 64, 32  # while it is worked on, with a margin
# The 4-bit scales that are tried cover down to this share of a row's largest weight. Fewer weights get more.
_LEAST_SHARE, _TRIED_WEIGHTS, _FEWEST_TRIES, _MOST_TRIES = 0.4, 1 << 22, 4, 32


class Rounded(NamedTuple):
    """The integers, and for each row: its scale, its mean sum's shortfall, and its `sums_by_sign`."""

    stored: Parameter
    scales: NDArray[np.float32]
    shortfalls: NDArray[np.float64]
    signed_sums: NDArray[np.float64]


def limits_of(element: Format) -> tuple[int, int]:
    """Those of a weight. TFLite's kernels may assume that no 8-bit one is -128."""
    return element.low if element == INT4 else -element.high, element.high


def sums_by_sign(weights: NDArray[Any]) -> NDArray[np.float64]:
    """Along the last axis, the sums of the positive weights and of the negative ones' sizes."""
    above = np.maximum(weights, 0).sum(axis=-1, dtype=np.float64)
    return np.stack([above, above - weights.sum(axis=-1, dtype=np.float64)])


class Matrix:
    """A float parameter times a factor for each row, over its input's gains, for integers of one format.

    Each `together` rows share a scale. With `patches` of its input, errors are fed back, in `room` bytes.
    `Feedback` explains those that it `actually` gets.

    Attributes:
        largest: Each row's largest weight.
        reach: The weight that each row's largest integer should stand for.
    """

    def __init__(
        self,
        parameter: Parameter,
        element: Format,
        *,
        factors: Any,
        gains: bytes,
        groups: int,
        together: int,
        has_bias: bool,
        patches: Patches | None,
        actually: Patches | None,
        room: int,
    ) -> None:
        self._parameter, self._element, self._groups = parameter, element, groups
        self._has_bias, self._patches, self._room, self._gains = has_bias, patches, room, gains
        self._actually = actually
        self._rows, self._terms = parameter.shape[0], parameter.count // parameter.shape[0]
        self._factors = np.broadcast_to(np.asarray(factors, np.float64), self._rows)
        self._feedback: Feedback | None = None
        self._last: Rounded | None = None
        pieces = (abs(self._real(rows, group)).max(axis=2).ravel() for rows, group in self._pieces())
        self.largest = np.concatenate(list(pieces)) * abs(self._factors)
        self.reach = np.repeat(self.largest.reshape(-1, together).max(axis=1), together)
        if element == INT4 and patches:
            self.reach = self.reach * self._best_shares(together)

    def rounded(self, scales: NDArray[np.float32], like: Parameter) -> Rounded:
        """With these scales, stored as `like` is. It keeps the last result, which serves many networks."""
        if self._last and np.array_equal(scales, self._last.scales):
            return self._last
        stored = Parameter(like.label, like.packing, learned=like.learned, element=like.element)
        shortfalls, signed = np.zeros(self._rows), np.zeros((2, self._rows))
        for rows, group in self._pieces():
            steps = self._steps(self._real(rows, group), rows, scales)
            if self._patches:
                feedback = self._fed_back()
                whole, _ = feedback.rounded(steps.astype(np.float32), group, *limits_of(self._element))
                wanted, actual = (each[group : group + len(steps), :, None] for each in feedback.means)
                shortfalls[rows] = (steps @ wanted - whole @ actual).ravel() * scales[rows]
            else:
                whole = rounded(steps).clip(-self._element.high, self._element.high)
            signed[:, rows] = sums_by_sign(whole).reshape(2, -1)
            values = whole.astype(self._element.dtype).reshape(-1, *stored.shape[1:])
            stored.packing.pack(values, stored.storage, rows.start)
        self._last, self._feedback = Rounded(stored, scales, shortfalls, signed), None
        return self._last

    def _best_shares(self, together: int) -> NDArray[np.float64]:
        tries = int(np.clip(_TRIED_WEIGHTS // self._parameter.count, _FEWEST_TRIES, _MOST_TRIES))
        shares = np.geomspace(1, _LEAST_SHARE, tries)
        scales, errors = np.maximum(self.reach / self._element.high, 1e-20), np.empty((self._rows, tries))
        for rows, group in self._pieces(tries):
            steps = self._steps(self._real(rows, group), rows, scales).astype(np.float32)
            each = np.divide(steps[:, :, None], shares[:, None], dtype=np.float32).reshape(
                len(steps), -1, self._terms
            )
            missed = self._fed_back().rounded(each, group, *limits_of(self._element))[1]
            errors[rows] = missed.reshape(-1, tries) * np.square(shares)
        return np.repeat(shares[errors.reshape(-1, together, tries).sum(axis=1).argmin(axis=1)], together)

    def _fed_back(self) -> Feedback:
        assert self._patches
        if self._feedback is None:
            most = self._room // _BYTES_A_COVARIANCE // (self._groups * self._terms)
            width = int(np.clip(most, 1, _WIDTHS[self._element.bits]))
            factors = on_columns(self._gains, self._groups, self._terms)
            self._feedback = Feedback(self._patches, self._actually, factors, width, self._has_bias)
        return self._feedback

    def _pieces(self, copies: int = 1) -> Iterator[tuple[slice, int]]:
        """The rows of whole groups or of a part of one, and the first of those groups."""
        most = max(min(self._room // _BYTES_A_WEIGHT, 1 << 19) // (self._terms * copies), 1)
        size = self._rows // self._groups
        count = max(most // size, 1)
        for group in range(0, self._groups, count):
            stop = min(group + count, self._groups) * size
            for start in range(group * size, stop, most):
                yield slice(start, min(start + most, stop)), group

    def _real(self, rows: slice, group: int) -> Rows:
        """Without the rows' factors."""
        values = self._parameter.packing.unpack(self._parameter.storage, rows.start, rows.stop)
        groups = max(len(values) * self._groups // self._rows, 1)
        values = values.reshape(groups, -1, self._terms)
        if self._gains:
            values /= on_columns(self._gains, self._groups, self._terms)[group : group + groups, None]
        return values

    def _steps(self, real: Rows, rows: slice, scales: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(real * (self._factors[rows] / scales[rows]).reshape(len(real), -1, 1))
