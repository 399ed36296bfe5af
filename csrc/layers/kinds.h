/* What the kinds' calculators share. */
#ifndef TIML_KINDS_H
#define TIML_KINDS_H

#include "timl.h"

/* A calculator finds `output` equal to `input` and both counts zero, and changes what its kind changes.
 * `inputs` holds all `count` shapes that the layer reads. */
#define CALCULATOR(kind) \
    timl_status timl_##kind##_calculate(timl_layer *layer, __attribute__((unused)) const timl_shape *inputs, \
                                        __attribute__((unused)) size_t count)
#define DECLARE_CALCULATOR(kind) CALCULATOR(kind);
TIML_LAYERS(DECLARE_CALCULATOR)

/* For the kinds that keep their input's shape and store nothing. */
#define KEEPS_SHAPE(kind) CALCULATOR(kind) { return (void)layer, TIML_OK; }

/* Sets the row and col of `output` to the window's places over `input`, and resolves "same" padding. */
timl_status timl_window_slide(timl_sliding *window, bool round_up, timl_shape input, timl_shape *output);

/* Size arithmetic: an overflow gives SIZE_OVERFLOW, and so does everything computed from it. */
enum { SIZE_OVERFLOW = -1 };

static inline int64_t size_add(int64_t a, int64_t b)
{
    return a < 0 || b < 0 || a > INT64_MAX - b ? SIZE_OVERFLOW : a + b;
}

static inline int64_t size_multiply(int64_t a, int64_t b)
{
    return a < 0 || b < 0 || (b > 0 && a > INT64_MAX / b) ? SIZE_OVERFLOW : a * b;
}

static inline int64_t shape_count(timl_shape shape)
{
    return size_multiply(size_multiply(shape.row, shape.col), shape.channel);
}

static inline bool is_dimension(int64_t size)
{
    return size >= 1 && size <= TIML_MAX_DIMENSION;
}

static inline bool is_rank(int64_t rank)
{
    return rank >= TIML_RANK_VECTOR && rank <= TIML_RANK_IMAGE;
}

static inline bool is_shape(timl_shape shape)
{
    return is_rank(shape.rank) && is_dimension(shape.row) && is_dimension(shape.col) &&
           is_dimension(shape.channel);
}

#endif
