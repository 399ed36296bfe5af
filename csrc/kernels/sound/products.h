/* Products of 32-bit integers, with the same bits on every processor. */
#pragma once

#include "kernels/kernel.h"

#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__GNUC__)
#define HAS_UPPER_PRODUCTS 1
#else
#define HAS_UPPER_PRODUCTS 0
#endif

#if defined(__thumb__) && !defined(__thumb2__)
#define HAS_LONG_PRODUCTS 0 /* each would be a call */
#else
#define HAS_LONG_PRODUCTS 1
#endif

/* (a * b + 2^16 * offset) >> 32 from products of halves, for an offset from 0 to 2^15. */
ALWAYS_INLINE int32_t upper_by_halves(int32_t a, int32_t b, int32_t offset)
{
    const int32_t a_low = a & 0xffff, a_high = a >> 16, b_low = b & 0xffff, b_high = b >> 16;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16) + offset;
    const int32_t second = a_low * b_high + (first & 0xffff);
    return a_high * b_high + (first >> 16) + (second >> 16);
}

/* a * b / 2^32, rounded. */
ALWAYS_INLINE int32_t upper_product(int32_t a, int32_t b)
{
#if HAS_UPPER_PRODUCTS
    __asm__("smmulr %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
#elif HAS_LONG_PRODUCTS
    return (int32_t)(((int64_t)a * b + 0x80000000) >> 32);
#else
    return upper_by_halves(a, b, 0x8000);
#endif
}

/* (a * b) >> 16, where b is the lower or the `upper` half of a word, and not negative. */
ALWAYS_INLINE int32_t short_product(int32_t a, uint32_t halves, bool upper)
{
#if HAS_UPPER_PRODUCTS
    if (upper)
        __asm__("smulwt %0, %1, %2" : "=r"(a) : "r"(a), "r"(halves));
    else
        __asm__("smulwb %0, %1, %2" : "=r"(a) : "r"(a), "r"(halves));
    return a;
#else
    const int32_t b = (int32_t)(upper ? halves >> 16 : halves & 0xffff);
    return HAS_LONG_PRODUCTS ? (int32_t)((int64_t)a * b >> 16) : (a >> 16) * b + ((a & 0xffff) * b >> 16);
#endif
}

ALWAYS_INLINE int32_t plus_product(int32_t sum, int32_t a, int32_t b)
{
#if HAS_UPPER_PRODUCTS
    __asm__("smmlar %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#else
    return sum + upper_product(a, b);
#endif
}

/* For b > INT32_MIN. */
ALWAYS_INLINE int32_t minus_product(int32_t sum, int32_t a, int32_t b)
{
#if HAS_UPPER_PRODUCTS
    __asm__("smmlsr %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#else
    return sum + upper_product(a, -b);
#endif
}

ALWAYS_INLINE int64_t long_product(int32_t a, int32_t b)
{
    if (HAS_LONG_PRODUCTS) return (int64_t)a * b;
    return (int64_t)((uint64_t)(uint32_t)upper_by_halves(a, b, 0) << 32 | (uint32_t)a * (uint32_t)b);
}
