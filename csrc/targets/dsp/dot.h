/* The sums of int8 products, by the DSP instructions, which multiply two pairs of 16-bit halves. */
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

/* Two pixels by two outputs at a time. The second pixel's sums are RUN_CHANNELS later. */
NOINLINE void sum_two(const product_job *job, const int8_t *lines, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    const int8_t *start = job->widened, *end = start + 4 * job->terms;
    (void)lines;
    for (dim c = 0; c < count; c += 2, sums += 2) {
        const int8_t *x = start, *w = weights + (c & ~3) * job->terms + (c & 3) * BLOCK_TERMS;
        uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0, w0, w1, a, b, by;
        do {
            LDRD(w0, w1, w, 16);
            LDRD(a, b, x, 8);
            by = sxtb16(w0);
            first0 = smlad(first0, a, by);
            second0 = smlad(second0, b, by);
            by = sxtb16(w1);
            first1 = smlad(first1, a, by);
            second1 = smlad(second1, b, by);
            LDRD(a, b, x, 8);
            by = sxtb16_ror8(w0);
            first0 = smlad(first0, a, by);
            second0 = smlad(second0, b, by);
            by = sxtb16_ror8(w1);
            first1 = smlad(first1, a, by);
            second1 = smlad(second1, b, by);
        } while (x != end);
        sums[0] = first0;
        sums[1] = first1;
        sums[RUN_CHANNELS] = second0;
        sums[RUN_CHANNELS + 1] = second1;
    }
}

INLINE uint32_t plus_four_products(uint32_t sum, uint32_t even, uint32_t odd, uint32_t weights)
{
    return smlad(smlad(sum, even, sxtb16(weights)), odd, sxtb16_ror8(weights));
}

NOINLINE void sum_one(const int8_t *line, dim terms, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    for (const int8_t *end = line + terms; count > 0; count -= BLOCK_OUTPUTS, sums += BLOCK_OUTPUTS) {
        uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, w0, w1;
        for (const int8_t *x = line; x != end; x += 4) {
            const uint32_t word = word_from(x), even = sxtb16(word), odd = sxtb16_ror8(word);
            LDRD(w0, w1, weights, 8);
            sum0 = plus_four_products(sum0, even, odd, w0);
            sum1 = plus_four_products(sum1, even, odd, w1);
            LDRD(w0, w1, weights, 8);
            sum2 = plus_four_products(sum2, even, odd, w0);
            sum3 = plus_four_products(sum3, even, odd, w1);
        }
        sums[0] = sum0;
        sums[1] = sum1;
        sums[2] = sum2;
        sums[3] = sum3;
    }
}

INLINE void sum_four(const depthwise_job *job, const int8_t *x, const int8_t *weights, uint32_t *sums)
{
    const uint32_t minus_zero = (uint16_t)-job->input_zero * UINT32_C(0x10001);
    uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, input, weight;
    for (const int8_t *tap = (const int8_t *)job->taps; tap != (const int8_t *)job->end;) {
        LDRD(input, weight, tap, sizeof(tap_offsets));
        const uint32_t terms = word_from(x + input), w = word_from(weights + weight);
        const uint32_t even = sxtab16(minus_zero, terms), by_even = sxtb16(w);
        sum0 = smlabb(sum0, even, by_even);
        sum2 = smlatt(sum2, even, by_even);
        const uint32_t odd = sxtab16_ror8(minus_zero, terms), by_odd = sxtb16_ror8(w);
        sum1 = smlabb(sum1, odd, by_odd);
        sum3 = smlatt(sum3, odd, by_odd);
    }
    sums[0] = sum0;
    sums[1] = sum1;
    sums[2] = sum2;
    sums[3] = sum3;
}
