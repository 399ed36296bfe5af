/* Pools whole vectors of channels, as kernels/integer/pool.c describes. */
#pragma once

#include "kernels/integer/window_values.h"
#include "lanes.h"

/* `at` is where each of the window's pixels has the channel `c`. */
#define EACH_PIXEL(type, x, c) \
    for (dim row = 0; row < (x).rows; row++) \
        for (const type *at = (const type *)(x).first + row * (x).row_stride + (c), \
                        *end = at + (x).cols * (x).col_stride; at != end; at += (x).col_stride)

ALWAYS_INLINE void largest_int8s(const timl_integer_pool_op *op, window_values x, int8_t *y, dim count)
{
    for (dim c = 0; c < count; c += 16) {
        const mve_pred16_t lanes = vctp8q((uint32_t)(count - c));
        int8x16_t largest = vdupq_n_s8((int8_t)op->low);
        EACH_PIXEL(int8_t, x, c) largest = vmaxq_s8(largest, vldrbq_z_s8(at, lanes));
        vstrbq_p_s8(y + c, vminq_s8(largest, vdupq_n_s8((int8_t)op->high)), lanes);
    }
}

ALWAYS_INLINE void largest_int16s(const timl_integer_pool_op *op, window_values x, int16_t *y, dim count)
{
    for (dim c = 0; c < count; c += 8) {
        const mve_pred16_t lanes = vctp16q((uint32_t)(count - c));
        int16x8_t largest = vdupq_n_s16((int16_t)op->low);
        EACH_PIXEL(int16_t, x, c) largest = vmaxq_s16(largest, vldrhq_z_s16(at, lanes));
        vstrhq_p_s16(y + c, vminq_s16(largest, vdupq_n_s16((int16_t)op->high)), lanes);
    }
}

/* Halves round away from zero. */
ALWAYS_INLINE int32x4_t divided_lanes(int32x4_t sums, dim count)
{
    const int32x4_t signs = vshrq_n_s32(sums, 31);
    int32_t sizes[4];
    vstrwq_s32(sizes, vaddq_n_s32(vabsq_s32(sums), count / 2));
    UNROLL for (int lane = 0; lane < 4; lane++) sizes[lane] /= count;
    return vsubq_s32(veorq_s32(vldrwq_s32(sizes), signs), signs);
}

ALWAYS_INLINE void means_in_fours(bool int16, const timl_integer_pool_op *op, scalers table, window_values x, void *y,
                                  dim count)
{
    for (dim c = 0; c < count; c += 4) {
        int32x4_t sums = vdupq_n_s32((x.counted - x.rows * x.cols) * op->input_zero);
        if (int16)
            EACH_PIXEL(int16_t, x, c) sums = vaddq_s32(sums, vldrhq_s32(at));
        else
            EACH_PIXEL(int8_t, x, c) sums = vaddq_s32(sums, vldrbq_s32(at));
        if (table.first)
            sums = requantize_lanes(vaddq_n_s32(sums, *scaler_row(table, BIAS_ROW, 0)), factor_of(table, 0));
        else
            sums = divided_lanes(sums, x.counted);
        store_lanes(int16, y, c, clamp_lanes(vaddq_n_s32(sums, op->output_zero), op->low, op->high));
    }
}

ALWAYS_INLINE dim pool_in_bulk(bool int16, const timl_integer_pool_op *op, scalers table, const window_values *x,
                               void *y, dim count)
{
    if (!x->col_stride || op->dropped_bits) return 0;
    if (op->mean) {
        means_in_fours(int16, op, table, *x, y, count / 4 * 4);
        return count / 4 * 4;
    }
    if (table.first || op->output_zero) return 0;
    if (int16)
        largest_int16s(op, *x, y, count);
    else
        largest_int8s(op, *x, y, count);
    return count;
}
