# cython: language_level=3, boundscheck=False, wraparound=False
"""The door to the C runtime: its tables as data, and a program's replay without the GIL."""

from collections import namedtuple

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_RECORDS_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset


cdef extern from "runtime/runtime.h":
    enum:
        TIML_MOST_THREADS
        TIML_FLOAT32
        TIML_UINT8
        TIML_FLOAT64

    ctypedef struct timl_run:
        int64_t samples
        void **bases
        const char *input
        int64_t input_type
        int64_t input_strides[4]
        const int64_t *order
        uint64_t seed, step
        int64_t first_sample, top
        double loss_scale
        int64_t rule
        double lr, weight_decay, beta1, beta2, eps
        double *seconds
        double loss, correct

    ctypedef struct timl_field:
        const char *name
        const char *type

    ctypedef struct timl_table:
        const char *name
        const timl_field *fields

    ctypedef struct timl_isa:
        const char *name
        int lanes, tile_vectors, tile_rows
        const void *kernels

    const timl_table timl_group_tables[]
    const timl_table timl_op_tables[]
    const timl_isa timl_isas[]
    bint timl_isa_runs_here(const timl_isa *isa)
    void timl_replay(const timl_isa *isa, const int64_t *program, int64_t words, int shards, int threads, timl_run *run) nogil
    int timl_thread_limit()
    double timl_fma_peak(const timl_isa *isa, int threads) nogil
    bint timl_is_sanitized()


Isa = namedtuple("Isa", "name lanes tile_width tile_rows built runs_here")


cdef dict read_tables(const timl_table *table):
    cdef const timl_field *field
    tables = {}
    while table.name:
        fields = tables[table.name.decode()] = []
        field = table.fields
        while field.name:
            fields.append((field.name.decode(), field.type.decode()))
            field += 1
        table += 1
    return tables


cdef dict read_isas():
    cdef const timl_isa *isa = timl_isas
    isas = {}
    while isa.name:
        name, built = isa.name.decode(), isa.kernels != NULL
        isas[name] = Isa(name, isa.lanes, isa.lanes * isa.tile_vectors, isa.tile_rows, built, built and timl_isa_runs_here(isa))
        isa += 1
    return isas


GROUPS = read_tables(timl_group_tables)
OPS = read_tables(timl_op_tables)
ISAS = read_isas()
MOST_THREADS = TIML_MOST_THREADS
SANITIZED = timl_is_sanitized()


cdef const timl_isa *runnable(str name) except NULL:
    if name not in ISAS or not ISAS[name].runs_here:
        raise ValueError(f"the instruction set {name!r} does not run here")
    return &timl_isas[<Py_ssize_t>list(ISAS).index(name)]


def thread_limit():
    """The most threads that OpenMP allows this thread now."""
    return timl_thread_limit()


def fma_peak(str isa, int threads):
    """The GFLOP/s of nothing but fused multiply-adds."""
    cdef const timl_isa *found = runnable(isa)
    cdef double peak
    with nogil:
        peak = timl_fma_peak(found, max(1, min(threads, TIML_MOST_THREADS)))
    return peak


cdef int input_type(const Py_buffer *x) except -1:
    cdef const char *code = x.format + (x.format[0] == b"=" or x.format[0] == b"@")
    if code[0] == b"f":
        return TIML_FLOAT32
    if code[0] == b"B":
        return TIML_UINT8
    if code[0] == b"d":
        return TIML_FLOAT64
    raise TypeError(f"the kernels read uint8, float32 and float64, not the format {x.format.decode()!r}")


cdef class Replayer:
    """A program's words, bound to the memory that they address.

    A base is an array, None where it is absent, or a number: the caller then passes an array at each run,
    with that many bytes for each sample. Such bases come first.
    """

    cdef const timl_isa *isa
    cdef readonly const int64_t[::1] words
    cdef readonly tuple bases
    cdef public double[::1] seconds
    cdef void **addresses
    cdef Py_buffer *lent
    cdef Py_ssize_t lent_count, batch, rank
    cdef Py_ssize_t shape[3]
    cdef int shards

    def __cinit__(self, str isa, const int64_t[::1] words, tuple bases, tuple shape, Py_ssize_t batch, int shards):
        cdef const unsigned char[::1] memory
        if not 1 <= len(shape) <= 3 or not 1 <= shards <= TIML_MOST_THREADS:
            raise ValueError(f"cannot replay samples of shape {shape} in {shards} shards")
        self.isa, self.words, self.bases, self.batch, self.shards = runnable(isa), words, bases, batch, shards
        self.seconds = None
        self.rank = len(shape)
        for axis, size in enumerate(shape):
            self.shape[axis] = size
        self.addresses = <void **>PyMem_Calloc(len(bases) + 1, sizeof(void *))
        self.lent = <Py_buffer *>PyMem_Calloc(len(bases) + 1, sizeof(Py_buffer))
        if not self.addresses or not self.lent:
            raise MemoryError()
        for index, base in enumerate(bases):
            if isinstance(base, int):
                self.lent_count += 1
            elif base is not None:
                memory = base
                self.addresses[index] = <void *>&memory[0]

    def __dealloc__(self):
        PyMem_Free(self.addresses)
        PyMem_Free(self.lent)

    def run(self, x, order, arrays, int threads, double loss_scale=0, int64_t top=1, uint64_t seed=0,
            uint64_t step=0, int64_t first_sample=0, tuple rule=None):
        """Replays the program on `x`, or on the samples of it in `order`. Returns the loss and the hits."""
        cdef timl_run run
        cdef Py_buffer raw
        cdef const int64_t[::1] picks
        cdef Py_ssize_t i
        memset(&run, 0, sizeof(run))
        memset(&raw, 0, sizeof(raw))
        run.bases, run.samples = self.addresses, 1
        run.loss_scale, run.top, run.seed, run.step, run.first_sample = loss_scale, top, seed, step, first_sample
        if rule is not None:
            run.rule, run.lr, run.weight_decay, run.beta1, run.beta2, run.eps = rule
        if self.seconds is not None:
            run.seconds = &self.seconds[0]
        try:
            if x is not None:
                PyObject_GetBuffer(x, &raw, PyBUF_RECORDS_RO)
                self.describe_input(&raw, &run)
            if order is not None:
                picks = order
                for i in range(picks.shape[0]):
                    if not 0 <= picks[i] < run.samples:
                        raise ValueError(f"sample {picks[i]} is not among the {run.samples} given")
                run.order, run.samples = &picks[0], picks.shape[0]
            if not 1 <= run.samples <= self.batch:
                raise ValueError(f"the plan takes 1 to {self.batch} samples, not {run.samples}")
            self.borrow(arrays, run.samples, loss_scale == 0)
            with nogil:
                timl_replay(self.isa, &self.words[0], self.words.shape[0], self.shards, threads, &run)
        finally:
            PyBuffer_Release(&raw)
            for i in range(self.lent_count):
                PyBuffer_Release(&self.lent[i])
        return run.loss, run.correct

    cdef int describe_input(self, const Py_buffer *x, timl_run *run) except -1:
        cdef Py_ssize_t axis
        cdef bint fits = x.ndim == self.rank + 1
        for axis in range(self.rank):
            fits = fits and x.shape[axis + 1] == self.shape[axis]
        if not fits:
            raise ValueError("the samples do not have the plan's shape")
        run.input, run.input_type, run.samples = <const char *>x.buf, input_type(x), x.shape[0]
        run.input_strides[0] = x.strides[0]
        run.input_strides[3] = x.strides[2 if self.rank == 2 else 1]
        if self.rank > 1:
            run.input_strides[1] = x.strides[self.rank - 1]
        if self.rank > 2:
            run.input_strides[2] = x.strides[3]
        return 0

    cdef int borrow(self, arrays, Py_ssize_t samples, bint written) except -1:
        cdef Py_ssize_t i
        if len(arrays) != self.lent_count:
            raise ValueError(f"the program takes {self.lent_count} arrays, not {len(arrays)}")
        for i, array in enumerate(arrays):
            self.addresses[i] = NULL
            if array is not None:
                PyObject_GetBuffer(array, &self.lent[i], PyBUF_C_CONTIGUOUS | (PyBUF_WRITABLE if written else 0))
                if self.lent[i].len != samples * <Py_ssize_t>self.bases[i]:
                    raise ValueError(f"expected {self.bases[i]} bytes for each of {samples} samples, found {self.lent[i].len}")
                self.addresses[i] = self.lent[i].buf
        return 0
