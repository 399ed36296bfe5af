"""The constants of the front ends, as `tf.signal` has them and as csrc/kernels/sound/ reads them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

WINDOWS = {"hann": 0.5, "hamming": 0.54}  # each one's mean
LEAST_FFT, MOST_FFT = 4, 65536
BINS_AT_ONCE = 4  # as in frames.h


def window_of(window: str | NDArray[Any], frame: int) -> Floats:
    """In `tf.signal`, a periodic window of an odd length ends as it begins."""
    if not isinstance(window, str):
        return window.astype(np.float64)
    period = frame - frame % 2
    if not period:
        return np.ones(1)
    values = WINDOWS[window] - (1 - WINDOWS[window]) * np.cos(2 * np.pi / period * np.arange(frame))
    return values.astype(np.float32).astype(np.float64)  # as the same given as an array


def mel_filters(bands: int, fft: int, rate: float, low: float, high: float) -> Iterator[Floats]:
    """The columns of `linear_to_mel_weight_matrix`: triangles on HTK's scale."""
    bins = np.log1p(np.linspace(0, rate / 2, fft // 2 + 1) / 700)
    edges = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2)
    for start, peak, end in zip(edges, edges[1:], edges[2:], strict=False):
        yield np.maximum(np.minimum((bins - start) / (peak - start), (end - bins) / (end - peak)), 0)


def cosine_transform(bands: int, coefficients: int) -> Floats:
    """The matrix of `mfccs_from_log_mel_spectrograms`."""
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients))
    return math.sqrt(2 / bands) * np.cos(angles)


def cosines(bands: int) -> Floats:
    """One whole turn. Band b's factor in coefficient k is number (2 b + 1) k of these, counted round."""
    return np.cos(np.pi / (2 * bands) * np.arange(4 * bands))


def twiddles(fft: int) -> Floats:
    """For each k from 1 below fft / 8, the cosine and the sine of k, 2 k and 3 k steps of a turn."""
    angles = 2 * np.pi / fft * np.outer(np.arange(1, fft // 8), (1, 2, 3))
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).ravel()


class SparseFilters(NamedTuple):
    """Each band's first bin and its count of bins, and the weights of all those in turn."""

    runs: NDArray[np.int64]
    weights: Floats

    @classmethod
    def of(cls, columns: Iterable[Floats]) -> SparseFilters:
        runs, weights = [], []
        for column in columns:
            used = np.flatnonzero(column)
            first, last = (int(used[0]), int(used[-1])) if len(used) else (0, 0)
            count = ((last - first) // BINS_AT_ONCE + 1) * BINS_AT_ONCE
            first = max(min(first, len(column) - count), 0)
            runs.append((first, count))
            weights.append(np.zeros(count))
            weights[-1][: len(column) - first] = column[first : first + count]
        return cls(np.array(runs, np.int64), np.concatenate(weights))
