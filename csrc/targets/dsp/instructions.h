/* The DSP instructions, which multiply two pairs of 16-bit halves. Without them, as when firmware is tested on a
 * desktop, plain C gives the same bits. */
#pragma once

#include "kernels/integer/integer.h"
#include "whole_function.h"

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
#define UNARY(name, text) \
    ALWAYS_INLINE uint32_t name(uint32_t a) \
    { \
        __asm__(text : "=r"(a) : "r"(a)); \
        return a; \
    }
#define BINARY(name, type, text) \
    ALWAYS_INLINE type name(type a, type b) \
    { \
        __asm__(text : "=r"(a) : "r"(a), "r"(b)); \
        return a; \
    }
/* A word's even bytes, or its odd ones, as two halves. */
UNARY(sxtb16, "sxtb16 %0, %1")
UNARY(sxtb16_ror8, "sxtb16 %0, %1, ror #8")
/* The low halves of two words, or their high ones. */
BINARY(low_halves, uint32_t, "pkhbt %0, %1, %2, lsl #16")
BINARY(high_halves, uint32_t, "pkhtb %0, %2, %1, asr #16")
/* (x * multiplier) >> 32, for a multiplier whose low half is 0. */
BINARY(times_short_fraction, int32_t, "smmul %0, %1, %2")

ALWAYS_INLINE uint32_t smlad(uint32_t sum, uint32_t a, uint32_t b)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* (x * multiplier + 2^30) >> 31, for a multiplier of at least 2^30. Twice that is 2^32 less as a signed number, which
 * adding x makes up for. */
ALWAYS_INLINE int32_t times_fraction(int32_t x, int32_t multiplier)
{
    __asm__("smmlar %0, %1, %2, %1" : "=r"(x) : "r"(x), "r"((uint32_t)multiplier << 1));
    return x;
}

ALWAYS_INLINE int32_t half_as_int8(int32_t x)
{
    __asm__("ssat %0, #8, %1, asr #1" : "=r"(x) : "r"(x));
    return x;
}

ALWAYS_INLINE int32_t half_as_int16(int32_t x)
{
    __asm__("ssat %0, #16, %1, asr #1" : "=r"(x) : "r"(x));
    return x;
}

/* The sum of a word's unsigned bytes. */
ALWAYS_INLINE uint32_t plus_bytes(uint32_t sum, uint32_t word)
{
    __asm__("usada8 %0, %1, %2, %0" : "+r"(sum) : "r"(word), "r"(0));
    return sum;
}
#else
INLINE uint32_t low_halves(uint32_t a, uint32_t b) { return (uint16_t)a | b << 16; }
INLINE uint32_t high_halves(uint32_t a, uint32_t b) { return low_halves(a >> 16, b >> 16); }
INLINE uint32_t sxtb16(uint32_t a) { return low_halves((uint32_t)(int8_t)a, (uint32_t)(int8_t)(a >> 16)); }
INLINE uint32_t sxtb16_ror8(uint32_t a) { return sxtb16(a >> 8); }
INLINE int32_t times_short_fraction(int32_t x, int32_t multiplier) { return (int32_t)((int64_t)x * multiplier >> 32); }
INLINE int32_t times_fraction(int32_t x, int32_t multiplier) { return ivec_high_product(x, multiplier); }
INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }
INLINE int32_t half_as_int16(int32_t x) { return ivec_clamp(x >> 1, INT16_MIN, INT16_MAX); }

INLINE uint32_t smlad(uint32_t sum, uint32_t a, uint32_t b)
{
    return sum + (uint32_t)((int16_t)a * (int16_t)b) + (uint32_t)((int16_t)(a >> 16) * (int16_t)(b >> 16));
}

INLINE uint32_t plus_bytes(uint32_t sum, uint32_t word)
{
    return sum + (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24);
}
#endif

/* The tiles take all 14 registers, so each is a whole function in assembly, which no compiler's flags can slow down.
 * They divide, which not every Cortex-A can, and jump into their loops, which branch target identification forbids. */
#if defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && defined(__GNUC__) && !defined(__ARM_RWPI) &&               \
    defined(__ARM_FEATURE_IDIV) && !defined(__ARM_FEATURE_BTI_DEFAULT)
#define HAS_ASSEMBLY 1
#else
#define HAS_ASSEMBLY 0
#endif
