# cython: language_level=3, binding=False, embedsignature=True, embedsignature.format=clinic, auto_pickle=False
"""The layers: each class is a Python face on one C struct, `timl_layer`."""

# Bound functions (binding=True) would not check the type of `self`, so a wrong one could crash.
# A class's docstring opens with its signature and an unindented "--": that is where `inspect` finds it.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

import copyreg
import math

import numpy as np

from timlpy._layers import integers, structs
from timlpy._runtime import ENUMS
from timlpy._support.checks import Checker, describe, format_shape
from timlpy._support.limits import MAX_DIMENSION
from timlpy._numbers.packing import Packing
from timlpy._layers.weights import RecurrentState, WeightSpec

include "_layers/timl.pxi"
include "_layers/params.pxi"
include "_layers/base.pxi"
include "_layers/input.pxi"
include "_layers/windows.pxi"
include "_layers/dense.pxi"
include "_layers/recurrent.pxi"
include "_layers/per_channel.pxi"
include "_layers/extents.pxi"
include "_layers/graph.pxi"

_CLASSES = {cls.__name__: cls for cls in Layer.__subclasses__()}
__all__ = sorted(["Layer", *[name for name in _CLASSES if not name.startswith("_")]])


def _keyed_hash(uint64_t key, uint64_t index):
    """The `index`th number of the random stream called `key`."""
    return timl_keyed_hash(key, index)


def _fill_uniform(storage, packing, uint64_t key, float bound, bint rounded):
    """Draws weights into a flat float32 or float16 array. `rounded` floats take the values that halves would."""
    cdef timl_packing where = timl_packing(
        packing.groups, packing.rows, packing.lanes, packing.taps, packing.inner
    )
    cdef timl_fill_format format = TIML_FILL_ROUNDED_FLOAT if rounded else TIML_FILL_FLOAT
    if storage.dtype == np.float16:
        format = TIML_FILL_HALF
    if storage.dtype not in (np.float16, np.float32) or not 0 < packing.size <= storage.size or not bound <= 1:
        raise ValueError(f"cannot draw {packing.size} weights within {bound} into {storage.size} of {storage.dtype}")
    if not storage.flags.carray:
        raise ValueError("weights are drawn into a contiguous, writable array")
    # A typed memory view would add seconds to the build.
    cdef void *start = <void *><size_t>storage.__array_interface__["data"][0]
    with nogil:
        timl_fill_uniform(start, where, format, key, bound)
