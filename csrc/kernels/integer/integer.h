/* What the integer kernels share. Their results are TFLite Micro's, and the same on every instruction set.
 *
 * A real factor is a 31-bit multiplier and a shift, and is applied with two roundings:
 *
 *   x * factor = round_away_from_zero(round_up((x << left) * multiplier / 2^31) / 2^right)
 *
 * A table of `scalers` has a row for each of: the bias, a weight (or the sum of a channel's weights), the multiplier,
 * and the shift, which is positive to the left. Each row has a whole vector to spare. */
#pragma once

#include "integer/vec.h"

#include "kernels/kernel.h"

enum { BIAS_ROW, WEIGHT_ROW, MULTIPLIER_ROW, SHIFT_ROW, SCALER_ROWS };

typedef struct {
    const int32_t *first;
    dim row_stride;
} scalers;

INLINE scalers scalers_of(const timl_view *table, const timl_frame *frame)
{
    return (scalers){address(table, frame), table->channels / SCALER_ROWS};
}

INLINE const int32_t *scaler_row(scalers table, int row, dim channel)
{
    return table.first + row * table.row_stride + channel;
}

typedef struct {
    ivec multiplier, left, right, half;
    ivec rounds; /* all ones where `right` is not 0 */
} fixed_point;

INLINE fixed_point factor_from(ivec multiplier, ivec shift)
{
    const ivec none = ivec_splat(0), right = ivec_max(-shift, none);
    return (fixed_point){multiplier, ivec_max(shift, none), right,
                         (ivec)((uvec)ivec_shift_left(ivec_splat(1), right) >> 1), -right >> 31};
}

/* Those of the channels from this one on. */
INLINE fixed_point factors_at(scalers table, dim channel)
{
    return factor_from(ivec_load(scaler_row(table, MULTIPLIER_ROW, channel)),
                       ivec_load(scaler_row(table, SHIFT_ROW, channel)));
}

/* That of one channel, in every lane. */
INLINE fixed_point factor_at(scalers table, dim channel)
{
    return factor_from(ivec_splat(*scaler_row(table, MULTIPLIER_ROW, channel)),
                       ivec_splat(*scaler_row(table, SHIFT_ROW, channel)));
}

INLINE ivec requantize(ivec x, const fixed_point *f)
{
    const ivec high = ivec_high_product(ivec_shift_left(x, f->left), f->multiplier);
    return ivec_add(high, f->half + (high >> 31 & f->rounds)) >> f->right;
}

/* The same for a factor that may be large: a result far beyond any output's limits stays there. */
INLINE ivec requantize_saturating(ivec x, const fixed_point *f)
{
    const ivec far = ivec_splat(INT32_MAX - UINT16_MAX) >> f->left;
    return requantize(ivec_clamp(x, -far, far), f);
}

/* What ends an op: the output's zero point and its limits. */
typedef struct {
    ivec zero, low, high;
} limits;

INLINE limits limits_of(dim zero, dim low, dim high)
{
    return (limits){ivec_splat((int32_t)zero), ivec_splat((int32_t)low), ivec_splat((int32_t)high)};
}

INLINE limits widest_limits(bool int16, dim zero)
{
    return int16 ? limits_of(zero, INT16_MIN, INT16_MAX) : limits_of(zero, INT8_MIN, INT8_MAX);
}

INLINE ivec clamp(ivec x, const limits *l) { return ivec_clamp(ivec_add(x, l->zero), l->low, l->high); }

INLINE int8_t *bytes_at(const map *m, dim sample, dim row, dim col)
{
    return (int8_t *)m->values.data + offset_in(m, sample, row, col);
}

INLINE int8_t *bytes_of(const map *m, const span *s) { return bytes_at(m, s->sample, s->row, s->col); }

/* The part of [begin, begin + count) that lies within [0, size). */
INLINE range within(dim begin, dim count, dim size) { return (range){max(begin, 0), min(begin + count, size)}; }

#ifndef HAS_INT16_MOVES /* as a microcontroller has not */
INLINE ivec ivec_load_int16(const int16_t *p, dim n)
{
    int32_t lanes[VEC_LANES] = {0};
    if (n >= VEC_LANES)
        for (dim lane = 0; lane < VEC_LANES; lane++) lanes[lane] = p[lane];
    else
        for (dim lane = 0; lane < n; lane++) lanes[lane] = p[lane];
    return ivec_load(lanes);
}

INLINE void ivec_store_int16(int16_t *p, ivec v, dim n)
{
    int32_t lanes[VEC_LANES];
    ivec_store(lanes, v);
    if (n >= VEC_LANES)
        for (dim lane = 0; lane < VEC_LANES; lane++) p[lane] = (int16_t)lanes[lane];
    else
        for (dim lane = 0; lane < n; lane++) p[lane] = (int16_t)lanes[lane];
}
#endif

/* An exported file has no code for a format that its layers lack. */
INLINE bool is_int16(const timl_view *view) { return TIML_HAS_INT16 && view->element == TIML_INT16; }
INLINE bool is_int4(const timl_view *weights) { return TIML_HAS_INT4 && weights->element == TIML_INT4; }

/* Calls a kernel's body with a constant that says whether the view has 16 bits. */
#define IN_ITS_WIDTH(view, body, ...) (is_int16(view) ? body(true, __VA_ARGS__) : body(false, __VA_ARGS__))

INLINE void *integers_at(bool int16, const map *m, dim sample, dim row, dim col)
{
    return (char *)m->values.data + offset_in(m, sample, row, col) * (int16 ? 2 : 1);
}

INLINE void *integers_of(bool int16, const map *m, const span *s)
{
    return integers_at(int16, m, s->sample, s->row, s->col);
}

INLINE int32_t integer_at(bool int16, const void *p, dim at)
{
    return int16 ? ((const int16_t *)p)[at] : ((const int8_t *)p)[at];
}

INLINE void set_integer(bool int16, void *p, dim at, int32_t value)
{
    if (int16)
        ((int16_t *)p)[at] = (int16_t)value;
    else
        ((int8_t *)p)[at] = (int8_t)value;
}

INLINE ivec load_integers(bool int16, const void *p, dim at, dim n)
{
    return int16 ? ivec_load_int16((const int16_t *)p + at, n) : ivec_load_int8((const int8_t *)p + at, n);
}

INLINE void store_integers(bool int16, void *p, dim at, ivec v, dim n)
{
    if (int16)
        ivec_store_int16((int16_t *)p + at, v, n);
    else
        ivec_store_int8((int8_t *)p + at, v, n);
}

/* round(x / scale) + zero_point, within [-most - 1, most]. Halves round away from zero, and NaN is the zero point. */
INLINE ivec quantized(vec x, const timl_quantization *q, int32_t most)
{
    const vec far = vec_splat(1 << 20), steps = x / (float)q->scale;
    const vec near = vec_clamp(vec_where(steps == steps, steps), -far, far);
    const vec nearly_half = vec_with_bits(bits_of(vec_splat(0.49999997f)) | (bits_of(near) & INT32_MIN));
    const ivec whole = ivec_from(near + nearly_half) + (int32_t)q->zero_point;
    return ivec_clamp(whole, ivec_splat(-most - 1), ivec_splat(most));
}
