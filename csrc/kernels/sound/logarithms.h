/* Logarithms to base 2 and their inverse, in integers. Both are good to about 1e-5 of the number. */
#pragma once

#include "products.h"

enum { LOG_BITS = 20, LOG_ONE = 1 << LOG_BITS }; /* a logarithm's fraction */

/* For x > 0. */
ALWAYS_INLINE int zeros_before(uint32_t x)
{
#if defined(__GNUC__) && (defined(__ARM_FEATURE_CLZ) || !defined(TIML_EXPORTED))
    return __builtin_clz(x);
#else
    int count = 0;
    UNROLL for (int bits = 16; bits; bits /= 2) {
        if (!(x >> (32 - bits))) {
            x <<= bits;
            count += bits;
        }
    }
    return count;
#endif
}

/* For 0 < x < 2^63. The polynomial is of log2(1.5 + f) in 28 bits, for |f| <= 1/2. */
ALWAYS_INLINE int32_t fixed_log2(uint64_t x)
{
    uint32_t high = (uint32_t)(x >> 32), low = (uint32_t)x;
    int32_t exponent = 63;
    if (__builtin_expect(!high, 0)) {
        high = low;
        low = 0;
        exponent = 31;
    }
    const int zeros = zeros_before(high);
    const uint32_t fraction = high << zeros << 1 | low >> (31 - zeros);
    const int32_t f = (int32_t)(fraction ^ 0x80000000u);
    int32_t sum = plus_product(-21477756, 11792001, f);
    sum = plus_product(38042179, sum, f);
    sum = plus_product(-85831994, sum, f);
    sum = plus_product(258186920, sum, f);
    sum = plus_product(157021454, sum, f);
    return (exponent - zeros) * LOG_ONE + (sum >> (28 - LOG_BITS));
}

/* Rounded, for a result below 2^62. The polynomial is of 2^f in 30 bits, for |f| <= 1/2. */
INLINE uint64_t fixed_exp2(int32_t logarithm)
{
    const int32_t exponent = (logarithm + LOG_ONE / 2) >> LOG_BITS;
    if (exponent < -1) return 0;
    const int32_t f = (int32_t)((uint32_t)logarithm << (32 - LOG_BITS));
    int32_t sum = plus_product(60045829, 10389566, f);
    sum = plus_product(257935414, sum, f);
    sum = plus_product(744233043, sum, f);
    sum = plus_product(1073741905, sum, f);
    if (exponent >= 30) return (uint64_t)sum << (exponent - 30);
    return (uint32_t)((sum >> (29 - exponent)) + 1) >> 1;
}
