/* What a depthwise convolution hands to its tiles.
 *
 * A block of four channels, or of two, is staged as a plane with its padding. For each two taps, its weights have a
 * word for each two channels, with a half for each tap. */
#pragma once

#include "outputs.h"

/* One block of channels, for some rows of outputs. Steps are in bytes. Assembly reads the members up to `rows`. */
typedef struct {
    const int8_t *weights;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    const int8_t *x;
    int8_t *y;
    dim pitch;            /* between staged rows */
    dim x_step, y_step;   /* from pixel to pixel */
    dim x_extra, y_extra; /* from the end of one row of outputs to the start of the next */
    int32_t rounding;     /* twice the zero point, plus 1 */
    dim row_bytes;        /* cols * x_step */
    dim rows;
    const dim *taps;     /* each one's offset from a window's corner; an odd count has a last one whose weights are 0 */
    dim tap_count, cols; /* of a window */
} plane_job;

INLINE int32_t depthwise_weight(dim block, const int8_t *weights, dim tap, dim channel)
{
    return weights[tap / 2 * 2 * block + channel / 2 * 4 + tap % 2 * 2 + channel % 2];
}

/* A channel is `steep` if its factor is a half or more, as is common with 4-bit weights. Only in planes of two may a
 * regular layer have such. */
typedef struct {
    int32_t bias, multiplier, shift, rounding;
} channel_numbers;

ALWAYS_INLINE channel_numbers numbers_of_channel(const plane_job *job, dim c)
{
    return (channel_numbers){job->biases[c], job->multipliers[c], job->shifts[c], job->rounding};
}

ALWAYS_INLINE int8_t channel_output(bool may_be_steep, channel_numbers n, int32_t sum)
{
    if (!may_be_steep || n.shift < 0)
        return (int8_t)half_as_int8(doubled_output(false, sum, n.multiplier, n.shift, n.rounding));
    const int32_t y = ivec_high_product(ivec_shift_left(sum, n.shift), n.multiplier);
    return (int8_t)ivec_clamp(ivec_add(y, n.rounding >> 1), INT8_MIN, INT8_MAX);
}

/* 3x3 windows of a regular layer's bytes. It takes a channel at a time, so that its weights can stay in registers. */
ALWAYS_INLINE void three_by_three_plainly(dim block, bool is_unsigned, const plane_job *job, dim count)
{
    const dim pitch = job->pitch, x_step = job->x_step, y_step = job->y_step;
    for (dim c = 0; c < count; c++) {
        const channel_numbers numbers = numbers_of_channel(job, c);
        const int8_t *x = job->x + c;
        int8_t *y = job->y + c;
        int32_t weights[9];
        UNROLL for (int tap = 0; tap < 9; tap++) weights[tap] = depthwise_weight(block, job->weights, tap, c);
        for (dim row = 0; row < job->rows; row++, x += job->x_extra, y += job->y_extra)
            for (const int8_t *end = x + job->row_bytes; x != end; x += x_step, y += y_step) {
                int32_t sum = numbers.bias;
                UNROLL for (int tap = 0; tap < 9; tap++) {
                    const int8_t term = x[tap / 3 * pitch + tap % 3 * block];
                    sum += (is_unsigned ? (uint8_t)term : term) * weights[tap];
                }
                *y = channel_output(block == 2, numbers, sum);
            }
    }
}
