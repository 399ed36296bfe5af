/* Products of 32-bit integers, with the same bits on every processor. */
#pragma once

#include "kernels/kernel.h"

#if defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && defined(__GNUC__)
#define HAS_UPPER_PRODUCTS 1
#else
#define HAS_UPPER_PRODUCTS 0
#endif

/* a * b / 2^32, rounded. */
#if HAS_UPPER_PRODUCTS
ALWAYS_INLINE int32_t upper_product(int32_t a, int32_t b)
{
    __asm__("smmulr %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
}
#elif defined(__thumb__) && !defined(__thumb2__) /* where a long product is a call */
NOINLINE int32_t upper_product(int32_t a, int32_t b)
{
    const int32_t a_low = a & 0xffff, a_high = a >> 16, b_low = b & 0xffff, b_high = b >> 16;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16) + 0x8000;
    const int32_t second = a_low * b_high + (first & 0xffff);
    return a_high * b_high + (first >> 16) + (second >> 16);
}
#else
ALWAYS_INLINE int32_t upper_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x80000000) >> 32); }
#endif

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
#if defined(__thumb__) && !defined(__thumb2__)
    const uint32_t low = (uint32_t)a * (uint32_t)b, high = (uint32_t)upper_product(a, b) - (low >> 31);
    return (int64_t)((uint64_t)high << 32 | low);
#else
    return (int64_t)a * b;
#endif
}
