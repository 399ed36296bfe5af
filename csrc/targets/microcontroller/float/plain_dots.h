/* Dot products with four rows of weights, in plain C, where the target has nothing faster. */
#pragma once

#include "float/quad.h"

#if !defined(HAS_FAST_DOTS)

/* sums[o] += sum over k < count of x[k] * w[o][k] */
ALWAYS_INLINE quad four_dots(quad sums, const float *x, const float *const w[4], dim count)
{
    dim k = 0;
    do sums = quad_fma_by((quad){w[0][k], w[1][k], w[2][k], w[3][k]}, x[k], sums, 4);
    while (++k != count);
    return sums;
}

/* The same for each of `pixels` runs x[p], whose sums are SUMS_PITCH apart. */
ALWAYS_INLINE void add_tile_of_dots(float *sums, const float *const *x, dim pixels, const float *const w[4], dim count)
{
    if (FLOAT_ROWS == 1 || pixels < FLOAT_ROWS) {
        for (dim p = 0; p < pixels; p++, sums += SUMS_PITCH)
            quad_store(sums, four_dots(quad_load(sums, 4), x[p], w, count), 4);
        return;
    }
    quad tile[FLOAT_ROWS];
    UNROLL for (int p = 0; p < FLOAT_ROWS; p++) tile[p] = quad_load(sums + p * SUMS_PITCH, 4);
    for (dim k = 0; k < count; k++) {
        const quad weights = {w[0][k], w[1][k], w[2][k], w[3][k]};
        UNROLL for (int p = 0; p < FLOAT_ROWS; p++) tile[p] = quad_fma_by(weights, x[p][k], tile[p], 4);
    }
    UNROLL for (int p = 0; p < FLOAT_ROWS; p++) quad_store(sums + p * SUMS_PITCH, tile[p], 4);
}

#endif
