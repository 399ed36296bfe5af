/* What the integer kernels share. Their results are TFLite Micro's, and the same on every instruction set.
 *
 * A real factor is a 31-bit multiplier and a shift, and is applied with two roundings:
 *
 *   x * factor = round_away_from_zero(round_up((x << left) * multiplier / 2^31) / 2^right)
 *
 * A table of `scalers` has a row for each of: the bias, a weight (or the sum of a channel's weights), the multiplier,
 * and the shift, which is positive to the left. Each row has a whole vector to spare. */
#ifndef TIML_INTEGER_H
#define TIML_INTEGER_H

#include "simd/integer/vec.h"

#include "kernel.h"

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
} factor;

INLINE factor factor_from(ivec multiplier, ivec shift)
{
    const ivec none = ivec_splat(0), right = ivec_max(-shift, none);
    return (factor){multiplier, ivec_max(shift, none), right, (ivec)((uvec)ivec_shift_left(ivec_splat(1), right) >> 1),
                    -right >> 31};
}

/* Those of the channels from this one on. */
INLINE factor factors_at(scalers table, dim channel)
{
    return factor_from(ivec_load(scaler_row(table, MULTIPLIER_ROW, channel)),
                       ivec_load(scaler_row(table, SHIFT_ROW, channel)));
}

/* That of one channel, in every lane. */
INLINE factor factor_at(scalers table, dim channel)
{
    return factor_from(ivec_splat(*scaler_row(table, MULTIPLIER_ROW, channel)),
                       ivec_splat(*scaler_row(table, SHIFT_ROW, channel)));
}

INLINE ivec scaled(ivec x, const factor *f)
{
    const ivec high = ivec_high_product(ivec_shift_left(x, f->left), f->multiplier);
    return ivec_add(high, f->half + (high >> 31 & f->rounds)) >> f->right;
}

/* What ends an op: the output's zero point and its limits. */
typedef struct {
    ivec zero, low, high;
} limits;

INLINE limits limits_of(dim zero, dim low, dim high)
{
    return (limits){ivec_splat((int32_t)zero), ivec_splat((int32_t)low), ivec_splat((int32_t)high)};
}

INLINE ivec limited(ivec x, const limits *l) { return ivec_clamp(ivec_add(x, l->zero), l->low, l->high); }

INLINE int8_t *bytes_at(const map *m, dim sample, dim row, dim col)
{
    return (int8_t *)m->values.data + offset_in(m, sample, row, col);
}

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

/* round(x / scale) + zero_point, within [-most - 1, most]. Halves round away from zero, and NaN is the zero point. */
INLINE ivec quantized(vec x, const timl_quantization *q, int32_t most)
{
    const vec far = vec_splat(1 << 20), steps = x / (float)q->scale;
    const vec near = vec_clamp(vec_where(steps == steps, steps), -far, far);
    const vec nearly_half = vec_with_bits(bits_of(vec_splat(0.49999997f)) | (bits_of(near) & INT32_MIN));
    const ivec whole = ivec_from(near + nearly_half) + (int32_t)q->zero_point;
    return ivec_clamp(whole, ivec_splat(-most - 1), ivec_splat(most));
}

#endif
