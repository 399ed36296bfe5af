"""Gets samples ready to upload: contiguous, and bytes or floats, as few GPUs can read a float64.

A discrete GPU reads only pinned memory, and its driver copies to that on one thread. So a large batch is
pinned here instead, on several.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.devices import pyopencl

_BYTES_FOR_A_THREAD = 2 << 20  # fewer are copied in the time that waking one takes
_MOST_THREADS = 8


def copying_threads(samples: int, nbytes: int, threads: int) -> int:
    """Pinning pays where this is more than one."""
    return min(threads, _MOST_THREADS, samples, nbytes // _BYTES_FOR_A_THREAD)


class Staging:
    def __init__(self, queue: Any, pinned_bytes: int) -> None:
        self.nbytes = pinned_bytes
        if pinned_bytes:
            cl = pyopencl()
            buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, pinned_bytes)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned: NDArray[np.uint8] = cl.enqueue_map_buffer(
                queue, buffer, access, 0, pinned_bytes, np.uint8
            )[0]
            self._pool = ThreadPoolExecutor(_MOST_THREADS, "timlpy-upload")

    def take(self, x: NDArray[Any], threads: int) -> NDArray[Any]:
        """`x` itself or a copy, which lasts until the next call."""
        dtype = x.dtype if x.dtype == np.uint8 else np.dtype(np.float32)
        nbytes = x.size * dtype.itemsize
        if self.nbytes and (shares := copying_threads(len(x), nbytes, threads)) > 1:
            staged = self._pinned[:nbytes].view(dtype).reshape(x.shape)
            list(self._pool.map(_convert, np.array_split(staged, shares), np.array_split(x, shares)))
            return staged
        return x if x.dtype == dtype and x.flags.c_contiguous else _convert(np.empty(x.shape, dtype), x)


def _convert(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        np.copyto(target, source)
    return target
