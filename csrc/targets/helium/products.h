/* What the microcontrollers' integer convolutions share. A target's int8.h has:
 *
 *   gemm(job, lines, count, output)   all outputs of `count` pixels, from a line of terms for each
 *   sum_taps(job, x, weights, count, sums)      a depthwise window's products, summed for `count` channels
 *   requantize_run(requantization, first, count, sums, y)   the outputs of `count` channels from `first` on, from their
 * sums
 *   sum_int16(job, line, pixels, weights, terms, sums)   a block of outputs' sums over some 16-bit terms, for 1 or 2
 * pixels
 *
 * A group's weights are [outputs / BLOCK_OUTPUTS][terms / BLOCK_TERMS][BLOCK_OUTPUTS][BLOCK_TERMS], padded with zeros.
 * With `nibbles`, each even output is in the low halves of the next one's bytes. */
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
    dim line_step, output_step; /* from pixel to pixel, in bytes */
    bool wide;                  /* the outputs are int16, and come one pixel at a time */
    bool nibbles;
    requantization requantization;
    void *widened; /* room for two lines of 16-bit terms, or NULL */
} product_job;

/* One tap of a depthwise window, by its offsets in the input and in the weights, in bytes. */
typedef struct {
    dim input, weight;
} tap_offsets;

/* A depthwise convolution, with those of its taps that now lie inside the map. */
typedef struct {
    const tap_offsets *taps, *end;
    int32_t input_zero;
    bool nibbles; /* a word then has eight channels, the first four in the low halves of its bytes */
} depthwise_job;

#define HAS_NIBBLES(job) (TIML_HAS_INT4 && (job)->nibbles)

/* Calls a body with a constant that says whether the weights are nibbles. */
#define WITH_ITS_WEIGHTS(job, body, ...) (HAS_NIBBLES(job) ? body(true, __VA_ARGS__) : body(false, __VA_ARGS__))

/* The weights from an output on, which starts a block. */
INLINE const int8_t *weights_from(const product_job *job, dim output)
{
    return job->weights + (output * job->terms >> HAS_NIBBLES(job));
}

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

/* Where a depthwise channel's weight is, from its tap's first. */
INLINE dim weight_offset(bool nibbles, dim channel) { return nibbles ? channel / 8 * 4 + channel % 4 : channel; }

/* For `count` channels from `first` on. They are 1 or 4, and that and the two formats are constants. */
INLINE void sum_channels(bool int16, bool nibbles, const depthwise_job *job, const int8_t *x, const int8_t *weights,
                         dim first, int count, uint32_t *sums)
{
    const int shift = first & 4 ? 24 : 28;
    uint32_t totals[4] = {0};
    x += first << int16;
    weights += weight_offset(nibbles, first);
    for (const tap_offsets *tap = job->taps; tap != job->end; tap++)
        UNROLL for (int c = 0; c < count; c++) {
            const int32_t stored = weights[tap->weight + c], term = integer_at(int16, x + tap->input, c);
            const int32_t weight = nibbles ? (int32_t)((uint32_t)stored << shift) >> 28 : stored;
            totals[c] += (uint32_t)((int16 ? term : term - job->input_zero) * weight);
        }
    UNROLL for (int c = 0; c < count; c++) sums[first + c] = totals[c];
}
