/* `add_in_bulk` for the targets that have vectors.
 *
 * The roundings before the last move a result by a tiny part of a step. So a plain weighted sum, with FRACTION_BITS,
 * gives the same bits unless it comes near to a half. The few vectors that do are added again, rounding by rounding. */
#pragma once

#include "requantizer.h"

/* In the weighted sum's last bits: each rounded weight is off by half of one for each of 128 steps, and the roundings
 * that are left out come to 12, while the result's shift is at most LARGEST_ADD_SHIFT. */
enum { FRACTION_BITS = 20, ADD_MARGIN = 160, LARGEST_ADD_SHIFT = -17, FINER_BITS = 8 };

/* What one step of an input adds to the weighted sum, with FINER_BITS more. */
INLINE int64_t weight_in_sum(const int32_t *multipliers, const int32_t *shifts, int input)
{
    const dim bits = 62 - 20 - FRACTION_BITS - FINER_BITS - shifts[input] - shifts[2];
    return (int64_t)multipliers[input] * multipliers[2] >> min(bits, 63);
}

INLINE int32_t less_fine(int64_t x) { return (int32_t)((x + (1 << (FINER_BITS - 1))) >> FINER_BITS); }

NOINLINE ivec add_four_exactly(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b)
{
    const fixed_point of_input = factor_at(table, 0), of_other = factor_at(table, 1), of_result = factor_at(table, 2);
    ivec y[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const ivec first = ivec_load_int8(a + i * VEC_LANES, VEC_LANES) - (int32_t)op->input_zero;
        const ivec second = ivec_load_int8(b + i * VEC_LANES, VEC_LANES) - (int32_t)op->other_zero;
        y[i] = requantize(requantize(first * (1 << 20), &of_input) + requantize(second * (1 << 20), &of_other),
                          &of_result);
    }
    return ivec_packed(y, byte_limits_of(op->output_zero, op->low, op->high));
}

/* Adds fours of vectors from the start of two runs, and says how many values those were. */
INLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                       dim count)
{
    const int32_t *multipliers = scaler_row(table, MULTIPLIER_ROW, 0), *shifts = scaler_row(table, SHIFT_ROW, 0);
    if (shifts[2] > LARGEST_ADD_SHIFT) return 0;
    const int64_t fine_a = weight_in_sum(multipliers, shifts, 0), fine_b = weight_in_sum(multipliers, shifts, 1);
    const int32_t of_a = less_fine(fine_a), of_b = less_fine(fine_b), whole = 1 << FRACTION_BITS;
    const int32_t offset = whole / 2 + ADD_MARGIN - less_fine(fine_a * op->input_zero + fine_b * op->other_zero);
    const byte_limits l = byte_limits_of(op->output_zero, op->low, op->high);
    dim c = 0;
    for (; c + 4 * VEC_LANES <= count; c += 4 * VEC_LANES) {
        ivec results[4], least_fraction = ivec_splat(whole);
        UNROLL for (int i = 0; i < 4; i++) {
            const dim at = c + i * VEC_LANES;
            const ivec sums =
                ivec_load_int8(a + at, VEC_LANES) * of_a + ivec_load_int8(b + at, VEC_LANES) * of_b + offset;
            results[i] = sums >> FRACTION_BITS;
            least_fraction = ivec_min(least_fraction, sums & (whole - 1));
        }
        const bool is_near_a_half = ivec_any(least_fraction < 2 * ADD_MARGIN);
        ivec_store(y + c, ivec_in_order(__builtin_expect(is_near_a_half, 0) ? add_four_exactly(op, table, a + c, b + c)
                                                                            : ivec_packed(results, l)));
    }
    return c;
}
