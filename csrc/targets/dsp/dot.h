/* The sums of integer products, by the DSP instructions, which multiply two pairs of 16-bit halves. */
#pragma once

#include "targets/microcontroller/products.h"

/* The planner reads this line, to pack the weights. */
enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 4 };

/* A word's even bytes, or its odd ones, become two halves, to which `addend`'s may be added. Without the
 * instructions, as when firmware is tested on a desktop, plain C gives the same bits. */
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
#define UNARY(name, text) \
    INLINE uint32_t name(uint32_t a) \
    { \
        __asm__(text : "=r"(a) : "r"(a)); \
        return a; \
    }
#define BINARY(name, text) \
    INLINE uint32_t name(uint32_t a, uint32_t b) \
    { \
        __asm__(text : "=r"(a) : "r"(a), "r"(b)); \
        return a; \
    }
#define ACCUMULATING(name, text) \
    INLINE uint32_t name(uint32_t sum, uint32_t a, uint32_t b) \
    { \
        __asm__(text " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b)); \
        return sum; \
    }
UNARY(sxtb16, "sxtb16 %0, %1")
UNARY(sxtb16_ror8, "sxtb16 %0, %1, ror #8")
BINARY(sxtab16, "sxtab16 %0, %1, %2")
BINARY(sxtab16_ror8, "sxtab16 %0, %1, %2, ror #8")
ACCUMULATING(smlad, "smlad")
ACCUMULATING(smlabb, "smlabb")
ACCUMULATING(smlatt, "smlatt")

/* Twice the multiplier is 2^32 less as a signed number, which adding x makes up for. */
INLINE int32_t times_fraction(int32_t x, int32_t multiplier)
{
    __asm__("smmlar %0, %1, %2, %1" : "=r"(x) : "r"(x), "r"((uint32_t)multiplier << 1));
    return x;
}

INLINE int32_t half_as_int8(int32_t x)
{
    __asm__("ssat %0, #8, %1, asr #1" : "=r"(x) : "r"(x));
    return x;
}
#else
INLINE int32_t times_fraction(int32_t x, int32_t multiplier) { return ivec_high_product(x, multiplier); }
INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }
INLINE uint32_t sxtab16(uint32_t addend, uint32_t word)
{
    const int32_t low = (int16_t)addend + (int8_t)word, high = (int16_t)(addend >> 16) + (int8_t)(word >> 16);
    return (uint16_t)low | (uint32_t)high << 16;
}
INLINE uint32_t sxtab16_ror8(uint32_t addend, uint32_t word) { return sxtab16(addend, word >> 8); }
INLINE uint32_t sxtb16(uint32_t word) { return sxtab16(0, word); }
INLINE uint32_t sxtb16_ror8(uint32_t word) { return sxtab16_ror8(0, word); }
INLINE uint32_t smlabb(uint32_t sum, uint32_t a, uint32_t b) { return sum + (uint32_t)((int16_t)a * (int16_t)b); }
INLINE uint32_t smlatt(uint32_t sum, uint32_t a, uint32_t b) { return smlabb(sum, a >> 16, b >> 16); }
INLINE uint32_t smlad(uint32_t sum, uint32_t a, uint32_t b) { return smlatt(smlabb(sum, a, b), a, b); }
#endif

/* Loads two aligned words, and moves on by a constant `step` of bytes. Only Thumb's ldrd takes any two registers. */
#if defined(__thumb2__) && defined(__GNUC__)
#define LDRD(first, second, from, step) \
    __asm__("ldrd %0, %1, [%2], %3" : "=&r"(first), "=&r"(second), "+r"(from) : "n"(step) : "memory")
#else
#define LDRD(first, second, from, step) (memcpy(&(first), from, 4), memcpy(&(second), (from) + 4, 4), (from) += (step))
#endif

/* At any alignment. The processor is little-endian. */
INLINE uint32_t word_from(const int8_t *p)
{
    uint32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

/* Widens the first and the second pixel's even terms, and then their odd ones. */
INLINE void prepare_two(const product_job *job, const int8_t *lines)
{
    const int8_t *second = lines + job->line_step, *end = lines + job->terms;
    for (uint32_t *to = job->widened; lines != end; lines += 4, second += 4, to += 4) {
        const uint32_t a = word_from(lines), b = word_from(second);
        to[0] = sxtb16(a);
        to[1] = sxtb16(b);
        to[2] = sxtb16_ror8(a);
        to[3] = sxtb16_ror8(b);
    }
}

#define HIGH_NIBBLES UINT32_C(0xf0f0f0f0)

/* The next four weights of two outputs, `step` bytes of int8 before those that follow. A nibble becomes the top of its
 * byte, so sums of nibbles are 16 times too large. */
#define TAKE_WEIGHTS(nibbles, w0, w1, from, step) \
    do { \
        if (nibbles) { \
            (w1) = word_from(from); \
            (from) += (step) / 2; \
            (w0) = (w1) << 4 & HIGH_NIBBLES; \
            (w1) &= HIGH_NIBBLES; \
        } else { \
            LDRD(w0, w1, from, step); \
        } \
    } while (0)

ALWAYS_INLINE uint32_t true_sum(bool nibbles, uint32_t sum) { return nibbles ? (uint32_t)((int32_t)sum >> 4) : sum; }

/* Two pixels by two outputs. The second pixel's sums are `apart` later. Int8 terms come from `prepare_two`.
 * 16-bit ones are in order at `x` and `y`, so the middle two of each four weights have changed places. */
ALWAYS_INLINE void sum_square(bool int16, bool nibbles, const int8_t *x, const int8_t *y, const int8_t *w, dim terms,
                              uint32_t *sums, dim apart)
{
    const int8_t *end = x + terms * (int16 ? 2 : 4);
    uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0, w0, w1, a, b, by;
    do {
        TAKE_WEIGHTS(nibbles, w0, w1, w, 16);
        UNROLL for (int odd = 0; odd < 2; odd++) {
            if (int16) {
                a = word_from(x);
                b = word_from(y);
                x += 4;
                y += 4;
            } else {
                LDRD(a, b, x, 8);
            }
            by = odd ? sxtb16_ror8(w0) : sxtb16(w0);
            first0 = smlad(first0, a, by);
            second0 = smlad(second0, b, by);
            by = odd ? sxtb16_ror8(w1) : sxtb16(w1);
            first1 = smlad(first1, a, by);
            second1 = smlad(second1, b, by);
        }
    } while (x != end);
    sums[0] = true_sum(nibbles, first0);
    sums[1] = true_sum(nibbles, first1);
    sums[apart] = true_sum(nibbles, second0);
    sums[apart + 1] = true_sum(nibbles, second1);
}

INLINE uint32_t plus_four_products(uint32_t sum, uint32_t even, uint32_t odd, uint32_t weights)
{
    return smlad(smlad(sum, even, sxtb16(weights)), odd, sxtb16_ror8(weights));
}

/* One pixel by a block of outputs. */
ALWAYS_INLINE void sum_block(bool int16, bool nibbles, const int8_t *x, const int8_t *w, dim terms, uint32_t *sums)
{
    const dim size = int16 ? 2 : 1;
    uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, w0, w1;
    for (const int8_t *end = x + terms * size; x != end; x += 4 * size) {
        const uint32_t word = word_from(x);
        const uint32_t even = int16 ? word : sxtb16(word), odd = int16 ? word_from(x + 4) : sxtb16_ror8(word);
        TAKE_WEIGHTS(nibbles, w0, w1, w, 8);
        sum0 = plus_four_products(sum0, even, odd, w0);
        sum1 = plus_four_products(sum1, even, odd, w1);
        TAKE_WEIGHTS(nibbles, w0, w1, w, 8);
        sum2 = plus_four_products(sum2, even, odd, w0);
        sum3 = plus_four_products(sum3, even, odd, w1);
    }
    sums[0] = true_sum(nibbles, sum0);
    sums[1] = true_sum(nibbles, sum1);
    sums[2] = true_sum(nibbles, sum2);
    sums[3] = true_sum(nibbles, sum3);
}

ALWAYS_INLINE void sum_two_pixels(bool nibbles, const product_job *job, const int8_t *lines, const int8_t *weights,
                                  dim count, uint32_t *sums)
{
    const int8_t *x = job->widened;
    const dim terms = job->terms;
    (void)lines;
    for (dim c = 0; c < count; c += 2) {
        const int8_t *w = weights + (((c & ~3) * terms + (c & 3) * BLOCK_TERMS) >> nibbles);
        sum_square(false, nibbles, x, NULL, w, terms, sums + c, RUN_CHANNELS);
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
        sum_square(true, nibbles, a, b, weights + (c * BLOCK_TERMS >> nibbles), terms, (uint32_t *)sums + c,
                   BLOCK_OUTPUTS);
}

ALWAYS_INLINE void sum_one_int16(bool nibbles, const int8_t *line, const int8_t *weights, dim terms, int32_t *sums)
{
    sum_block(true, nibbles, line, weights, terms, (uint32_t *)sums);
}

INLINE void sum_four(bool nibbles, const depthwise_job *job, const int8_t *x, const int8_t *weights, dim first,
                     uint32_t *sums)
{
    const int shift = first & 4 ? 0 : 4;
    x += first;
    weights += weight_offset(nibbles, first);
    const uint32_t minus_zero = (uint16_t)-job->input_zero * UINT32_C(0x10001);
    uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, input, weight;
    for (const int8_t *tap = (const int8_t *)job->taps; tap != (const int8_t *)job->end;) {
        LDRD(input, weight, tap, sizeof(tap_offsets));
        const uint32_t terms = word_from(x + input), stored = word_from(weights + weight);
        const uint32_t w = nibbles ? stored << shift & HIGH_NIBBLES : stored;
        const uint32_t even = sxtab16(minus_zero, terms), by_even = sxtb16(w);
        sum0 = smlabb(sum0, even, by_even);
        sum2 = smlatt(sum2, even, by_even);
        const uint32_t odd = sxtab16_ror8(minus_zero, terms), by_odd = sxtb16_ror8(w);
        sum1 = smlabb(sum1, odd, by_odd);
        sum3 = smlatt(sum3, odd, by_odd);
    }
    sums[first] = true_sum(nibbles, sum0);
    sums[first + 1] = true_sum(nibbles, sum1);
    sums[first + 2] = true_sum(nibbles, sum2);
    sums[first + 3] = true_sum(nibbles, sum3);
}
