/* The int8 blocks of processors that have no vectors. They take two pixels at a time. */
#pragma once

#include "dot.h"

/* Nearly every factor is below a half. Rounding then takes few steps: the last bit is shifted out with the zero point.
 */
NOINLINE void requantize_run(const requantization *r, dim first, dim count, const uint32_t *sums, int8_t *y)
{
    keep_this_call();
    const dim step = r->step;
    const int32_t *bias = r->biases + first, *multiplier = r->multipliers + first * step, rounding = 2 * r->zero + 1;
    const int8_t *shift = r->shifts + first * step;
    int8_t *to = y, *const end = y + count;
    for (; to != end && *shift < 0; to++, multiplier += step, shift += step) {
        const int32_t bits = ~*shift, high = times_fraction((int32_t)(*sums++ + (uint32_t)*bias++), *multiplier);
        *to = (int8_t)half_as_int8(ivec_add(ivec_add(high, high >> 31) >> bits, rounding));
    }
    for (; to != end; to++) *to = (int8_t)requantize_one(r, first + (dim)(to - y), *sums++);
    const int32_t low = r->low, high = r->high;
    for (to = y; (low > INT8_MIN || high < INT8_MAX) && to != end; to++) *to = (int8_t)ivec_clamp(*to, low, high);
}

NOINLINE void sum_two(const product_job *job, const int8_t *lines, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    WITH_ITS_WEIGHTS(job, sum_two_pixels, job, lines, weights, count, sums);
}

NOINLINE void sum_one(const product_job *job, const int8_t *line, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    WITH_ITS_WEIGHTS(job, sum_one_pixel, line, job->terms, weights, count, sums);
}

NOINLINE void sum_int16(const product_job *job, const int8_t *line, dim pixels, const int8_t *weights, dim terms,
                        int32_t *sums)
{
    keep_this_call();
    if (pixels == 2)
        WITH_ITS_WEIGHTS(job, sum_two_int16, line, line + job->line_step, weights, terms, sums);
    else
        WITH_ITS_WEIGHTS(job, sum_one_int16, line, weights, terms, sums);
}

NOINLINE void gemm(const product_job *job, const int8_t *lines, dim count, int8_t *output)
{
    const requantization *r = &job->requantization;
    uint32_t sums[2 * RUN_CHANNELS];
    for (dim i = 0; i < count; i += 2) {
        const int8_t *line = lines + i * job->line_step;
        int8_t *y = output + i * job->output_step;
        if (i + 1 < count) prepare_two(job, line);
        for (dim c = 0; c < job->outputs; c += RUN_CHANNELS) {
            const dim run = min(job->outputs - c, RUN_CHANNELS);
            if (i + 1 < count) {
                sum_two(job, line, weights_from(job, c), run, sums);
                requantize_run(r, c, run, sums + RUN_CHANNELS, y + job->output_step + c);
            } else {
                sum_one(job, line, weights_from(job, c), run, sums);
            }
            if (job->wide)
                requantize_to_int16(r, c, run, sums, y);
            else
                requantize_run(r, c, run, sums, y + c);
        }
    }
}

INLINE void sum_taps_of(bool nibbles, const depthwise_job *job, const int8_t *x, const int8_t *weights, dim count,
                        uint32_t *sums)
{
    dim c = 0;
    for (; c + 4 <= count; c += 4) sum_four(nibbles, job, x, weights, c, sums);
    for (; c < count; c++) sum_channels(false, nibbles, job, x, weights, c, 1, sums);
}

NOINLINE void sum_taps(const depthwise_job *given, const int8_t *x, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    const depthwise_job job = *given;
    WITH_ITS_WEIGHTS(&job, sum_taps_of, &job, x, weights, count, sums);
}
