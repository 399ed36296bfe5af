/* The layer struct: one params struct a kind, its output shape and its TI-style memory estimate.
 * A kind is declared here once, as its TIML_PARAMS list and a place in TIML_LAYERS; see fields.h. */
#ifndef TIML_H
#define TIML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fields.h"
#include "keyed_hash.h"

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

typedef enum { TIML_RANK_VECTOR = 1, TIML_RANK_SEQUENCE, TIML_RANK_IMAGE } timl_rank;

/* One sample. A sequence is `row` steps and one `col`; a vector is one of each. */
#define TIML_FIELDS_shape(F) F(int, rank) F(int, row) F(int, col) F(int, channel)

/* Pairs are (row, col); padding is (top, left, bottom, right).
 * With `same`, connecting fills in the padding, by TensorFlow's rule. */
#define TIML_FIELDS_sliding(F) F(int, kernel[2]) F(int, stride[2]) F(int, dilation[2]) F(int, padding[4]) F(flag, same)

#define TIML_PARAMS_GROUPS(G) G(shape) G(sliding)
TIML_PARAMS_GROUPS(TIML_GROUP_STRUCT)

#define TIML_PARAMS_input(F) F(shape, raw) F(int, padding[4]) F(int, crop[2]) /* zeros: no crop */ F(flag, mirror)
#define TIML_PARAMS_conv(F) F(sliding, window) F(int, channel) F(int, groups) F(flag, bias)
/* With `whole_map`, connecting fills in the kernel and stride. */
#define TIML_PARAMS_pooling(F) \
    F(sliding, window) F(pooling_method, method) F(flag, whole_map) F(flag, ceil) F(flag, count_padding)
#define TIML_PARAMS_nonlinear(F) F(function, function) F(real, alpha)
#define TIML_PARAMS_norm(F) F(int, size) F(real, alpha) F(real, beta) F(real, k) F(region, region) F(flag, scaled)
#define TIML_PARAMS_linear(F) F(int, channel) F(flag, bias)
#define TIML_PARAMS_dropout(F) F(real, probability)
#define TIML_PARAMS_softmax(F) F(flag, log)
#define TIML_PARAMS_batch_norm(F) F(real, eps) F(real, momentum)
#define TIML_PARAMS_scale(F) F(flag, bias)
/* A projection or a clip of 0 is none. */
#define TIML_PARAMS_lstm(F) \
    F(int, channel) F(int, projection) F(real, cell_clip) F(real, projection_clip) F(function, activation) \
    F(flag, peephole) F(flag, cifg) F(flag, sequence) F(flag, reverse) F(flag, stateful)
#define TIML_PARAMS_add(F)
#define TIML_PARAMS_multiply(F)
/* The batch is axis 0, which here asks for channels; connecting makes it positive. */
#define TIML_PARAMS_concat(F) F(int, axis)
#define TIML_PARAMS_reshape(F) F(int, rank) F(int, shape[3]) /* one may be -1 */
#define TIML_PARAMS_transpose(F) F(int, rank) F(int, axes[3]) /* after the batch, so each is 1 to rank */
#define TIML_PARAMS_conv_transpose(F) TIML_PARAMS_conv(F) F(int, output_padding[2])
/* Pairs are (row, col). Connecting fills in a size of 0 from the scale. */
#define TIML_PARAMS_resize(F) F(int, size[2]) F(real, scale[2]) F(interpolation, method)
/* By Python's rules. Connecting makes `axis` positive, and `start` and `stop` indices that need no clamping. */
#define TIML_PARAMS_slice(F) F(int, start) F(int, stop) F(int, step) F(int, axis)
#define TIML_PARAMS_pad(F) F(int, before[3]) F(int, after[3]) /* by a sample's axes */ F(border, mode) F(real, value)
#define TIML_PARAMS_gru(F) F(int, channel) F(flag, sequence) F(flag, reverse) F(flag, stateful) F(flag, reset_after)
#define TIML_PARAMS_rnn(F) F(int, channel) F(flag, sequence) F(flag, reverse) F(flag, stateful)
#define TIML_PARAMS_final_state(F) F(int, channel)
#define TIML_PARAMS_layer_norm(F) F(real, eps)
#define TIML_PARAMS_group_norm(F) F(int, groups) F(real, eps)
#define TIML_PARAMS_clip(F) F(real, low) F(real, high)
#define TIML_PARAMS_maximum(F)
#define TIML_PARAMS_past(F) F(int, steps) F(int, warm_up) F(border, mode) F(real, value)
#define TIML_PARAMS_arg_max(F) F(int, axis) /* as a concat's */
#define TIML_PARAMS_micro_frontend(F) F(int, hop) F(flag, stateful) F(int, warm_up)
/* A front end gives so many `features` for each frame of each channel. */
#define TIML_PARAMS_spectrogram(F) F(int, frame) F(int, hop) F(int, features)
#define TIML_PARAMS_mel_spectrogram(F) TIML_PARAMS_spectrogram(F)
#define TIML_PARAMS_mfcc(F) TIML_PARAMS_spectrogram(F)

#define TIML_LAYERS(L) \
    L(input) L(conv) L(pooling) L(nonlinear) L(norm) L(linear) L(dropout) L(softmax) L(batch_norm) L(scale) \
    L(lstm) L(add) L(multiply) L(concat) L(reshape) L(transpose) L(conv_transpose) L(resize) L(slice) L(pad) \
    L(gru) L(final_state) L(layer_norm) L(group_norm) L(clip) L(maximum) L(past) L(arg_max) \
    L(micro_frontend) L(spectrogram) L(mel_spectrogram) L(mfcc) L(rnn)

/* The last member is there because C has no empty struct. */
#define TIML_PARAMS_STRUCT(name) typedef struct { TIML_PARAMS_##name(TIML_MEMBER) timl_int unused; } timl_##name##_params;
#define TIML_PARAMS_MEMBER(name) timl_##name##_params name##_params;
#define TIML_KIND(name) TIML_LAYER_##name,
TIML_LAYERS(TIML_PARAMS_STRUCT)
enum { TIML_LAYERS(TIML_KIND) TIML_LAYER_KINDS };

typedef union {
    TIML_LAYERS(TIML_PARAMS_MEMBER)
} timl_params;

typedef struct {
    /* Set by the caller. */
    int kind;
    union {
        timl_params params;
        TIML_LAYERS(TIML_PARAMS_MEMBER)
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
timl_shape timl_shape_from_sizes(int64_t rank, const int64_t sizes[3]);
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

/* Draws every weight from (-bound, bound), bound <= 1. A value depends on `key` and its own index alone,
   never on the packing. Unused lanes are left as they are. */
void timl_fill_uniform(void *storage, timl_packing packing, timl_fill_format format, uint64_t key,
                       float bound);

#endif
