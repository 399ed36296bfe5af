/* The blocks of convolutions over 16-bit maps. Their biases have 64 bits. */
#pragma once

#include "int8.h"
#include "kernels/integer/long_sums.h"

/* Nearly every sum fits 32 bits and every factor is below a quarter, and then a product's high word is enough. */
INLINE int32_t requantize_total(const requantization *r, dim channel, int64_t sum, bool long_sums)
{
    const int32_t multiplier = r->multipliers[channel * r->step], shift = r->shifts[channel * r->step];
    const int64_t total = (int64_t)((uint64_t)sum + (uint64_t)((const int64_t *)(const void *)r->biases)[channel]);
    if (!long_sums) {
        const fixed_point f = factor_from(multiplier, shift);
        return requantize((int32_t)total, &f);
    }
    if (__builtin_expect(total != (int32_t)total || shift > -2, 0)) return requantize_long(total, multiplier, shift);
    return (((int32_t)((int64_t)(int32_t)total * multiplier >> 32) >> (-2 - shift)) + 1) >> 1;
}

/* `count` outputs from channel `first` on. With long sums, the planner has cut the multipliers to 15 bits. */
NOINLINE void requantize_int16_run(const requantization *given, dim first, dim count, const int64_t *sums, int16_t *y,
                                   bool long_sums)
{
    keep_this_call();
    const requantization r = *given;
    for (dim c = first; c < first + count; c++)
        y[c] = (int16_t)ivec_clamp(requantize_total(&r, c, *sums++, long_sums), r.low, r.high);
}

enum { INT16_RUN = 16 }; /* the most channels whose totals wait on the stack */

NOINLINE void gemm_int16(const product_job *job, const int8_t *lines, dim count, int8_t *output, bool long_sums)
{
    int64_t totals[2][INT16_RUN];
    int32_t sums[2 * BLOCK_OUTPUTS];
    for (dim i = 0; i < count; i += 2) {
        const dim pixels = min(count - i, 2);
        for (dim first = 0; first < job->outputs; first += INT16_RUN) {
            const dim run = min(job->outputs - first, INT16_RUN);
            for (dim c = 0; c < run; c += BLOCK_OUTPUTS)
                for (dim done = 0; done < job->terms; done += SAFE_TERMS) {
                    const int8_t *weights = weights_from(job, first + c) + (done * BLOCK_OUTPUTS >> HAS_NIBBLES(job));
                    sum_int16(job, lines + i * job->line_step + 2 * done, pixels, weights,
                              min(job->terms - done, SAFE_TERMS), sums);
                    for (dim pixel = 0; pixel < pixels; pixel++) {
                        int64_t *total = totals[pixel] + c;
                        if (!done)
                            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) total[o] = sums[pixel * BLOCK_OUTPUTS + o];
                        else
                            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) total[o] += sums[pixel * BLOCK_OUTPUTS + o];
                    }
                }
            for (dim pixel = 0; pixel < pixels; pixel++) {
                int16_t *y = (int16_t *)(void *)(output + (i + pixel) * job->output_step);
                requantize_int16_run(&job->requantization, first, run, totals[pixel], y, long_sums);
            }
        }
    }
}

INLINE void sum_int16_taps(bool nibbles, const depthwise_job *job, const int8_t *x, const int8_t *weights, dim count,
                           uint32_t *sums)
{
    dim c = 0;
    for (; c + 4 <= count; c += 4) sum_channels(true, nibbles, job, x, weights, c, 4, sums);
    for (; c < count; c++) sum_channels(true, nibbles, job, x, weights, c, 1, sums);
}

/* One pixel of a depthwise convolution, whose window has at most SAFE_TERMS taps. */
NOINLINE void depthwise_int16(const depthwise_job *given, const requantization *r, const int8_t *x,
                              const int8_t *weights, dim channels, int16_t *y, bool long_sums)
{
    const depthwise_job job = *given;
    for (dim first = 0; first < channels; first += INT16_RUN) {
        uint32_t sums[INT16_RUN];
        int64_t totals[INT16_RUN];
        const dim count = min(channels - first, INT16_RUN);
        WITH_ITS_WEIGHTS(&job, sum_int16_taps, &job, x + 2 * first, weights + (first >> HAS_NIBBLES(&job)), count,
                         sums);
        for (dim c = 0; c < count; c++) totals[c] = (int32_t)sums[c];
        requantize_int16_run(r, first, count, totals, y, long_sums);
    }
}
