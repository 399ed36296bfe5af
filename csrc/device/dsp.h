/* The int8 blocks for the DSP instructions of the Cortex-M4, M7 and M33, which multiply two pairs of 16-bit halves. */

#if defined(__ARM_BIG_ENDIAN) || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#error "this file was written for target cortex-m4, which is little-endian; use portable"
#endif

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
UNARY(even_bytes, "sxtb16 %0, %1")
UNARY(odd_bytes, "sxtb16 %0, %1, ror #8")
BINARY(plus_even_bytes, "sxtab16 %0, %1, %2")
BINARY(plus_odd_bytes, "sxtab16 %0, %1, %2, ror #8")
ACCUMULATING(plus_both_products, "smlad")
ACCUMULATING(plus_low_product, "smlabb")
ACCUMULATING(plus_high_product, "smlatt")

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
INLINE uint32_t plus_even_bytes(uint32_t addend, uint32_t word)
{
    return ((addend + (uint32_t)(int8_t)word) & 0xffff) | ((addend >> 16) + (uint32_t)(int8_t)(word >> 16)) << 16;
}
INLINE uint32_t plus_odd_bytes(uint32_t addend, uint32_t word) { return plus_even_bytes(addend, word >> 8); }
INLINE uint32_t even_bytes(uint32_t word) { return plus_even_bytes(0, word); }
INLINE uint32_t odd_bytes(uint32_t word) { return plus_odd_bytes(0, word); }
INLINE uint32_t plus_low_product(uint32_t sum, uint32_t a, uint32_t b)
{
    return sum + (uint32_t)((int16_t)a * (int16_t)b);
}
INLINE uint32_t plus_high_product(uint32_t sum, uint32_t a, uint32_t b)
{
    return plus_low_product(sum, a >> 16, b >> 16);
}
INLINE uint32_t plus_both_products(uint32_t sum, uint32_t a, uint32_t b)
{
    return plus_high_product(plus_low_product(sum, a, b), a, b);
}
#endif

/* Loads two aligned words, and moves on by a constant `step` of bytes. Only Thumb's ldrd takes any two registers. */
#if defined(__thumb2__) && defined(__GNUC__)
#define TAKE_WORDS(first, second, from, step) \
    __asm__("ldrd %0, %1, [%2], %3" : "=&r"(first), "=&r"(second), "+r"(from) : "n"(step) : "memory")
#else
#define TAKE_WORDS(first, second, from, step) (memcpy(&(first), from, 4), memcpy(&(second), (from) + 4, 4), (from) += (step))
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
        to[0] = even_bytes(a), to[1] = even_bytes(b), to[2] = odd_bytes(a), to[3] = odd_bytes(b);
    }
}

/* Two pixels by two outputs at a time. The second pixel's sums are RUN later. */
static __attribute__((noinline)) void sum_two(const product_job *job, const int8_t *lines, const int8_t *weights,
                                              dim count, uint32_t *sums)
{
    const int8_t *start = job->widened, *end = start + 4 * job->terms;
    (void)lines;
    for (dim c = 0; c < count; c += 2, sums += 2) {
        const int8_t *x = start, *w = weights + (c & ~3) * job->terms + (c & 3) * BLOCK_TERMS;
        uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0, w0, w1, a, b, by;
        do {
            TAKE_WORDS(w0, w1, w, 16);
            TAKE_WORDS(a, b, x, 8);
            by = even_bytes(w0), first0 = plus_both_products(first0, a, by),
            second0 = plus_both_products(second0, b, by);
            by = even_bytes(w1), first1 = plus_both_products(first1, a, by),
            second1 = plus_both_products(second1, b, by);
            TAKE_WORDS(a, b, x, 8);
            by = odd_bytes(w0), first0 = plus_both_products(first0, a, by),
            second0 = plus_both_products(second0, b, by);
            by = odd_bytes(w1), first1 = plus_both_products(first1, a, by),
            second1 = plus_both_products(second1, b, by);
        } while (x != end);
        sums[0] = first0, sums[1] = first1, sums[RUN] = second0, sums[RUN + 1] = second1;
    }
}

INLINE uint32_t plus_four_products(uint32_t sum, uint32_t even, uint32_t odd, uint32_t weights)
{
    return plus_both_products(plus_both_products(sum, even, even_bytes(weights)), odd, odd_bytes(weights));
}

static __attribute__((noinline)) void sum_one(const int8_t *line, dim terms, const int8_t *weights, dim count,
                                              uint32_t *sums)
{
    for (const int8_t *end = line + terms; count > 0; count -= BLOCK_OUTPUTS, sums += BLOCK_OUTPUTS) {
        uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, w0, w1;
        for (const int8_t *x = line; x != end; x += 4) {
            const uint32_t word = word_from(x), even = even_bytes(word), odd = odd_bytes(word);
            TAKE_WORDS(w0, w1, weights, 8);
            sum0 = plus_four_products(sum0, even, odd, w0), sum1 = plus_four_products(sum1, even, odd, w1);
            TAKE_WORDS(w0, w1, weights, 8);
            sum2 = plus_four_products(sum2, even, odd, w0), sum3 = plus_four_products(sum3, even, odd, w1);
        }
        sums[0] = sum0, sums[1] = sum1, sums[2] = sum2, sums[3] = sum3;
    }
}

INLINE void sum_four(const depthwise_job *job, const int8_t *x, const int8_t *weights, uint32_t *sums)
{
    const uint32_t minus_zero = (uint16_t)-job->input_zero * UINT32_C(0x10001);
    uint32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0, input, weight;
    for (const int8_t *tap = (const int8_t *)job->taps; tap != (const int8_t *)job->end;) {
        TAKE_WORDS(input, weight, tap, sizeof(tap_offsets));
        const uint32_t terms = word_from(x + input), w = word_from(weights + weight);
        const uint32_t even = plus_even_bytes(minus_zero, terms), by_even = even_bytes(w);
        sum0 = plus_low_product(sum0, even, by_even), sum2 = plus_high_product(sum2, even, by_even);
        const uint32_t odd = plus_odd_bytes(minus_zero, terms), by_odd = odd_bytes(w);
        sum1 = plus_low_product(sum1, odd, by_odd), sum3 = plus_high_product(sum3, odd, by_odd);
    }
    sums[0] = sum0, sums[1] = sum1, sums[2] = sum2, sums[3] = sum3;
}
