# csrc/timl.h, as Cython sees it. The kinds and their params come as tables instead: see structs.py.

cdef extern from "timl.h" nogil:
    ctypedef enum timl_status:
        TIML_OK, TIML_BAD_SETTING, TIML_BAD_INPUT_COUNT, TIML_BAD_RANK, TIML_BAD_GROUPS
        TIML_WINDOW_TOO_LARGE, TIML_SHAPE_MISMATCH, TIML_TOO_LARGE

    ctypedef enum timl_rank:
        TIML_RANK_VECTOR, TIML_RANK_SEQUENCE, TIML_RANK_IMAGE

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


cdef tuple three_sizes(tuple sizes):
    return (*sizes, 1, 1)[:3]


cdef timl_shape to_shape(tuple sizes) except *:
    cdef int64_t[3] array = three_sizes(sizes)
    return timl_shape_from_sizes(len(sizes), array)


cdef tuple to_sizes(timl_shape shape):
    cdef int64_t[3] array
    timl_shape_to_sizes(shape, array)
    return (array[0], array[1], array[2])[:shape.rank]
