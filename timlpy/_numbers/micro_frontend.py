"""The tables of MicroFrontend's kernel, in the order in which micro_frontend.c reads them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import INT16, INT32, Quantization
from timlpy._numbers.tables import Table

RATE, FRAME, BANDS, POINTS = 16000, 480, 40, 256
STATE = 2 * BANDS + 1  # 16-bit values for each channel
COUNTS, FEATURES = Quantization(1.0, 0), Quantization(1 / 25.6, 0)

_LOWEST, _HIGHEST = 125, 7500  # hertz
_BINS = np.arange(5, 241)  # those between the two
_ONE = 4096  # in the window and the filters


@functools.cache
def tables(as_micro_speech: bool) -> tuple[Table, Table]:
    """Those of 32 bits and those of 16, rounded as micro_speech's are, or else as microWakeWord's."""
    roots = np.outer(np.arange(POINTS // 4), (1, 2, 3)).ravel() / POINTS
    splits = np.arange(_BINS[0], POINTS // 2 + 1) / (2 * POINTS) + 1 / 4
    slopes, widths = _filters(rounds_down=as_micro_speech)
    window = _nearest(_ONE * np.sin(np.pi * (np.arange(FRAME) + 0.5) / FRAME) ** 2)
    if not as_micro_speech:  # its tables are made in single precision, which tips three near ties
        window[17] += 1
        slopes[np.isin(_BINS, (149, 221))] += 1 - (1 << 16)
    places = np.arange(129) / 128
    bulges = _nearest(65536 * (np.log2(1 + places) - places))
    words = np.concatenate([_twiddles(roots), _twiddles(splits), slopes, _paired(*window.reshape(-1, 2).T)])
    return Table.of(words, INT32), Table.of(np.concatenate([widths, _gains(), bulges]), INT16)


def _nearest(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(np.floor(values + 0.5), np.int64)


def _paired(low: NDArray[np.int64], high: NDArray[np.int64]) -> NDArray[np.int64]:
    return low & 0xFFFF | high << 16


def _twiddles(turns: NDArray[Any]) -> NDArray[np.int64]:
    values = INT16.high * np.exp(-2j * np.pi * turns)
    return _paired(_nearest(values.real), _nearest(values.imag))


def _filters(*, rounds_down: bool) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Each bin's weights in the two bands around it, and the number of bins from each centre to the next."""
    low, high = np.log1p(np.array([_LOWEST, _HIGHEST]) / 700)
    places = (np.log1p(_BINS * RATE / (2 * POINTS) / 700) - low) / (high - low) * (BANDS + 1)
    stretches = np.minimum(places.astype(np.intp), BANDS)
    rising = _ONE * np.minimum(places - stretches, 1)
    offset = 0.5 if rounds_down else 0
    return _paired(_nearest(_ONE - rising - offset), _nearest(rising - offset)), np.bincount(stretches)


def _gains() -> NDArray[np.int64]:
    """For the noise of each bit length, the parabola through the gains at its octave's ends and middle."""
    noise = np.outer(2.0 ** np.arange(-1, 32), (1, 1.5, 2))
    noise[:2] = [[0], [1]]
    first, middle, last = _nearest(2**21 * (noise / 128 + 80) ** -0.95).T
    linear = 4 * (middle - first) - (last - first)
    return np.stack([first, linear, last - first - linear], axis=1).ravel()
