/* The sums of int8 products, for any processor. */
#pragma once

#include "targets/microcontroller/products.h"

/* The planner reads this line, to pack the weights. */
enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 1 };

/* (x * multiplier + 2^30) >> 31, for a multiplier of at least 2^30. */
INLINE int32_t times_fraction(int32_t x, int32_t multiplier) { return ivec_high_product(x, multiplier); }

INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }

/* Two pixels by two outputs at a time, so that each value loaded is used twice. The second pixel's sums are
 * RUN_CHANNELS later.
 */
NOINLINE void sum_two(const product_job *job, const int8_t *lines, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    const int8_t *end = lines + job->terms;
    for (dim c = 0; c < count; c += 2, sums += 2) {
        const int8_t *w = weights + (c & ~3) * job->terms + (c & 3);
        uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0;
        for (const int8_t *a = lines, *b = lines + job->line_step; a != end; a++, b++, w += BLOCK_OUTPUTS) {
            first0 += (uint32_t)(*a * w[0]);
            first1 += (uint32_t)(*a * w[1]);
            second0 += (uint32_t)(*b * w[0]);
            second1 += (uint32_t)(*b * w[1]);
        }
        sums[0] = first0;
        sums[1] = first1;
        sums[RUN_CHANNELS] = second0;
        sums[RUN_CHANNELS + 1] = second1;
    }
}

NOINLINE void sum_one(const int8_t *line, dim terms, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    for (; count > 0; count -= BLOCK_OUTPUTS, sums += BLOCK_OUTPUTS) {
        uint32_t totals[BLOCK_OUTPUTS] = {0};
        for (const int8_t *x = line; x != line + terms; x++, weights += BLOCK_OUTPUTS)
            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) totals[o] += (uint32_t)(*x * weights[o]);
        UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) sums[o] = totals[o];
    }
}

INLINE void prepare_two(const product_job *job, const int8_t *lines) { (void)job, (void)lines; }

INLINE void sum_four(const depthwise_job *job, const int8_t *x, const int8_t *weights, uint32_t *sums)
{
    sum_channels(job, x, weights, 4, sums);
}
