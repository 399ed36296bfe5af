/* The tiles for long sums that may not fit 32 bits. Each four biases are their low words and then their high ones. */
#pragma once

#include "conv_tile.h"
#include "depthwise_tile.h"
#include "kernels/integer/long_sums.h"

NOINLINE int16_t long_output(int64_t sum, const int32_t *biases, const stored_factors *f, dim lane,
                             const output_stage *stage)
{
    const uint64_t bias = (uint64_t)biases[4 + lane] << 32 | (uint32_t)biases[lane];
    const int32_t y = requantize_long((int64_t)((uint64_t)sum + bias), f->multipliers[lane], f->shifts[lane]);
    return (int16_t)ivec_clamp(y, stage->low, stage->high);
}

/* `w` is the output's first eight weights. */
ALWAYS_INLINE int64_t long_dot(bool nibbles, const int16_t *x, const int8_t *w, dim terms, dim output)
{
    int64_t sum = 0;
    for (; terms > 0; terms -= 8, x += 8, w += 8 * BLOCK_OUTPUTS >> nibbles) {
        int16x8_t weights = vldrbq_s16(w);
        if (nibbles) weights = vshrq_n_s16(vshlq_r_s16(weights, output % 2 ? 8 : 12), 12);
        sum = vmlaldavaq_s16(sum, vldrhq_z_s16(x, vctp16q((uint32_t)terms)), weights);
    }
    return sum;
}

NOINLINE void long_conv_tile(const conv_job *job, int8_t *y, dim pixels)
{
    keep_this_call();
    const bool nibbles = TIML_HAS_INT4 && job->nibbles;
    const dim padded = round_up(job->terms, 8), last = job->blocks - 1;
    for (const int8_t *line = job->line; pixels > 0; pixels--, line += 2 * padded + job->line_skip) {
        const int16_t *x = (const int16_t *)(const void *)line;
        const int8_t *w = job->weights;
        for (dim block = 0; block <= last; block++, w += padded * BLOCK_OUTPUTS >> nibbles) {
            const int32_t *biases = (const int32_t *)(const void *)w;
            w += BLOCK_OUTPUTS * sizeof(int64_t);
            for (dim o = 0; o < (block < last ? BLOCK_OUTPUTS : job->last_outputs); o++) {
                const int64_t sum = nibbles ? long_dot(true, x, w + o / 2 * 8, job->terms, o)
                                            : long_dot(false, x, w + o * 8, job->terms, o);
                set_integer(true, y, block * BLOCK_OUTPUTS + o,
                            long_output(sum, biases, job->stored + block, o, &job->stage));
            }
        }
        y += 2 * last * BLOCK_OUTPUTS + job->output_skip;
    }
}

INLINE int32_t depthwise_weight(bool nibbles, const int8_t *w, dim channel)
{
    if (!nibbles) return w[channel];
    return (int32_t)((uint32_t)w[channel / 2] << (channel % 2 ? 24 : 28)) >> 28;
}

NOINLINE void long_depthwise_tile(const depthwise_job *job, const int8_t *x, int8_t *y)
{
    keep_this_call();
    const bool nibbles = TIML_HAS_INT4 && job->nibbles;
    do {
        const int8_t *w = job->weights;
        const int32_t *biases = job->numbers;
        for (dim block = 0; block < job->blocks; block++, y += 2 * BLOCK_CHANNELS) {
            int64_t sums[BLOCK_CHANNELS] = {0};
            for (dim row = 0; row < job->rows; row++, x += job->input_row_skip, w += job->weight_row_skip)
                for (dim col = 0; col < job->cols; col++, x += job->tap_step, w += BLOCK_CHANNELS >> nibbles)
                    for (dim c = 0; c < job->channels; c++)
                        sums[c] += integer_at(true, x, c) * depthwise_weight(nibbles, w, c);
            const stored_factors *f = (const stored_factors *)(const void *)(biases + 2 * BLOCK_CHANNELS);
            for (dim c = 0; c < job->channels; c++)
                set_integer(true, y, c, long_output(sums[c], biases + c % 2 * 8, f + c % 2, c / 2, &job->stage));
            biases = (const int32_t *)(const void *)(f + 2);
            x += job->input_block_skip;
            w += job->weight_block_skip;
        }
        x += job->input_pixel_skip;
        y += job->output_pixel_skip;
    } while (y != job->end);
}
