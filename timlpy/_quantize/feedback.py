"""Rounds weights so that each one's error is made up for by others whose inputs are like its own.

This is GPTQ's method, in the form that needs only a Cholesky factor, on separate blocks of a row's terms.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from timlpy._quantize.survey import Patches
from timlpy._support.sizes import ceil_div

# The share that is added to each variance, so as not to trust a few patches or a silent input: of the
# block's mean variance, and for each term to a patch, of its own.
_DAMPING, _SHRINKAGE = 0.01, 1
_MEAN_BESIDE_A_BIAS = 0.05  # a bias takes up the mean error, but later samples may have another mean
_AT_ONCE = 1 << 16  # values of the patches or of the covariances

Rows = NDArray[np.float32]  # (group, row, term)


class Feedback:
    """For a matrix whose input has these `patches`, times the (group, term) `factors`.

    If it will `actually` get others, as the layers before it are rounded too, it makes up for that as well.
    A block has at most `width` terms. Without patches, each weight takes its nearest step.

    Attributes:
        means: Those of the patches, and of the actual ones, by (group, term).
    """

    def __init__(
        self,
        patches: Patches,
        actually: Patches | None,
        factors: NDArray[np.float64],
        width: int,
        has_bias: bool,
    ) -> None:
        self._groups, self._terms = factors.shape
        self._blocks = ceil_div(self._terms, width)
        self._width = width = ceil_div(self._terms, self._blocks)
        # Of the actual inputs with themselves, and then of the float network's with them.
        sources = [actually, patches] if actually else [patches]
        moments = np.zeros((len(sources), self._groups * self._blocks, width, width))
        sums, count = np.zeros(moments.shape[:3]), 0
        size = min(max(_AT_ONCE // sums[0].size, 2 * width), max(4 * _AT_ONCE // sums[0].size, 1))
        for batches in zip(*(_in_batches(each(), size) for each in sources), strict=True):
            terms = [self._by_block(batch) for batch in batches]
            for part in _parts(moments.shape[1], len(batches[0]) * width):
                blocks = [np.ascontiguousarray(each[part], np.float64) for each in terms]
                for index, block in enumerate(blocks):
                    moments[index, part] += block.transpose(0, 2, 1) @ blocks[0]
                    sums[index, part] += block.sum(axis=1)
            count += len(batches[0])
        padded, count = self._padded(factors).reshape(-1, width), max(count, 1)
        means = sums * padded / count
        self.means = [means[index].reshape(self._groups, -1)[:, : self._terms] for index in (-1, 0)]
        self._order = np.empty(padded.shape, np.intp)
        self._costs = np.empty(padded.shape, np.float32)
        self._shares = np.empty(moments.shape[1:], np.float32)
        self._mending = np.empty_like(self._shares) if actually else None
        share = 1 - _MEAN_BESIDE_A_BIAS if has_bias else 0
        for part in _parts(len(padded), width * width):
            covariances = moments[:, part] * (padded[part, None] * padded[part, :, None] / count)
            covariances -= share * means[:, part, :, None] * means[0, part, None]
            differences = covariances[-1] - covariances[0]
            self._factorise(part, covariances[0], _SHRINKAGE * width / count)
            if self._mending is not None:
                self._mending[part] = np.linalg.solve(covariances[0], differences.transpose(0, 2, 1))

    def rounded(self, steps: Rows, first_group: int, low: int, high: int) -> tuple[Rows, NDArray[np.float32]]:
        """Whole numbers for the rows of some groups, and each row's mean square error in any fixed unit."""
        groups, rows, _ = steps.shape
        part = slice(first_group * self._blocks, (first_group + groups) * self._blocks)
        shares, order = self._shares[part], (np.arange(groups * self._blocks)[:, None], self._order[part])
        in_blocks = self._padded(steps).transpose(0, 2, 1).reshape(-1, self._width, rows)
        if self._mending is not None:  # the weights that come nearest to the float results, by least squares
            in_blocks = in_blocks + self._mending[part] @ in_blocks
        errors = in_blocks[order]  # each weight, until it has been rounded
        whole, missed = np.empty_like(errors), np.zeros((len(errors), rows), np.float32)
        for term in range(self._width):
            wanted = (shares[:, term, None, : term + 1] @ errors[:, : term + 1])[:, 0]
            nearest = np.minimum(np.maximum(np.rint(wanted), low), high, out=whole[:, term])
            errors[:, term] -= nearest
            missed += self._costs[part, term, None] * np.square(wanted - nearest)
        errors[order] = whole
        found = errors.reshape(groups, -1, rows)[:, : self._terms].transpose(0, 2, 1)
        return found, missed.reshape(groups, -1, rows).sum(axis=1)

    def _factorise(self, part: slice, covariances: NDArray[np.float64], shrinkage: float) -> None:
        """Damps them in place. Terms that vary most go first, while others can still make up for them."""
        diagonal = np.arange(self._width)
        variances = np.maximum(covariances[:, diagonal, diagonal], 0)
        floor = np.maximum(_DAMPING * variances.mean(axis=1, keepdims=True), 1e-200)
        covariances[:, diagonal, diagonal] = variances * (1 + shrinkage) + floor
        rising = np.argsort(variances, axis=1, kind="stable")
        ordered = covariances[np.arange(len(rising))[:, None, None], rising[:, :, None], rising[:, None]]
        factor = np.linalg.cholesky(ordered)[:, ::-1, ::-1]
        pivots = factor[:, diagonal, diagonal]
        self._order[part] = rising[:, ::-1]
        self._shares[part] = (factor / pivots[:, None]).transpose(0, 2, 1)
        self._costs[part] = np.clip(np.square(pivots), 1e-30, 1e30)

    def _by_block(self, patches: NDArray[np.float32]) -> NDArray[np.floating]:
        """As (block, patch, term)."""
        terms = self._padded(patches.transpose(0, 2, 1).reshape(len(patches), self._groups, -1))
        return terms.reshape(len(patches), -1, self._width).transpose(1, 0, 2)

    def _padded(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """With whole blocks along the last axis."""
        spare = self._blocks * self._width - self._terms
        if not spare:
            return values
        return np.concatenate([values, np.zeros((*values.shape[:-1], spare), values.dtype)], axis=-1)


def _parts(count: int, values_each: int) -> list[slice]:
    step = max(_AT_ONCE // values_each, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _in_batches(arrays: Iterable[NDArray[np.float32]], size: int) -> Iterable[NDArray[np.float32]]:
    """Joined and cut, so that all but the last have `size` rows."""
    waiting: list[NDArray[np.float32]] = []
    count = 0
    for array in arrays:
        waiting.append(array)
        if (count := count + len(array)) >= size:
            joined, rest = np.concatenate(waiting) if len(waiting) > 1 else array, count % size
            yield from np.split(joined[: count - rest], count // size)
            waiting, count = [joined[count - rest :]], rest
    if count:
        yield np.concatenate(waiting)
