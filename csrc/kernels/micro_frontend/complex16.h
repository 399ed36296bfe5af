/* Complex numbers of two 16-bit parts, which are stored as one word with the real part in its low half.
 * Arm's DSP instructions work on both parts at once. Without them, a sum wraps only when it is stored. */
#pragma once

#include "kernels/kernel.h"

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
typedef uint32_t complex16;

#define ON_HALVES(name, text) \
    ALWAYS_INLINE uint32_t name(uint32_t a, uint32_t b) \
    { \
        __asm__(text : "=r"(a) : "r"(a), "r"(b)); \
        return a; \
    }
#define ROUNDING(name, instruction) \
    ALWAYS_INLINE uint32_t name(uint32_t a, uint32_t b, uint32_t addend) \
    { \
        __asm__(instruction " %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(addend)); \
        return a; \
    }
ON_HALVES(c16_add, "uadd16 %0, %1, %2")
ON_HALVES(c16_subtract, "usub16 %0, %1, %2")
ON_HALVES(c16_add_turned, "uasx %0, %1, %2")
ON_HALVES(c16_subtract_turned, "usax %0, %1, %2")
ON_HALVES(c16_mean, "shadd16 %0, %1, %2")
ON_HALVES(c16_half_difference, "shsub16 %0, %1, %2")
ON_HALVES(c16_dot, "smuad %0, %1, %2")
ON_HALVES(c16_real_and_imaginary, "pkhbt %0, %1, %2")
ON_HALVES(c16_from_high_halves, "pkhtb %0, %2, %1, asr #16")
ON_HALVES(c16_from_products, "pkhtb %0, %2, %1, asr #15")
ON_HALVES(c16_from_weighted, "pkhtb %0, %2, %1, asr #12")
ON_HALVES(c16_times_real, "smulbb %0, %1, %2")
ON_HALVES(c16_times_imaginary, "smultt %0, %1, %2")
ROUNDING(c16_real_times, "smlabb")
ROUNDING(c16_imaginary_times, "smlatb")
ROUNDING(c16_real_of_product, "smlsd")
ROUNDING(c16_imaginary_of_product, "smladx")

ALWAYS_INLINE complex16 c16_of(uint32_t word) { return word; }
ALWAYS_INLINE uint32_t c16_word(complex16 a) { return a; }
ALWAYS_INLINE complex16 c16_conjugate(complex16 a) { return c16_real_and_imaginary(a, c16_subtract(0, a)); }
ALWAYS_INLINE uint32_t c16_energy(complex16 a) { return c16_dot(a, a); }

ALWAYS_INLINE complex16 c16_load(const int16_t *x, dim step)
{
    uint32_t word;
    memcpy(&word, x, sizeof word);
    return step == 1 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : (uint16_t)x[0] | (uint32_t)x[step] << 16;
}

ALWAYS_INLINE complex16 c16_weighted(complex16 a, complex16 weights)
{
    return c16_from_weighted(c16_times_real(a, weights), c16_times_imaginary(a, weights) << 4);
}

ALWAYS_INLINE uint32_t c16_magnitudes(complex16 a)
{
    uint32_t result;
    __asm__("ssub16 %0, %2, %1\n\tsel %0, %0, %1" : "=&r"(result) : "r"(a), "r"(0) : "cc");
    return result;
}

ALWAYS_INLINE complex16 c16_scale(complex16 a, int32_t fraction)
{
    const uint32_t twice = 2 * (uint32_t)fraction;
    return c16_from_high_halves(c16_real_times(a, twice, 1 << 15), c16_imaginary_times(a, twice, 1 << 15));
}

ALWAYS_INLINE complex16 c16_multiply(complex16 a, complex16 b)
{
    return c16_from_products(c16_real_of_product(a, b, 1 << 14), c16_imaginary_of_product(a, b, 1 << 14) << 1);
}

ALWAYS_INLINE complex16 c16_mirrored(complex16 a, complex16 b)
{
    return c16_real_and_imaginary(c16_half_difference(a, b), c16_half_difference(b, a));
}
#else
typedef struct {
    int32_t re, im;
} complex16;

ALWAYS_INLINE complex16 c16_of(uint32_t word) { return (complex16){(int16_t)word, (int32_t)word >> 16}; }
ALWAYS_INLINE uint32_t c16_word(complex16 a) { return (uint16_t)a.re | (uint32_t)a.im << 16; }
ALWAYS_INLINE complex16 c16_conjugate(complex16 a) { return (complex16){a.re, (int16_t)-a.im}; }
ALWAYS_INLINE uint32_t c16_energy(complex16 a) { return (uint32_t)(a.re * a.re) + (uint32_t)(a.im * a.im); }
ALWAYS_INLINE complex16 c16_add(complex16 a, complex16 b) { return (complex16){a.re + b.re, a.im + b.im}; }
ALWAYS_INLINE complex16 c16_subtract(complex16 a, complex16 b) { return (complex16){a.re - b.re, a.im - b.im}; }

ALWAYS_INLINE complex16 c16_load(const int16_t *x, dim step) { return (complex16){x[0], x[step]}; }

/* Each part times its own weight, of which 4096 stands for 1. */
ALWAYS_INLINE complex16 c16_weighted(complex16 a, complex16 weights)
{
    return (complex16){a.re * weights.re >> 12, a.im * weights.im >> 12};
}

/* A word whose two halves together have the bits of both parts' magnitudes. */
ALWAYS_INLINE uint32_t c16_magnitudes(complex16 a)
{
    return (uint32_t)((a.re < 0 ? -a.re : a.re) | (a.im < 0 ? -a.im : a.im));
}

/* a + ib, and a - ib. */
ALWAYS_INLINE complex16 c16_add_turned(complex16 a, complex16 b) { return (complex16){a.re - b.im, a.im + b.re}; }
ALWAYS_INLINE complex16 c16_subtract_turned(complex16 a, complex16 b) { return (complex16){a.re + b.im, a.im - b.re}; }

/* The fraction is below a half, and it has 15 bits after the point, as has `b` below. */
ALWAYS_INLINE complex16 c16_scale(complex16 a, int32_t fraction)
{
    return (complex16){(a.re * fraction + (1 << 14)) >> 15, (a.im * fraction + (1 << 14)) >> 15};
}

ALWAYS_INLINE complex16 c16_multiply(complex16 a, complex16 b)
{
    return (complex16){(a.re * b.re - a.im * b.im + (1 << 14)) >> 15, (a.re * b.im + a.im * b.re + (1 << 14)) >> 15};
}

/* (a + b) / 2, and the conjugate of (a - b) / 2. Each part is rounded down. */
ALWAYS_INLINE complex16 c16_mean(complex16 a, complex16 b)
{
    return (complex16){(a.re + (int16_t)b.re) >> 1, (a.im + (int16_t)b.im) >> 1};
}

ALWAYS_INLINE complex16 c16_mirrored(complex16 a, complex16 b)
{
    return (complex16){(a.re - (int16_t)b.re) >> 1, ((int16_t)b.im - a.im) >> 1};
}
#endif
