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

/* A factor and the limits after it, for many vectors of the same channels. Nearly every factor is below a half, and
 * after a ReLU, how a negative value rounds does not matter. Each of these saves work where there are wide factors. */
typedef struct {
    fixed_point factor;
    limits limits;
#if HAS_WIDE_FACTOR
    wide_factor wide;
    ivec bits, low, high; /* the limits, less the zero point */
    int32_t zero;
    enum { ANY_FACTOR, SMALL_FACTOR, AND_NO_SIGN } way;
    bool clamps; /* more than saturating does */
#endif
} requantizer;

INLINE requantizer requantizer_of(fixed_point f, dim zero, dim low, dim high)
{
    requantizer r;
    r.factor = f;
    r.limits = limits_of(zero, low, high);
#if HAS_WIDE_FACTOR
    const ivec right = f.right | ((f.multiplier == 0) & 1);
    r.wide = wide_factor_of(f.multiplier, right);
    r.way = ivec_any(right == 0) ? ANY_FACTOR : low < zero ? SMALL_FACTOR : AND_NO_SIGN;
    r.bits = right - (r.way == AND_NO_SIGN);
    r.low = ivec_splat((int32_t)(low - zero));
    r.high = ivec_splat((int32_t)(high - zero));
    r.zero = (int32_t)zero;
    r.clamps = low > INT8_MIN || high < INT8_MAX;
#endif
    return r;
}

#if HAS_WIDE_FACTOR
INLINE ivec requantize_widely(ivec x, const requantizer *r, bool is_signed)
{
    return (is_signed ? ivec_add(ivec_wide_product(x, &r->wide, 31), x >> 31) : ivec_wide_product(x, &r->wide, 32)) >>
           r->bits;
}

INLINE void store_four_clamped(int8_t *const to[4], const ivec x[4], const requantizer *r, bool adjoin)
{
    ivec y[4];
    UNROLL for (int i = 0; i < 4; i++) y[i] = x[i];
    if (__builtin_expect(r->clamps, 0))
        UNROLL for (int i = 0; i < 4; i++) y[i] = ivec_clamp(y[i], r->low, r->high);
    ivec_store_four(to, y, r->zero, adjoin);
}
#endif

/* Stores the first n of clamp(requantize(x)). */
INLINE void store_requantized(int8_t *p, ivec x, const requantizer *r, dim n)
{
#if HAS_WIDE_FACTOR
    if (__builtin_expect(r->way != ANY_FACTOR, 1)) {
        ivec_store_int8(p, clamp(requantize_widely(x, r, r->way == SMALL_FACTOR), &r->limits), n);
        return;
    }
#endif
    ivec_store_int8(p, clamp(requantize(x, &r->factor), &r->limits), n);
}

/* The same for four whole vectors of the same channels, which are packed together. */
INLINE void store_four_requantized(int8_t *const to[4], const ivec x[4], const requantizer *r)
{
#if HAS_WIDE_FACTOR
    ivec y[4];
    if (__builtin_expect(r->way == AND_NO_SIGN, 1))
        UNROLL for (int i = 0; i < 4; i++) y[i] = requantize_widely(x[i], r, false);
    else if (r->way == SMALL_FACTOR)
        UNROLL for (int i = 0; i < 4; i++) y[i] = requantize_widely(x[i], r, true);
    else
        UNROLL for (int i = 0; i < 4; i++) y[i] = requantize(x[i], &r->factor);
    store_four_clamped(to, y, r, false);
#else
    UNROLL for (int i = 0; i < 4; i++) store_requantized(to[i], x[i], r, VEC_LANES);
#endif
}

INLINE int8_t *bytes_at(const map *m, dim sample, dim row, dim col)
{
    return (int8_t *)m->values.data + offset_in(m, sample, row, col);
}

INLINE int8_t *bytes_of(const map *m, const span *s) { return bytes_at(m, s->sample, s->row, s->col); }

/* The part of [begin, begin + count) that lies within [0, size). */
INLINE range within(dim begin, dim count, dim size) { return (range){max(begin, 0), min(begin + count, size)}; }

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
