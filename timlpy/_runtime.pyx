# cython: language_level=3, boundscheck=False, wraparound=False
"""The door to the C runtime: its tables as data, and a program's replay without the GIL."""

from collections import namedtuple

import numpy as np

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memset


cdef extern from "runtime/runtime.h":
    enum:
        TIML_MOST_THREADS

    ctypedef struct timl_format:
        int64_t element, element_size, swapped
        int64_t sample_stride, row_stride, col_stride, channel_stride

    ctypedef struct timl_loss_sums:
        double scale, sum, hits

    ctypedef struct timl_run:
        int64_t samples
        void **bases
        const timl_format *formats
        const int64_t *order
        bint quantized
        uint64_t seed, step
        int64_t first_sample
        timl_loss_sums *losses
        int64_t top, rule
        double lr, weight_decay, beta1, beta2, eps
        double *seconds
        bint stopped

    ctypedef struct timl_field:
        const char *name
        const char *type

    ctypedef struct timl_table:
        const char *name
        const timl_field *fields

    ctypedef struct timl_isa:
        const char *name
        int lanes, tile_vectors, tile_rows, widens_bytes
        const void *kernels

    const timl_table timl_group_tables[]
    const timl_table timl_op_tables[]
    const timl_table timl_exported_op_tables[]
    const timl_table timl_params_tables[]
    const timl_table timl_enum_tables[]
    const timl_isa timl_isas[]
    bint timl_isa_runs_here(const timl_isa *isa)
    int timl_thread_limit()
    double timl_fma_peak(const timl_isa *isa, int threads) nogil
    bint timl_is_sanitized()


cdef extern from "runtime/pace.h":
    ctypedef struct timl_pace:
        pass

    void timl_replay_paced(timl_pace *pace, const timl_isa *isa, const int64_t *program, int64_t words, int shards, int threads, timl_run *run) nogil


cdef extern from "pythread.h":
    unsigned long PyThread_get_thread_ident()


cdef extern from "simd/geometry.h":
    enum:
        TIML_MOST_TILE_ROWS


cdef extern from "kernels/blocks.h":
    enum:
        TIML_PANEL, TIML_SPARSE_WIDTH, TIML_SPARSE_SEGMENT, TIML_NARROW_PIXELS, TIML_FEW_PIXELS
        TIML_PLANAR_VECTORS, TIML_SOFTMAX_PLANES


cdef extern from "runtime/process.h":
    int timl_bound_cpus()


Isa = namedtuple("Isa", "name lanes tile_width tile_rows widens_bytes built runs_here")
Read = namedtuple("Read", "rows cols channels axes")
Written = namedtuple("Written", "sample_bytes")
Score = namedtuple("Score", "loss hits")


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
        isas[name] = Isa(name, isa.lanes, isa.lanes * isa.tile_vectors, isa.tile_rows, bool(isa.widens_bytes), built, built and timl_isa_runs_here(isa))
        isa += 1
    return isas


GROUPS = read_tables(timl_group_tables)
OPS = read_tables(timl_op_tables)
EXPORTED_OPS = read_tables(timl_exported_op_tables)
PARAMS = read_tables(timl_params_tables)
ENUMS = {
    name: {word.lower(): value for value, (word, _) in enumerate(words)}
    for name, words in read_tables(timl_enum_tables).items()
}
ISAS = read_isas()
PANEL, MOST_TILE_ROWS = TIML_PANEL, TIML_MOST_TILE_ROWS
SPARSE_WIDTH, SEGMENT = TIML_SPARSE_WIDTH, TIML_SPARSE_SEGMENT
NARROW_PIXELS, FEW_PIXELS = TIML_NARROW_PIXELS, TIML_FEW_PIXELS
PLANAR_VECTORS, SOFTMAX_PLANES = TIML_PLANAR_VECTORS, TIML_SOFTMAX_PLANES
MOST_THREADS = TIML_MOST_THREADS
SANITIZED = timl_is_sanitized()


cdef const timl_isa *runnable(str name) except NULL:
    if name not in ISAS or not ISAS[name].runs_here:
        raise ValueError(f"the instruction set {name!r} does not run here")
    return &timl_isas[<Py_ssize_t>list(ISAS).index(name)]


def thread_limit():
    """The most threads that OpenMP allows this thread now."""
    return timl_thread_limit()


def bound_cpus():
    """The CPUs among which OpenMP binds its threads, or 0 where it binds nothing."""
    return timl_bound_cpus()


def fma_peak(str isa, int threads):
    """The GFLOP/s of nothing but fused multiply-adds."""
    cdef const timl_isa *found = runnable(isa)
    cdef double peak
    with nogil:
        peak = timl_fma_peak(found, max(1, min(threads, TIML_MOST_THREADS)))
    return peak


def element_of(dtype):
    """C's word for the type of a NumPy array's values."""
    if dtype.kind not in "biuf":
        raise TypeError(f"the kernels read real numbers, not {dtype}")
    return "uint8" if dtype.kind == "b" else "long_double" if dtype.itemsize > 8 else dtype.name


cdef void *first_item(view, str formats, Py_ssize_t size, bint written=False) except NULL:
    """Where a Python memoryview's items start. Cython's typed ones would add seconds to the build."""
    cdef const Py_buffer *buffer = PyMemoryView_GET_BUFFER(view)
    if buffer.ndim != 1 or buffer.itemsize != size or view.format not in formats or not view.c_contiguous:
        raise ValueError(f"expected a contiguous row of {formats[0]!r}, found {view.shape} of {view.format!r}")
    if not buffer.buf or (written and buffer.readonly):
        raise ValueError("the array has no memory that can be used")
    return buffer.buf


cdef object empty = np.empty, ndarray = np.ndarray
cdef dict FORMATS = {}  # by dtype: the element, and whether its bytes are swapped


cdef class Replayer:
    """A program's words, bound to the memory that they address.

    A base is an array, or None where it is absent. Those that the caller lends to each run come first, as
    a `Read` or a `Written`.
    """

    cdef const timl_isa *isa
    cdef readonly object words
    cdef const int64_t *program
    cdef readonly tuple bases
    cdef public object seconds  # None, or an array that takes a time for each word
    cdef readonly bint stopped  # whether the last run ended early
    cdef void **addresses
    cdef Py_buffer *lent
    cdef timl_format *formats
    cdef timl_loss_sums *sums
    cdef Py_ssize_t length, lent_count, batch, losses
    cdef int shards
    cdef timl_pace pace

    def __cinit__(self, str isa, words, tuple bases, *, Py_ssize_t batch, int shards, Py_ssize_t losses):
        if not 1 <= shards <= TIML_MOST_THREADS or losses < 0:
            raise ValueError(f"cannot replay {losses} losses in {shards} shards")
        self.isa, self.words, self.bases = runnable(isa), memoryview(words), bases
        self.program = <const int64_t *>first_item(self.words, "ql", 8)
        self.length = len(self.words)
        self.batch, self.shards, self.losses, self.seconds = batch, shards, losses, None
        self.addresses = <void **>PyMem_Calloc(len(bases) + 1, sizeof(void *))
        self.lent_count = len([base for base in bases if isinstance(base, (Read, Written))])
        self.lent = <Py_buffer *>PyMem_Calloc(self.lent_count + 1, sizeof(Py_buffer))
        self.formats = <timl_format *>PyMem_Calloc(self.lent_count + 1, sizeof(timl_format))
        self.sums = <timl_loss_sums *>PyMem_Calloc(losses + 1, sizeof(timl_loss_sums))
        if not self.addresses or not self.lent or not self.formats or not self.sums:
            raise MemoryError()
        for index in range(self.lent_count, len(bases)):
            if bases[index] is not None:
                self.addresses[index] = first_item(memoryview(bases[index]), "B", 1)

    def __dealloc__(self):
        PyMem_Free(self.addresses)
        PyMem_Free(self.lent)
        PyMem_Free(self.formats)
        PyMem_Free(self.sums)

    def run(self, arrays, Py_ssize_t samples, int threads, bint quantized=False, *, order=None, loss_scales=(),
            int64_t top=1, uint64_t seed=0, uint64_t step=0, int64_t first_sample=0, rule=None):
        """Replays the program on the first `samples` of the lent `arrays`, or on those in `order`.

        Returns each loss's sum, times its scale, with its hits.
        """
        cdef timl_run run
        cdef Py_ssize_t i, needed = samples
        if not 1 <= samples <= self.batch:
            raise ValueError(f"the plan takes 1 to {self.batch} samples, not {samples}")
        if len(arrays) != self.lent_count or len(loss_scales) != self.losses:
            raise ValueError(f"the program takes {self.lent_count} arrays and {self.losses} loss scales")
        memset(&run, 0, sizeof(run))
        run.bases, run.formats, run.losses, run.samples = self.addresses, self.formats, self.sums, samples
        run.top, run.seed, run.step, run.first_sample = top, seed, step, first_sample
        run.quantized = quantized
        for i in range(self.losses):
            self.sums[i] = timl_loss_sums(loss_scales[i], 0, 0)
        if rule is not None:
            run.rule, run.lr, run.weight_decay = ENUMS["rule"][rule.kind], rule.lr, rule.weight_decay
            run.beta1, run.beta2, run.eps = rule.beta1, rule.beta2, rule.eps
        if self.seconds is not None:
            seconds = memoryview(self.seconds)
            run.seconds = <double *>first_item(seconds, "d", 8, written=True)
        if order is not None:
            picks, needed = memoryview(order), 0
            run.order = <const int64_t *>first_item(picks, "ql", 8)
            if len(picks) != samples:
                raise ValueError(f"expected the places of {samples} samples, found {len(picks)}")
            for i in range(samples):
                if run.order[i] < 0:
                    raise ValueError(f"there is no sample {run.order[i]}")
                needed = max(needed, run.order[i] + 1)
        try:
            self.borrow(arrays, samples, needed)
            self.replay(threads, &run)
        finally:
            self.give_back()
        return [Score(self.sums[i].sum, self.sums[i].hits) for i in range(self.losses)]

    cdef int replay(self, int threads, timl_run *run) except -1:
        with nogil:
            timl_replay_paced(&self.pace, self.isa, self.program, self.length, self.shards, threads, run)
        self.stopped = run.stopped
        return 0

    cdef int borrow(self, arrays, Py_ssize_t written, Py_ssize_t read) except -1:
        """So many samples must be in the arrays of each kind."""
        cdef Py_ssize_t i
        for i in range(self.lent_count):
            self.addresses[i] = NULL
            if arrays[i] is None:
                continue
            if type(self.bases[i]) is Written:
                self.borrow_to_write(i, arrays[i], written)
            else:
                self.borrow_to_read(i, arrays[i], read)
        return 0

    cdef int give_back(self) except -1:
        cdef Py_ssize_t i
        for i in range(self.lent_count):
            PyBuffer_Release(&self.lent[i])
        return 0

    cdef int borrow_to_write(self, Py_ssize_t index, array, Py_ssize_t samples) except -1:
        cdef Py_ssize_t sample_bytes = (<tuple>self.bases[index])[0]
        PyObject_GetBuffer(array, &self.lent[index], PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
        if self.lent[index].len != samples * sample_bytes:
            raise ValueError(f"expected {sample_bytes} bytes for each of {samples} samples, found {self.lent[index].len}")
        self.addresses[index] = self.lent[index].buf
        return 0

    cdef int borrow_to_read(self, Py_ssize_t index, array, Py_ssize_t samples) except -1:
        """The array's axes after the first are, in order, those of (row, col, channel) that `axes` names."""
        cdef Py_buffer *lent = &self.lent[index]
        cdef tuple expected = <tuple>self.bases[index], axes = expected[3]
        cdef int64_t[3] strides = [0, 0, 0]
        cdef Py_ssize_t axis
        dtype = array.dtype
        known = FORMATS.get(dtype)
        if known is None:
            known = FORMATS[dtype] = ENUMS["element"][element_of(dtype)], not dtype.isnative
        element, swapped = <tuple>known
        PyObject_GetBuffer(array, lent, PyBUF_STRIDES)
        if lent.ndim != len(axes) + 1 or lent.shape[0] < samples:
            raise ValueError(f"expected {samples} samples of {len(axes)} axes, found the shape {array.shape}")
        for axis in range(len(axes)):
            if lent.shape[axis + 1] != expected[axes[axis]]:
                raise ValueError(f"samples of shape {array.shape[1:]} do not have the plan's shape")
            strides[<int>axes[axis]] = lent.strides[axis + 1]
        self.formats[index] = timl_format(element, lent.itemsize, swapped, lent.strides[0], strides[0], strides[1], strides[2])
        self.addresses[index] = lent.buf
        return 0


cdef class Arrangement:
    """How an array's values lie."""

    cdef object dtype
    cdef bint is_aligned
    cdef int axes
    cdef Py_ssize_t[4] shape, strides
    cdef timl_format format

    cdef void note(self, dtype, const Py_buffer *x, timl_format format) noexcept:
        cdef int axis
        self.dtype, self.format, self.axes, self.is_aligned = dtype, format, x.ndim, is_aligned(x)
        for axis in range(x.ndim):
            self.shape[axis], self.strides[axis] = x.shape[axis], x.strides[axis]

    cdef bint matches(self, const Py_buffer *x) noexcept:
        cdef int axis
        if x.ndim != self.axes or is_aligned(x) != self.is_aligned:
            return False
        for axis in range(self.axes):
            if x.shape[axis] != self.shape[axis] or x.strides[axis] != self.strides[axis]:
                return False
        return True


cdef class Shortcut:
    """Repeats a prediction on any arrays that lie just as its inputs did, and so would pass the same checks.

    `arrays` are those that the replayer took, with the inputs first. `outputs` are among them. The inputs
    come in a dict by their `names`, or if there are none as one array.
    """

    cdef Replayer replayer
    cdef Py_ssize_t samples
    cdef bint quantized
    cdef tuple names
    cdef list inputs  # each one's arrangement
    cdef list results  # each output's base, shape and type

    def __cinit__(self, Replayer replayer not None, tuple arrays not None, tuple names not None, outputs, bint quantized):
        cdef Py_ssize_t base, count = max(len(names), 1)
        cdef Arrangement arrangement
        reads = [base for base in range(replayer.lent_count) if type(replayer.bases[base]) is Read]
        if len(arrays) != replayer.lent_count or reads != list(range(count)) or replayer.losses:
            raise ValueError("a shortcut is for a prediction from these inputs")
        self.samples, self.names, self.inputs = len(arrays[0]), names, []
        if not 1 <= self.samples <= replayer.batch:
            raise ValueError(f"the plan takes 1 to {replayer.batch} samples, not {self.samples}")
        self.results = [(base, y.shape, y.dtype) for y in outputs for base in range(len(arrays)) if arrays[base] is y]
        try:
            replayer.borrow(arrays, self.samples, self.samples)
            for base in range(count):
                arrangement = Arrangement()
                arrangement.note(arrays[base].dtype, &replayer.lent[base], replayer.formats[base])
                self.inputs.append(arrangement)
        finally:
            replayer.give_back()
        self.replayer, self.quantized = replayer, quantized

    cdef list predict(self, x, bint quantized, int threads):
        """The outputs, or None for any other `x`, and where a sample is refused."""
        cdef Replayer replayer = self.replayer
        cdef timl_run run
        cdef Py_ssize_t base
        cdef Arrangement arrangement
        cdef tuple result
        cdef list outputs = []
        if quantized != self.quantized or (self.names and (type(x) is not dict or len(x) != len(self.names))):
            return None
        try:
            memset(replayer.addresses, 0, replayer.lent_count * sizeof(void *))
            for base in range(len(self.inputs)):
                arrangement, array = self.inputs[base], (<dict>x).get(self.names[base]) if self.names else x
                if type(array) is not ndarray or array.dtype is not arrangement.dtype:
                    return None
                PyObject_GetBuffer(array, &replayer.lent[base], PyBUF_STRIDES)
                if not arrangement.matches(&replayer.lent[base]):
                    return None
                replayer.addresses[base], replayer.formats[base] = replayer.lent[base].buf, arrangement.format
            for result in self.results:
                base, y = result[0], empty(result[1], result[2])
                replayer.borrow_to_write(base, y, self.samples)
                outputs.append(y)
            memset(&run, 0, sizeof(run))
            run.bases, run.formats, run.samples, run.quantized = replayer.addresses, replayer.formats, self.samples, quantized
            replayer.replay(threads, &run)
        finally:
            replayer.give_back()
        return None if run.stopped else outputs


cdef bint is_aligned(const Py_buffer *x) noexcept:
    return <uintptr_t>x.buf % <uintptr_t>x.itemsize == 0


cdef class Readers:
    """The readers' side of a `ReadWriteLock`, which explains it, and has the two methods that these call."""

    cdef public dict _readers  # thread: depth
    cdef public object _writer
    cdef public int64_t version

    def __cinit__(self):
        self._readers = {}

    def acquire_read(self):
        """Waits until no other thread writes, or waits to."""
        self.enter()

    def release_read(self):
        """Ends one `acquire_read` of this thread."""
        self.leave()

    cdef enter(self):
        cdef object me = PyThread_get_thread_ident()
        depth = self._readers.get(me, 0)
        self._readers[me] = depth + 1
        if not depth and self._writer is not None and self._writer != me:
            self._let_writer_go_first()

    cdef leave(self):
        cdef object me = PyThread_get_thread_ident()
        depth = self._readers[me]
        if depth > 1:
            self._readers[me] = depth - 1
            return
        del self._readers[me]
        if self._writer is not None:
            self._wake_writer()


cdef class Repeater:
    """Keeps a network's shortcut, and takes it under the network's locks for as long as the weights are unchanged.

    It is in C because entering Python's functions and `with` blocks is much of a small network's time.
    """

    cdef Readers weights
    cdef object acquire, release
    cdef int64_t version
    cdef Shortcut shortcut
    cdef bint must_ask

    def __cinit__(self, lock, Readers weights not None):
        self.weights, self.acquire, self.release = weights, lock.acquire, lock.release

    def keep(self, Shortcut shortcut, bint must_ask=False):
        """With `must_ask`, it is taken only if the owner's `may_repeat(samples)` holds."""
        self.shortcut, self.must_ask, self.version = shortcut, must_ask, self.weights.version

    def predict(self, owner, x, bint quantized):
        """The outputs, or None if the shortcut does not serve. The owner has `threads_now()`."""
        cdef Shortcut shortcut
        if self.shortcut is None:
            return None
        self.acquire()
        try:
            self.weights.enter()
            try:
                shortcut = self.shortcut
                if shortcut is None or self.version != self.weights.version:
                    return None
                if self.must_ask and not owner.may_repeat(shortcut.samples):
                    return None
                return shortcut.predict(x, quantized, owner.threads_now() if shortcut.replayer.shards > 1 else 1)
            finally:
                self.weights.leave()
        finally:
            self.release()
