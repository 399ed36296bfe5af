/* The sums of integer products, for any processor. */
#pragma once

#include "targets/microcontroller/products.h"

/* The planner reads this line, to pack the weights. */
enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 1 };

/* (x * multiplier + 2^30) >> 31, for a multiplier of at least 2^30. */
INLINE int32_t times_fraction(int32_t x, int32_t multiplier) { return ivec_high_product(x, multiplier); }

INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }

/* That of one of a block's outputs. */
ALWAYS_INLINE int32_t weight_of(bool nibbles, const int8_t *block, int output)
{
    if (!nibbles) return block[output];
    return output % 2 ? block[output / 2] >> 4 : (int32_t)((uint32_t)block[output / 2] << 28) >> 28;
}

/* Two pixels by two outputs, so that each value loaded is used twice. The second pixel's sums are `apart` later. */
ALWAYS_INLINE void sum_square(bool int16, bool nibbles, const int8_t *a, const int8_t *b, const int8_t *w, dim terms,
                              uint32_t *sums, dim apart)
{
    const dim size = int16 ? 2 : 1;
    uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0;
    for (const int8_t *end = a + terms * size; a != end; a += size, b += size, w += BLOCK_OUTPUTS >> nibbles) {
        const int32_t w0 = weight_of(nibbles, w, 0), w1 = weight_of(nibbles, w, 1);
        first0 += (uint32_t)(integer_at(int16, a, 0) * w0);
        first1 += (uint32_t)(integer_at(int16, a, 0) * w1);
        second0 += (uint32_t)(integer_at(int16, b, 0) * w0);
        second1 += (uint32_t)(integer_at(int16, b, 0) * w1);
    }
    sums[0] = first0;
    sums[1] = first1;
    sums[apart] = second0;
    sums[apart + 1] = second1;
}

/* One pixel by a block of outputs. */
ALWAYS_INLINE void sum_block(bool int16, bool nibbles, const int8_t *x, const int8_t *w, dim terms, uint32_t *sums)
{
    const dim size = int16 ? 2 : 1;
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    for (const int8_t *end = x + terms * size; x != end; x += size, w += BLOCK_OUTPUTS >> nibbles)
        UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++)
            totals[o] += (uint32_t)(integer_at(int16, x, 0) * weight_of(nibbles, w, o));
    UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) sums[o] = totals[o];
}

ALWAYS_INLINE void sum_two_pixels(bool nibbles, const product_job *job, const int8_t *lines, const int8_t *weights,
                                  dim count, uint32_t *sums)
{
    for (dim c = 0; c < count; c += 2) {
        const int8_t *w = weights + (((c & ~3) * job->terms + (c & 3)) >> nibbles);
        sum_square(false, nibbles, lines, lines + job->line_step, w, job->terms, sums + c, RUN_CHANNELS);
    }
}

ALWAYS_INLINE void sum_one_pixel(bool nibbles, const int8_t *line, dim terms, const int8_t *weights, dim count,
                                 uint32_t *sums)
{
    for (dim c = 0; c < count; c += BLOCK_OUTPUTS)
        sum_block(false, nibbles, line, weights + (c * terms >> nibbles), terms, sums + c);
}

ALWAYS_INLINE void sum_two_int16(bool nibbles, const int8_t *a, const int8_t *b, const int8_t *weights, dim terms,
                                 int32_t *sums)
{
    for (dim c = 0; c < BLOCK_OUTPUTS; c += 2)
        sum_square(true, nibbles, a, b, weights + (c >> nibbles), terms, (uint32_t *)sums + c, BLOCK_OUTPUTS);
}

ALWAYS_INLINE void sum_one_int16(bool nibbles, const int8_t *line, const int8_t *weights, dim terms, int32_t *sums)
{
    sum_block(true, nibbles, line, weights, terms, (uint32_t *)sums);
}

INLINE void prepare_two(const product_job *job, const int8_t *lines) { (void)job, (void)lines; }

INLINE void sum_four(bool nibbles, const depthwise_job *job, const int8_t *x, const int8_t *weights, dim first,
                     uint32_t *sums)
{
    sum_channels(false, nibbles, job, x, weights, first, 4, sums);
}
