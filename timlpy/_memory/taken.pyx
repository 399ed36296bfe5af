# cython: language_level=3, boundscheck=False, wraparound=False
"""The planner's inner loop: which addresses are free, and when."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memmove

from bisect import bisect_right


cdef struct Life:
    Py_ssize_t first, last


cdef class Taken:
    """The regions placed so far, in order of address. A forecast's addresses may pass 64 bits, so they stay objects."""

    cdef list starts, ends
    cdef Life *lives

    def __cinit__(self):
        self.starts, self.ends = [], []

    def __dealloc__(self):
        PyMem_Free(self.lives)

    def add(self, Py_ssize_t first, Py_ssize_t last, start, end):
        """Takes the bytes from `start` to `end`, from step `first` to step `last`."""
        cdef Py_ssize_t count = len(self.ends), at = bisect_right(self.starts, start)
        cdef Life *lives = <Life *>PyMem_Realloc(self.lives, (count + 1) * sizeof(Life))
        if not lives:
            raise MemoryError
        self.lives = lives
        memmove(lives + at + 1, lives + at, (count - at) * sizeof(Life))
        lives[at] = Life(first, last)
        self.starts.insert(at, start)
        self.ends.insert(at, end)

    def lowest_free(self, list group, offset):
        """The first offset from this one on that suits each `(first, last, size)` of the group."""
        cdef Py_ssize_t turn = 0, suited = 0
        while suited < len(group):
            first, last, size = group[turn % len(group)]
            free = self._lowest_gap(first, last, size, offset)
            suited = suited + 1 if free == offset else 1
            offset, turn = free, turn + 1
        return offset

    cdef _lowest_gap(self, Py_ssize_t first, Py_ssize_t last, size, offset):
        cdef Py_ssize_t i
        end = offset + size
        for i in range(len(self.ends)):
            if self.lives[i].first <= last and self.lives[i].last >= first:
                if self.starts[i] >= end:
                    break
                if self.ends[i] > offset:
                    offset = self.ends[i]
                    end = offset + size
        return offset
