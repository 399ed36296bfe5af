/* Adds int8 maps, as kernels/integer/combine.c describes. */
#pragma once

#include "outputs.h"

/* The factors of an int8 sum. The input with the larger scale has one of exactly a half. */
typedef struct {
    int32_t smaller_zero, fraction, right, offset, multiplier, shift, rounding;
} sum_factors;

ALWAYS_INLINE void add_runs(bool shifts, sum_factors f, const int8_t *smaller, const int8_t *larger, int8_t *y,
                            dim count)
{
    const int8_t *const end = y + count;
    do {
        int32_t term = times_fraction((*smaller++ - f.smaller_zero) * (1 << 20), f.fraction);
        if (shifts) term = (((term + (term >> 31)) >> (f.right - 1)) + 1) >> 1;
        const int32_t sum = term + f.offset + *larger++ * (1 << 19);
        *y++ = (int8_t)half_as_int8(doubled_output(false, sum, f.multiplier, f.shift, f.rounding));
    } while (y != end);
}

/* Adds two runs and returns their length, or 0 if their factors are unusual. */
NOINLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                         dim count)
{
    keep_this_call();
    const int32_t *multipliers = scaler_row(table, MULTIPLIER_ROW, 0), *shifts = scaler_row(table, SHIFT_ROW, 0);
    const bool other_is_larger = multipliers[1] == 1 << 30 && shifts[1] == 0;
    const int8_t *larger = other_is_larger ? b : a, *smaller = other_is_larger ? a : b;
    const sum_factors f = {.smaller_zero = (int32_t)(other_is_larger ? op->input_zero : op->other_zero),
                           .fraction = multipliers[!other_is_larger],
                           .right = -shifts[!other_is_larger],
                           .offset = (int32_t)(other_is_larger ? op->other_zero : op->input_zero) * -(1 << 19),
                           .multiplier = multipliers[2],
                           .shift = shifts[2],
                           .rounding = 2 * (int32_t)op->output_zero + 1};
    if (f.fraction < 1 << 30 || f.multiplier < 1 << 30 || f.shift >= 0) return 0;
    if (f.right)
        add_runs(true, f, smaller, larger, y, count);
    else
        add_runs(false, f, smaller, larger, y, count);
    for (dim c = 0; (op->low > INT8_MIN || op->high < INT8_MAX) && c < count; c++)
        y[c] = (int8_t)ivec_clamp(y[c], (int32_t)op->low, (int32_t)op->high);
    return count;
}
