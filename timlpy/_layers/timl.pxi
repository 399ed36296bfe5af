# csrc/timl.h, as Cython sees it.

cdef extern from "timl.h" nogil:
    ctypedef enum timl_status:
        TIML_OK, TIML_BAD_SETTING, TIML_BAD_INPUT_COUNT, TIML_BAD_RANK, TIML_BAD_GROUPS
        TIML_WINDOW_TOO_LARGE, TIML_SHAPE_MISMATCH, TIML_TOO_LARGE

    ctypedef enum timl_layer_kind:
        TIML_LAYER_INPUT, TIML_LAYER_CONV, TIML_LAYER_POOLING, TIML_LAYER_NONLINEAR, TIML_LAYER_NORM
        TIML_LAYER_LINEAR, TIML_LAYER_DROPOUT, TIML_LAYER_SOFTMAX, TIML_LAYER_BATCH_NORM, TIML_LAYER_SCALE
        TIML_LAYER_LSTM, TIML_LAYER_ADD, TIML_LAYER_MULTIPLY, TIML_LAYER_CONCAT, TIML_LAYER_RESHAPE
        TIML_LAYER_TRANSPOSE

    ctypedef enum timl_function:
        TIML_FUNCTION_RELU, TIML_FUNCTION_RELU6, TIML_FUNCTION_LEAKY_RELU, TIML_FUNCTION_PRELU
        TIML_FUNCTION_ELU, TIML_FUNCTION_SIGMOID, TIML_FUNCTION_TANH, TIML_FUNCTION_SILU
        TIML_FUNCTION_HARD_SIGMOID, TIML_FUNCTION_HARD_SWISH

    ctypedef enum timl_pooling_method:
        TIML_METHOD_MAX, TIML_METHOD_MEAN

    ctypedef enum timl_norm_region:
        TIML_REGION_CROSS_MAP, TIML_REGION_IN_MAP_1D, TIML_REGION_IN_MAP_2D

    ctypedef enum timl_rank:
        TIML_RANK_VECTOR, TIML_RANK_SEQUENCE, TIML_RANK_IMAGE

    ctypedef enum timl_fill_format:
        TIML_FILL_FLOAT, TIML_FILL_HALF, TIML_FILL_ROUNDED_FLOAT

    ctypedef struct timl_shape:
        int rank
        int64_t row, col, channel

    ctypedef struct timl_window:
        int64_t[2] kernel, stride, dilation
        int64_t[4] padding
        bint same

    ctypedef struct timl_input_params:
        timl_shape raw
        int64_t[2] crop
        bint mirror

    ctypedef struct timl_conv_params:
        timl_window window
        int64_t channel, groups
        bint bias

    ctypedef struct timl_pooling_params:
        timl_window window
        timl_pooling_method method
        bint whole_map, ceil, count_padding

    ctypedef struct timl_nonlinear_params:
        timl_function function
        double alpha

    ctypedef struct timl_norm_params:
        int64_t size
        double alpha, beta, k
        timl_norm_region region
        bint scaled

    ctypedef struct timl_linear_params:
        int64_t channel
        bint bias

    ctypedef struct timl_dropout_params:
        double probability

    ctypedef struct timl_batch_norm_params:
        double eps, momentum

    ctypedef struct timl_scale_params:
        bint bias

    ctypedef struct timl_lstm_params:
        int64_t channel, projection
        double cell_clip, projection_clip
        timl_function activation
        bint peephole, cifg, sequence, reverse, stateful

    ctypedef struct timl_concat_params:
        int64_t axis

    ctypedef struct timl_reshape_params:
        int rank
        int64_t[3] shape

    ctypedef struct timl_transpose_params:
        int rank
        int64_t[3] axes

    ctypedef struct timl_layer:
        timl_layer_kind kind
        timl_input_params input_params
        timl_conv_params conv_params
        timl_pooling_params pooling_params
        timl_nonlinear_params nonlinear_params
        timl_norm_params norm_params
        timl_linear_params linear_params
        timl_dropout_params dropout_params
        timl_batch_norm_params batch_norm_params
        timl_scale_params scale_params
        timl_lstm_params lstm_params
        timl_concat_params concat_params
        timl_reshape_params reshape_params
        timl_transpose_params transpose_params
        int64_t max_batch_size, element_size
        bint trainable, shared
        timl_shape input, output
        int64_t forward_memory, backward_memory, params_memory

    ctypedef struct timl_packing:
        size_t groups, rows, lanes, taps, inner

    timl_status timl_layer_connect(timl_layer *layer, const timl_shape *inputs, size_t count)
    timl_status timl_layer_estimate(timl_layer *layer)
    timl_shape timl_shape_from_sizes(int rank, const int64_t *sizes)
    void timl_shape_to_sizes(timl_shape shape, int64_t *sizes)
    uint64_t timl_keyed_hash(uint64_t key, uint64_t index)
    void timl_fill_uniform(
        void *storage, timl_packing packing, timl_fill_format format, uint64_t key, float bound
    )


cdef dict FUNCTIONS = {
    "relu": TIML_FUNCTION_RELU,
    "relu6": TIML_FUNCTION_RELU6,
    "leaky_relu": TIML_FUNCTION_LEAKY_RELU,
    "prelu": TIML_FUNCTION_PRELU,
    "elu": TIML_FUNCTION_ELU,
    "sigmoid": TIML_FUNCTION_SIGMOID,
    "tanh": TIML_FUNCTION_TANH,
    "silu": TIML_FUNCTION_SILU,
    "hard_sigmoid": TIML_FUNCTION_HARD_SIGMOID,
    "hard_swish": TIML_FUNCTION_HARD_SWISH,
}
cdef dict METHODS = {"max": TIML_METHOD_MAX, "mean": TIML_METHOD_MEAN}
cdef dict REGIONS = {
    "cross_map": TIML_REGION_CROSS_MAP,
    "in_map_1d": TIML_REGION_IN_MAP_1D,
    "in_map_2d": TIML_REGION_IN_MAP_2D,
}


cdef str word_for(dict words, int value):
    """The setting that an enum's value stands for."""
    return list(words)[list(words.values()).index(value)]


cdef tuple three_sizes(tuple sizes):
    return (*sizes, 1, 1)[:3]


cdef timl_shape to_shape(tuple sizes) except *:
    cdef int64_t[3] array = three_sizes(sizes)
    return timl_shape_from_sizes(len(sizes), array)


cdef tuple to_sizes(timl_shape shape):
    cdef int64_t[3] array
    timl_shape_to_sizes(shape, array)
    return (array[0], array[1], array[2])[:shape.rank]
