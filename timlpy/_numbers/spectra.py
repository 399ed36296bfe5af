"""The constants of the front ends, as `tf.signal` has them and as csrc/kernels/sound/ reads them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

WINDOWS = {"hann": 0.5, "hamming": 0.54}  # each one's mean
LEAST_FFT, MOST_FFT = 4, 65536
MOST_BANDS = 1024
POWERS = 0.01, 4  # the least and the most
LEAST_FLOOR = 1e-37


def window_of(window: str | NDArray[Any], frame: int) -> Floats:
    """In `tf.signal`, a periodic window of an odd length ends as it begins."""
    if not isinstance(window, str):
        return window.astype(np.float64)
    period = frame - frame % 2
    if not period:
        return np.ones(1)
    values = WINDOWS[window] - (1 - WINDOWS[window]) * np.cos(2 * np.pi / period * np.arange(frame))
    return np.array(values.astype(np.float32), np.float64)  # as the same given as an array


def mel_filters(bands: int, fft: int, rate: float, low: float, high: float) -> Iterator[Floats]:
    """The columns of `linear_to_mel_weight_matrix`: triangles on HTK's scale."""
    bins = np.log1p(np.linspace(0, rate / 2, fft // 2 + 1) / 700)
    edges = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2)
    for start, peak, end in zip(edges, edges[1:], edges[2:], strict=False):
        yield np.maximum(np.minimum((bins - start) / (peak - start), (end - bins) / (end - peak)), 0)


def cosine_transform(bands: int, coefficients: int) -> Floats:
    """The matrix of `mfccs_from_log_mel_spectrograms`."""
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients))
    return np.array(math.sqrt(2 / bands) * np.cos(angles), np.float64)


def cosines(bands: int) -> Floats:
    """One whole turn. Band b's factor in coefficient k is number (2 b + 1) k of these, counted round."""
    return np.array(np.cos(np.pi / (2 * bands) * np.arange(4 * bands)), np.float64)


def twiddles(fft: int) -> Floats:
    """For each k from 1 below fft / 8, the cosine and the sine of k, 2 k and 3 k steps of a turn."""
    angles = 2 * np.pi / fft * np.outer(np.arange(1, fft // 8), (1, 2, 3))
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).ravel()


class SparseFilters(NamedTuple):
    """A run of bins for each band, as its first bin and its count, and two weights for each of those in turn.

    The first weight is the band's own. The second is that of the next band, whose own run has the rest of it.
    So overlapping triangles visit each bin once.
    """

    runs: NDArray[np.int64]
    weights: Floats

    @classmethod
    def of(cls, columns: Iterable[Floats]) -> SparseFilters:
        runs, weights = [], []
        later = iter(columns)
        own = next(later).copy()
        for column in itertools.chain(later, [np.zeros_like(own)]):
            used = np.flatnonzero(own)
            run = slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)
            runs.append((run.start, run.stop - run.start))
            weights.append(np.stack([own[run], column[run]], axis=1))
            own = column.copy()
            own[run] = 0
        return cls(np.array(runs, np.int64), np.concatenate(weights))
