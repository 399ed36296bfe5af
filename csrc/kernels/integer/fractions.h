/* Fixed-point arithmetic on single numbers, for the two softmaxes. */
#pragma once

#include "integer.h"

INLINE int32_t high_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31); }
INLINE int32_t saturated(int64_t x) { return x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : (int32_t)x; }

/* 1 / (1 + x) for x in [0, 1), both with 31 fraction bits: three steps of Newton's method from 48/17 - 32/17 d,
 * where d = (1 + x) / 2. The estimate has 29 fraction bits. */
static MAYBE_UNUSED int32_t reciprocal_of_one_plus(int32_t x)
{
    const int32_t d = (int32_t)(((int64_t)x + INT32_MAX + 1) / 2), one = 1 << 29;
    int32_t estimate = 1515870810 + high_product(d, -1010580540);
    for (int step = 0; step < 3; step++)
        estimate += saturated(4 * (int64_t)high_product(estimate, one - high_product(d, estimate)));
    return saturated(2 * (int64_t)estimate);
}

/* For x >= 0. */
INLINE int32_t rounded_shift(int32_t x, int bits) { return (int32_t)((x + (INT64_C(1) << (bits - 1))) >> bits); }

enum { SUM_WHOLE_BITS = 12 }; /* of a sum of exponentials */

INLINE int32_t largest_of(bool int16, const void *x, dim count)
{
    int32_t largest = integer_at(int16, x, 0);
    for (dim c = 1; c < count; c++) largest = (int32_t)max(integer_at(int16, x, c), largest);
    return largest;
}
