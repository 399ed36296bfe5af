/* Adds int8 maps, as kernels/integer/combine.c describes. */
#pragma once

#include "lanes.h"

INLINE factors factors_in_all_lanes(scalers table, dim index)
{
    return factors_from(vdupq_n_s32(*scaler_row(table, MULTIPLIER_ROW, index)),
                        vdupq_n_s32(*scaler_row(table, SHIFT_ROW, index)));
}

/* Adds whole vectors from the start of two runs, and says how many values those were. */
INLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                       dim count)
{
    const factors of_a = factors_in_all_lanes(table, 0), of_b = factors_in_all_lanes(table, 1);
    const factors of_sum = factors_in_all_lanes(table, 2);
    const int32x4_t low = vdupq_n_s32(op->low), high = vdupq_n_s32(op->high);
    const int32_t a_zero = op->input_zero, b_zero = op->other_zero, zero = op->output_zero;
    for (dim left = count / 4; left > 0; left--, a += 4, b += 4, y += 4) {
        const int32x4_t first = requantize_lanes(vshlq_n_s32(vsubq_n_s32(vldrbq_s32(a), a_zero), 20), &of_a);
        const int32x4_t second = requantize_lanes(vshlq_n_s32(vsubq_n_s32(vldrbq_s32(b), b_zero), 20), &of_b);
        vstrbq_s32(y, clamp_lanes(requantize_lanes(vaddq_s32(first, second), &of_sum), zero, low, high));
    }
    return count / 4 * 4;
}
