/* What the microcontrollers' int8 convolutions share. A target's int8.h has:
 *
 *   gemm(job, lines, count, output)   all outputs of `count` pixels, from a line of terms for each
 *   sum_taps(job, x, weights, count, sums)      a depthwise window's products, summed for `count` channels
 *   requantize_run(requantization, first, count, sums, y)   the outputs of `count` channels from `first` on, from their
 * sums
 *
 * A group's weights are [outputs / BLOCK_OUTPUTS][terms / BLOCK_TERMS][BLOCK_OUTPUTS][BLOCK_TERMS], padded with zeros.
 */
#pragma once

#include "kernels/integer/integer.h"

/* What turns sums into outputs. With `step` 0, every block of outputs has the same factors. */
typedef struct {
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    dim step;
    int32_t zero, low, high;
} requantization;

/* One group of a convolution. */
typedef struct {
    const int8_t *weights;
    dim terms, outputs;         /* the terms are padded to whole blocks */
    dim line_step, output_step; /* from pixel to pixel */
    bool wide;                  /* the outputs are int16, and come one pixel at a time */
    requantization requantization;
    void *widened; /* room for two lines of 16-bit terms, or NULL */
} product_job;

/* One tap of a depthwise window, by its offsets in the input and in the weights. */
typedef struct {
    dim input, weight;
} tap_offsets;

/* A depthwise convolution, with those of its taps that now lie inside the map. */
typedef struct {
    const tap_offsets *taps, *end;
    int32_t input_zero;
} depthwise_job;

enum { RUN_CHANNELS = 32 }; /* the most channels whose sums wait on the stack */

NOINLINE int32_t requantize_one(const requantization *r, dim channel, uint32_t sum)
{
    const fixed_point f = factor_from(r->multipliers[channel * r->step], r->shifts[channel * r->step]);
    return ivec_clamp(ivec_add(requantize((int32_t)(sum + (uint32_t)r->biases[channel]), &f), r->zero), r->low,
                      r->high);
}

INLINE void requantize_to_int16(const requantization *r, dim first, dim count, const uint32_t *sums, void *pixel)
{
    for (dim c = first; c < first + count; c++) ((int16_t *)pixel)[c] = (int16_t)requantize_one(r, c, *sums++);
}

/* For `count` channels, which is a constant. */
INLINE void sum_channels(const depthwise_job *job, const int8_t *x, const int8_t *weights, int count, uint32_t *sums)
{
    uint32_t totals[4] = {0};
    for (const tap_offsets *tap = job->taps; tap != job->end; tap++)
        UNROLL for (int c = 0; c < count; c++)
            totals[c] += (uint32_t)((x[tap->input + c] - job->input_zero) * weights[tap->weight + c]);
    UNROLL for (int c = 0; c < count; c++) sums[c] = totals[c];
}
