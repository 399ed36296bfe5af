"""Gets samples ready to upload: contiguous, and bytes or floats, as few GPUs can read a float64.

A discrete GPU reads only pinned memory, and its driver copies to that on one thread. So a large batch is
pinned here instead, on several.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.driver import Device, Driver
from timlpy._numbers.formats import FLOAT32, INT32, UINT8, Format

_BYTES, _FLOATS, _INTS = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.int32)
ELEMENT_OF: dict[np.dtype[Any], Format] = {_BYTES: UINT8, _FLOATS: FLOAT32, _INTS: INT32}

_BYTES_FOR_A_THREAD = 2 << 20  # fewer are copied in the time that waking one takes
_MOST_THREADS = 8
_LEAST_GLES_BYTES = 1 << 17  # from here on, glBufferSubData is slower than even one thread's copy


def pinning_pays(device: Device, samples: int, nbytes: int, threads: int) -> bool:
    if device._is_gles:
        return device.is_discrete and nbytes >= _LEAST_GLES_BYTES
    return device.is_discrete and _copying_threads(samples, nbytes, threads) > 1


def _copying_threads(samples: int, nbytes: int, threads: int) -> int:
    return min(threads, _MOST_THREADS, samples, nbytes // _BYTES_FOR_A_THREAD)


class Staging:
    """For one input."""

    def __init__(self, driver: Driver, pinned_bytes: int) -> None:
        self._nbytes, self._device = pinned_bytes, driver.device
        if pinned_bytes:
            self._pinned = driver.pin(pinned_bytes)
            self._pool = ThreadPoolExecutor(_MOST_THREADS, "timlpy-upload")

    def take(self, x: NDArray[Any], threads: int) -> NDArray[Any]:
        """`x` itself or a copy, which lasts until the next call."""
        dtype = _BYTES if x.dtype == _BYTES else _FLOATS
        nbytes = x.size * dtype.itemsize
        if not (self._nbytes and pinning_pays(self._device, len(x), nbytes, threads)):
            return _contiguous(x, dtype)
        staged = self._pinned[:nbytes].view(dtype).reshape(x.shape)
        if (shares := _copying_threads(len(x), nbytes, threads)) <= 1:
            return _convert(staged, x)
        list(self._pool.map(_convert, np.array_split(staged, shares), np.array_split(x, shares)))
        return staged


def staged_targets(y: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """For an output of `shape`: labels as ints, or else floats with their channels last."""
    if y.ndim == len(shape):
        return _contiguous(y, _INTS)
    return _contiguous(y.transpose(0, 2, 3, 1) if y.ndim == 4 else y, _FLOATS)


def _contiguous(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return x if x.dtype == dtype and x.flags.c_contiguous else _convert(np.empty(x.shape, dtype), x)


def _convert(target: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        np.copyto(target, x, "unsafe")
    return target
