/* The layer struct: one params struct a kind, its output shape and its TI-style memory estimate. */
#ifndef TIML_H
#define TIML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TIML_MAX_DIMENSION INT32_MAX

typedef enum {
    TIML_OK,
    TIML_BAD_SETTING,      /* a params field is outside its range */
    TIML_BAD_INPUT_COUNT,  /* too many or too few inputs for the kind */
    TIML_BAD_RANK,         /* the kind cannot read this sort of sample */
    TIML_BAD_GROUPS,       /* groups does not divide the channels */
    TIML_WINDOW_TOO_LARGE, /* a kernel or crop exceeds its input */
    TIML_SHAPE_MISMATCH,   /* the inputs disagree with each other or with a setting */
    TIML_TOO_LARGE,        /* a dimension passes TIML_MAX_DIMENSION, or a size passes 63 bits */
} timl_status;

typedef enum {
    TIML_LAYER_INPUT,
    TIML_LAYER_CONV,
    TIML_LAYER_POOLING,
    TIML_LAYER_NONLINEAR,
    TIML_LAYER_NORM,
    TIML_LAYER_LINEAR,
    TIML_LAYER_DROPOUT,
    TIML_LAYER_SOFTMAX,
    TIML_LAYER_BATCH_NORM,
    TIML_LAYER_SCALE,
    TIML_LAYER_LSTM,
    TIML_LAYER_ADD,
    TIML_LAYER_MULTIPLY,
    TIML_LAYER_CONCAT,
    TIML_LAYER_RESHAPE,
    TIML_LAYER_TRANSPOSE,
    TIML_LAYER_KINDS,
} timl_layer_kind;

typedef enum {
    TIML_FUNCTION_RELU,
    TIML_FUNCTION_RELU6,
    TIML_FUNCTION_LEAKY_RELU,
    TIML_FUNCTION_PRELU,
    TIML_FUNCTION_ELU,
    TIML_FUNCTION_SIGMOID,
    TIML_FUNCTION_TANH,
    TIML_FUNCTION_SILU,
    TIML_FUNCTION_HARD_SIGMOID,
    TIML_FUNCTION_HARD_SWISH,
} timl_function;

typedef enum { TIML_METHOD_MAX, TIML_METHOD_MEAN } timl_pooling_method;
typedef enum { TIML_REGION_CROSS_MAP, TIML_REGION_IN_MAP_1D, TIML_REGION_IN_MAP_2D } timl_norm_region;
typedef enum { TIML_RANK_VECTOR = 1, TIML_RANK_SEQUENCE, TIML_RANK_IMAGE } timl_rank;

/* One sample. A sequence is `row` steps and one `col`; a vector is one of each. */
typedef struct {
    int rank;
    int64_t row, col, channel;
} timl_shape;

/* Pairs are (row, col); padding is (top, left, bottom, right). */
typedef struct {
    int64_t kernel[2], stride[2], dilation[2], padding[4];
    bool same; /* connecting fills in the padding, by TensorFlow's rule */
} timl_window;

typedef struct {
    timl_shape raw;
    int64_t crop[2]; /* zeros: no crop */
    bool mirror;
} timl_input_params;

typedef struct {
    timl_window window;
    int64_t channel, groups;
    bool bias;
} timl_conv_params;

typedef struct {
    timl_window window;
    timl_pooling_method method;
    bool whole_map; /* connecting fills in the kernel and stride */
    bool ceil, count_padding;
} timl_pooling_params;

typedef struct {
    timl_function function;
    double alpha;
} timl_nonlinear_params;

typedef struct {
    int64_t size;
    double alpha, beta, k;
    timl_norm_region region;
    bool scaled;
} timl_norm_params;

typedef struct {
    int64_t channel;
    bool bias;
} timl_linear_params;

typedef struct {
    double probability;
} timl_dropout_params;

typedef struct {
    double eps, momentum;
} timl_batch_norm_params;

typedef struct {
    bool bias;
} timl_scale_params;

typedef struct {
    int64_t channel, projection;       /* projection 0: none */
    double cell_clip, projection_clip; /* 0: off */
    timl_function activation;
    bool peephole, cifg, sequence, reverse, stateful;
} timl_lstm_params;

typedef struct {
    int64_t axis; /* the batch is 0, which here asks for channels; connecting makes it positive */
} timl_concat_params;

typedef struct {
    int rank;
    int64_t shape[3]; /* one may be -1 */
} timl_reshape_params;

typedef struct {
    int rank;
    int64_t axes[3]; /* after the batch, so each is 1 to rank */
} timl_transpose_params;

typedef struct {
    /* Set by the caller. Softmax, Add and Multiply have no params. */
    timl_layer_kind kind;
    union {
        timl_input_params input_params;
        timl_conv_params conv_params;
        timl_pooling_params pooling_params;
        timl_nonlinear_params nonlinear_params;
        timl_norm_params norm_params;
        timl_linear_params linear_params;
        timl_dropout_params dropout_params;
        timl_batch_norm_params batch_norm_params;
        timl_scale_params scale_params;
        timl_lstm_params lstm_params;
        timl_concat_params concat_params;
        timl_reshape_params reshape_params;
        timl_transpose_params transpose_params;
    };
    int64_t max_batch_size, element_size;
    bool trainable, shared;

    /* Set by timl_layer_connect. */
    timl_shape input, output; /* `input` is the first of several */
    int64_t learned_count;    /* values that training changes by gradient */
    int64_t fixed_count;      /* other stored values: running statistics, the mean image */
    int64_t forward_memory, backward_memory, params_memory;
} timl_layer;

/* Works out the output shape and the memory estimate from the shapes that the layer reads. */
timl_status timl_layer_connect(timl_layer *layer, const timl_shape *inputs, size_t count);

/* Works out a connected layer's memory estimate again, as after a change of `trainable`. */
timl_status timl_layer_estimate(timl_layer *layer);

/* Between a shape and its `rank` sizes as users write them: (channel, row, col), (steps, features)
   or (features). */
timl_shape timl_shape_from_sizes(int rank, const int64_t sizes[3]);
void timl_shape_to_sizes(timl_shape shape, int64_t sizes[3]);

/* Weights of shape (groups * rows, inner, taps), stored [groups][ceil(rows / lanes)][taps][inner][lanes]. */
typedef struct {
    size_t groups, rows, lanes, taps, inner;
} timl_packing;

typedef enum {
    TIML_FILL_FLOAT,
    TIML_FILL_HALF,
    TIML_FILL_ROUNDED_FLOAT, /* floats that hold what the halves would */
} timl_fill_format;

/* The `index`th number of the random stream called `key`. */
uint64_t timl_keyed_hash(uint64_t key, uint64_t index);

/* Draws every weight from (-bound, bound), bound <= 1. A value depends on `key` and its own index alone,
   never on the packing. Unused lanes are left as they are. */
void timl_fill_uniform(void *storage, timl_packing packing, timl_fill_format format, uint64_t key,
                       float bound);

#endif
