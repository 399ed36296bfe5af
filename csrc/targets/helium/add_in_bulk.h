/* Adds int8 maps, as kernels/integer/combine.c describes. */
#pragma once

#include "lanes.h"

ALWAYS_INLINE bool is_a_half(one_factor f) { return f.multiplier == 1 << 30 && f.shift == 0; }

/* Adds whole vectors from the start of two runs, and says how many values those were. The input with the larger scale
 * has a factor of exactly a half, which needs no rounding. */
NOINLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                         dim count)
{
    const bool other_is_larger = is_a_half(factor_of(table, 1));
    const int8_t *larger = other_is_larger ? b : a, *smaller = other_is_larger ? a : b;
    const int32_t larger_zero = other_is_larger ? op->other_zero : op->input_zero;
    const int32_t smaller_zero = other_is_larger ? op->input_zero : op->other_zero;
    const one_factor f = factor_of(table, !other_is_larger), of_sum = factor_of(table, 2);
    if (count < 4 || of_sum.shift >= 0) return 0;
    /* The loop always shifts right, so a factor with no shift, a half or 0, is halved and takes twice the value. */
    const int32_t headroom = f.shift ? 1 << 20 : 1 << 21;
    /* clang-format off */
    __asm__ volatile(
        "dls lr, %[vectors]\n"
        "1: vldrb.s32 q0, [%[smaller]], #4\n"
        "vmlas.s32 q0, %q[headroom], %[smaller_start]\n"
        "vldrb.s32 q1, [%[larger]], #4\n"
        "vqrdmulh.s32 q0, q0, %[multiplier]\n"
        "vsub.i32 q1, q1, %q[larger_zero]\n"
        "vshr.s32 q2, q0, #31\n"
        "vadd.i32 q0, q0, q2\n"
        "vshl.i32 q1, q1, #19\n"
        "vrshl.s32 q0, %[shift]\n"
        "vadd.i32 q0, q0, q1\n"
        "vqrdmulh.s32 q0, q0, %[sum_multiplier]\n"
        "vshr.s32 q2, q0, #31\n"
        "vadd.i32 q0, q0, q2\n"
        "vrshl.s32 q0, %[sum_shift]\n"
        "vadd.i32 q0, q0, %q[zero]\n"
        "vmax.s32 q0, q0, %q[low]\n"
        "vmin.s32 q0, q0, %q[high]\n"
        "vstrb.32 q0, [%[y]], #4\n"
        "le lr, 1b\n"
        : [smaller] "+&l"(smaller), [larger] "+&l"(larger), [y] "+&l"(y)
        : [vectors] "r"(count / 4), [smaller_start] "r"(-smaller_zero * headroom), [multiplier] "r"(f.multiplier),
          [shift] "r"(min(f.shift, -1)), [sum_multiplier] "r"(of_sum.multiplier), [sum_shift] "r"(of_sum.shift),
          [headroom] "w"(vdupq_n_s32(headroom)), [larger_zero] "w"(vdupq_n_s32(larger_zero)),
          [zero] "w"(vdupq_n_s32(op->output_zero)), [low] "w"(vdupq_n_s32(op->low)), [high] "w"(vdupq_n_s32(op->high))
        : "lr", "q0", "q1", "q2", "memory");
    /* clang-format on */
    return count / 4 * 4;
}
