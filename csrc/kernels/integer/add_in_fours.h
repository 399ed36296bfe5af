/* `add_in_bulk` for the targets that have none of their own. */
#pragma once

#include "integer.h"

/* Adds fours of vectors from the start of two runs, and says how many values those were.
 *
 * The input with the larger scale has a factor of exactly a half. The other's product, of 9 bits with 31, is made in
 * two parts. */
INLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                       dim count)
{
    enum { LOW_BITS = 11 };
    const int32_t *multipliers = scaler_row(table, MULTIPLIER_ROW, 0), *shifts = scaler_row(table, SHIFT_ROW, 0);
    const bool other_is_larger = multipliers[1] == 1 << 30 && shifts[1] == 0;
    const int8_t *larger = other_is_larger ? b : a, *smaller = other_is_larger ? a : b;
    const int32_t larger_zero = (int32_t)(other_is_larger ? op->other_zero : op->input_zero);
    const int32_t smaller_zero = (int32_t)(other_is_larger ? op->input_zero : op->other_zero);
    const fixed_point f = factor_at(table, !other_is_larger);
    const ivec upper = f.multiplier >> LOW_BITS, lower = f.multiplier & ((1 << LOW_BITS) - 1);
    const requantizer r = requantizer_of(factor_at(table, 2), op->output_zero, op->low, op->high);
    assert(multipliers[other_is_larger] == 1 << 30 && shifts[other_is_larger] == 0 && shifts[!other_is_larger] <= 0);
    dim c = 0;
    for (; c + 4 * VEC_LANES <= count; c += 4 * VEC_LANES) {
        int8_t *to[4];
        ivec sums[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const ivec x = ivec_load_int8(smaller + c + i * VEC_LANES, VEC_LANES) - smaller_zero;
            const ivec high = x * upper + ((x * lower + (1 << (LOW_BITS - 1))) >> LOW_BITS);
            sums[i] = (high + f.half + (high >> 31 & f.rounds)) >> f.right;
            sums[i] += (ivec_load_int8(larger + c + i * VEC_LANES, VEC_LANES) - larger_zero) * (1 << 19);
            to[i] = y + c + i * VEC_LANES;
        }
        store_four_requantized(to, sums, &r);
    }
    return c;
}
