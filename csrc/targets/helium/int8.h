/* The integer blocks for Helium. */
#pragma once

#include "lanes.h"
#include "products.h"

/* The planner reads this line, to pack the weights. */
enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 16 };

enum { HELD_PIXELS = 8 };

INLINE factors factors_of(const requantization *r, dim channel)
{
    return factors_from(vldrwq_s32(r->multipliers + channel * r->step), vldrbq_s32(r->shifts + channel * r->step));
}

/* In assembly, or the compiler keeps a pointer for each load. */
INLINE int8x16_t take_bytes(const int8_t **from)
{
    int8x16_t bytes;
    __asm__("vldrb.8 %q0, [%1], #16" : "=w"(bytes), "+r"(*from) : : "memory");
    return bytes;
}

/* A nibble becomes the top of its byte, so sums of nibbles are 16 times too large. */
ALWAYS_INLINE void sum_pixels(bool nibbles, const product_job *job, const int8_t *weights, const int8_t *line,
                              dim count, int32_t *sums)
{
    const dim blocks = job->terms / BLOCK_TERMS, step = job->line_step;
    const int8x16_t high = vdupq_n_s8(-16);
    for (; count > 0; count--, line += step, sums += BLOCK_OUTPUTS) {
        const int8_t *x = line, *w = weights;
        int32_t totals[BLOCK_OUTPUTS] = {0};
        dim left = blocks;
        do {
            const int8x16_t terms = take_bytes(&x);
            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o += 2) {
                const int8x16_t bytes = take_bytes(&w);
                totals[o] = vmladavaq_s8(totals[o], terms, nibbles ? vshlq_n_s8(bytes, 4) : bytes);
                totals[o + 1] = vmladavaq_s8(totals[o + 1], terms, nibbles ? vandq_s8(bytes, high) : take_bytes(&w));
            }
        } while (--left);
        UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) sums[o] = nibbles ? totals[o] >> 4 : totals[o];
    }
}

/* sums[pixel][output], for four outputs. It is apart so that its loops have all the registers. */
NOINLINE void sum_block(const product_job *job, const int8_t *weights, const int8_t *line, dim count, int32_t *sums)
{
    keep_this_call();
    WITH_ITS_WEIGHTS(job, sum_pixels, job, weights, line, count, sums);
}

ALWAYS_INLINE void sum_one_int16(bool nibbles, const int16_t *x, const int8_t *w, dim terms, int32_t *sums)
{
    int32_t totals[BLOCK_OUTPUTS] = {0};
    for (const int16_t *end = x + terms; x != end; x += BLOCK_TERMS, w += BLOCK_OUTPUTS * BLOCK_TERMS >> nibbles)
        UNROLL for (int first = 0; first < BLOCK_TERMS; first += 8) {
            const int16x8_t eight = vldrhq_s16(x + first);
            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) {
                int16x8_t by = vldrbq_s16(w + (o >> nibbles) * BLOCK_TERMS + first);
                if (nibbles) by = o % 2 ? vshrq_n_s16(by, 4) : vshrq_n_s16(vshlq_n_s16(by, 12), 12);
                totals[o] = vmladavaq_s16(totals[o], eight, by);
            }
        }
    UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) sums[o] = totals[o];
}

NOINLINE void sum_int16(const product_job *job, const int8_t *line, dim pixels, const int8_t *weights, dim terms,
                        int32_t *sums)
{
    keep_this_call();
    for (; pixels > 0; pixels--, line += job->line_step, sums += BLOCK_OUTPUTS)
        WITH_ITS_WEIGHTS(job, sum_one_int16, (const int16_t *)(const void *)line, weights, terms, sums);
}

NOINLINE void gemm(const product_job *job, const int8_t *lines, dim count, int8_t *output)
{
    const requantization *r = &job->requantization;
    const dim step = job->output_step;
    const int32_t zero = r->zero;
    int32_t sums[HELD_PIXELS * BLOCK_OUTPUTS];
    for (dim first = 0; first < count; first += HELD_PIXELS)
        for (dim c = 0; c < job->outputs; c += BLOCK_OUTPUTS) {
            const dim pixels = min(count - first, HELD_PIXELS), n = job->outputs - c;
            sum_block(job, weights_from(job, c), lines + first * job->line_step, pixels, sums);
            if (job->wide) {
                requantize_to_int16(r, c, min(n, BLOCK_OUTPUTS), (const uint32_t *)sums, output);
                continue;
            }
            const factors f = factors_of(r, c);
            const int32x4_t bias = vldrwq_s32(r->biases + c), low = vdupq_n_s32(r->low), high = vdupq_n_s32(r->high);
            const int32_t *sum = sums;
            int8_t *to = output + first * step + c;
            const mve_pred16_t lanes = vctp32q((uint32_t)n);
            for (dim left = pixels; left > 0; left--, sum += BLOCK_OUTPUTS, to += step)
                vstrbq_p_s32(to, clamp_lanes(requantize_lanes(vaddq_s32(vldrwq_s32(sum), bias), &f), zero, low, high),
                             lanes);
        }
}

/* Eight channels' weights, from a word of nibbles. */
INLINE int16x8_t eight_nibbles(const int8_t *word)
{
    const uint16x8_t lanes = vidupq_n_u16(0, 1);
    const int16x8_t shifts = vsubq_s16(vdupq_n_s16(12), vreinterpretq_s16_u16(vandq_u16(lanes, vdupq_n_u16(4))));
    return vshrq_n_s16(vshlq_s16(vldrbq_gather_offset_s16(word, vandq_u16(lanes, vdupq_n_u16(3))), shifts), 12);
}

ALWAYS_INLINE void sum_taps_of(bool nibbles, const depthwise_job *given, const int8_t *x, const int8_t *weights,
                               dim count, uint32_t *sums)
{
    const depthwise_job job = *given;
    for (; count >= 8; count -= 8, x += 8, weights += 8 >> nibbles, sums += 8) {
        int32x4_t even = vdupq_n_s32(0), odd = even;
        for (const tap_offsets *tap = job.taps; tap != job.end; tap++) {
            const int16x8_t terms = vsubq_n_s16(vldrbq_s16(x + tap->input), (int16_t)job.input_zero);
            const int16x8_t by = nibbles ? eight_nibbles(weights + tap->weight) : vldrbq_s16(weights + tap->weight);
            even = vaddq_s32(even, vmullbq_int_s16(terms, by));
            odd = vaddq_s32(odd, vmulltq_int_s16(terms, by));
        }
        const uint32x4_t places = vidupq_n_u32(0, 2);
        vstrwq_scatter_shifted_offset_s32((int32_t *)sums, places, even);
        vstrwq_scatter_shifted_offset_s32((int32_t *)sums + 1, places, odd);
    }
    for (dim c = 0; c < count; c++) sum_channels(false, nibbles, &job, x, weights, c, 1, sums);
}

NOINLINE void sum_taps(const depthwise_job *job, const int8_t *x, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    WITH_ITS_WEIGHTS(job, sum_taps_of, job, x, weights, count, sums);
}

NOINLINE void requantize_run(const requantization *given, dim first, dim count, const uint32_t *sums, int8_t *y)
{
    keep_this_call();
    const requantization r = *given;
    const int32x4_t low = vdupq_n_s32(r.low), high = vdupq_n_s32(r.high);
    for (dim c = 0; c < count; c += 4) {
        const factors f = factors_of(&r, first + c);
        const int32x4_t sum = vaddq_s32(vldrwq_s32((const int32_t *)sums + c), vldrwq_s32(r.biases + first + c));
        vstrbq_p_s32(y + c, clamp_lanes(requantize_lanes(sum, &f), r.zero, low, high), vctp32q((uint32_t)(count - c)));
    }
}
