/* The rows of weights that a block of four dot products reads. */
#pragma once

#include "float/dots.h"

/* Of `left` rows that are `step` apart. Where there are fewer than four, the last one is taken again. */
ALWAYS_INLINE void find_four_rows(const float *rows[4], const float *first, dim step, dim left)
{
    rows[0] = first;
    if (__builtin_expect(left >= 4, 1)) {
        UNROLL for (int o = 1; o < 4; o++) rows[o] = rows[o - 1] + step;
    } else {
        rows[1] = left > 1 ? first + step : first;
        rows[2] = rows[3] = left > 2 ? rows[1] + step : rows[1];
    }
}
