/* The integer kernels' vector layer, with one lane. */
#pragma once

#include "targets/microcontroller/vec.h"

INLINE ivec ivec_load(const int32_t *p) { return *p; }
INLINE void ivec_store(int32_t *p, ivec v) { *p = v; }
INLINE ivec ivec_load_int8(const int8_t *p, dim n) { return (void)n, *p; }
INLINE void ivec_store_int8(int8_t *p, ivec v, dim n) { (void)n, *p = (int8_t)v; }
INLINE ivec ivec_max(ivec a, ivec b) { return a > b ? a : b; }
INLINE ivec ivec_min(ivec a, ivec b) { return a < b ? a : b; }
INLINE ivec ivec_clamp(ivec x, ivec low, ivec high) { return ivec_min(high, ivec_max(low, x)); }

/* (x * m + 2^30) >> 31, for m >= 0. */
INLINE ivec ivec_high_product(ivec x, ivec m)
{
#if defined(__thumb__) && !defined(__thumb2__) /* where a long product is a call */
    const int32_t x_high = x >> 16, m_high = m >> 16, x_low = x & 0xffff, m_low = m & 0xffff, across = x_high * m_low;
    const uint32_t rest = (uint32_t)(x_low * m_high) + ((uint32_t)x_low * (uint32_t)m_low >> 16) + (1 << 14);
    return 2 * x_high * m_high + (across >> 15) + (int32_t)((rest + (across & 0x7fff)) >> 15);
#else
    return (int32_t)(((int64_t)x * m + (1 << 30)) >> 31);
#endif
}

/* Sums and shifts that wrap, as the instructions do. */
INLINE ivec ivec_add(ivec a, ivec b) { return (ivec)((uvec)a + (uvec)b); }
INLINE ivec ivec_shift_left(ivec a, ivec bits) { return (ivec)((uvec)a << (uvec)bits); }

/* For x > 0. */
INLINE int leading_zeros(uint64_t x)
{
    int count = 0;
    for (int bits = 32; bits; bits /= 2)
        if (!(x >> (64 - bits))) {
            x <<= bits;
            count += bits;
        }
    return count;
}
