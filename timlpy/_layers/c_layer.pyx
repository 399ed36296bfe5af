# cython: language_level=3, binding=False, auto_pickle=False
"""The door to csrc/layers/: a layer's C struct with its calculators, and the first weights."""

# Bound functions (binding=True) would not check the type of `self`, so a wrong one could crash.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

import numpy as np

# The kinds and their params come as tables instead: see structs.py.
cdef extern from "timl.h" nogil:
    ctypedef enum timl_status:
        TIML_OK, TIML_BAD_SETTING, TIML_BAD_INPUT_COUNT, TIML_BAD_RANK, TIML_BAD_GROUPS
        TIML_WINDOW_TOO_LARGE, TIML_SHAPE_MISMATCH, TIML_TOO_LARGE

    ctypedef enum timl_fill_format:
        TIML_FILL_FLOAT, TIML_FILL_HALF, TIML_FILL_ROUNDED_FLOAT

    ctypedef struct timl_shape:
        int64_t rank, row, col, channel

    ctypedef union timl_params:
        pass

    ctypedef struct timl_layer:
        int kind
        timl_params params
        int64_t max_batch_size, element_size
        bint trainable, shared
        timl_shape input, output
        int64_t forward_memory, backward_memory, params_memory

    ctypedef struct timl_packing:
        size_t groups, rows, lanes, taps, inner

    timl_status timl_layer_connect(timl_layer *layer, const timl_shape *inputs, size_t count)
    timl_status timl_layer_estimate(timl_layer *layer)
    timl_shape timl_shape_from_sizes(int64_t rank, const int64_t *sizes)
    void timl_shape_to_sizes(timl_shape shape, int64_t *sizes)
    uint64_t timl_keyed_hash(uint64_t key, uint64_t index)
    void timl_fill_uniform(
        void *storage, timl_packing packing, timl_fill_format format, uint64_t key, float bound
    )

cdef dict FAULTS = {
    TIML_OK: None,
    TIML_BAD_SETTING: "setting",
    TIML_BAD_INPUT_COUNT: "input count",
    TIML_BAD_RANK: "rank",
    TIML_BAD_GROUPS: "groups",
    TIML_WINDOW_TOO_LARGE: "window",
    TIML_SHAPE_MISMATCH: "shape",
    TIML_TOO_LARGE: "size",
}


cdef timl_shape to_shape(tuple sizes) except *:
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"a sample has one to three axes, not {len(sizes)}")
    cdef int64_t[3] array = (*sizes, 1, 1)[:3]
    return timl_shape_from_sizes(len(sizes), array)


def shape_fields(tuple sizes not None):
    """A sample's sizes as the struct's rank, row, col and channel."""
    return to_shape(sizes)


cdef class CLayer:
    """A `timl_layer`, whose `params` are packed as structs.py does."""

    cdef timl_layer c

    def connect(self, int kind, bytes params not None, list inputs not None, batch, element_size, trainable, shared):
        """Runs the kind's calculator on the inputs' sizes. It returns what does not fit, or None."""
        self.c.kind, self.c.max_batch_size, self.c.element_size = kind, batch, element_size
        self.c.trainable, self.c.shared = trainable, shared
        memcpy(&self.c.params, <const char *>params, min(<size_t>len(params), sizeof(timl_params)))
        cdef size_t index, count = len(inputs)
        cdef timl_shape *shapes = <timl_shape *>PyMem_Malloc(count * sizeof(timl_shape))
        if shapes == NULL:
            raise MemoryError()
        try:
            for index in range(count):
                shapes[index] = to_shape(inputs[index])
            return FAULTS[timl_layer_connect(&self.c, shapes, count)]
        finally:
            PyMem_Free(shapes)

    def estimate(self, bint trainable):
        """Works out the memory fields again."""
        self.c.trainable = trainable
        timl_layer_estimate(&self.c)

    @property
    def params(self):
        return (<char *>&self.c.params)[:sizeof(timl_params)]

    @property
    def sizes(self):
        cdef int64_t[3] array
        timl_shape_to_sizes(self.c.output, array)
        return (array[0], array[1], array[2])[:self.c.output.rank]

    @property
    def row(self):
        return self.c.output.row

    @property
    def col(self):
        return self.c.output.col

    @property
    def channel(self):
        return self.c.output.channel

    @property
    def figures(self):
        return self.c.max_batch_size, self.c.forward_memory, self.c.backward_memory, self.c.params_memory


def keyed_hash(uint64_t key, uint64_t index):
    """The `index`th number of the random stream called `key`."""
    return timl_keyed_hash(key, index)


def fill_uniform(storage, packing, uint64_t key, float bound, bint rounded):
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
