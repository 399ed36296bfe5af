/* The parts of NAME_selftest. timlpy/_backends/c_source/selftest.py and noise.py do the same in Python. */
#pragma once

#include "kernels/float_order.h"
#include "kernels/kernel.h"

enum { SELFTEST_PASSED, SELFTEST_WRONG_CONSTANTS, SELFTEST_WRONG_OUTPUTS };

/* Fletcher's sum, over groups of 8 bytes. They are volatile, or the compiler might sum them itself. */
INLINE uint32_t sum_of_constants(const volatile unsigned char *bytes, size_t count)
{
    uint32_t sum = 0, sum_of_sums = 0;
    for (size_t i = 0; i < count; i++) {
        sum += bytes[i];
        if (i % 8 == 7) sum_of_sums += sum;
    }
    return sum_of_sums;
}

/* One of the 2^bits numbers from `low` on. While more runs are `left`, it is drawn toward the centre, because a loud
 * sample may saturate every output. */
INLINE int32_t test_number(uint32_t *state, int left, int32_t low, int bits, int32_t centre)
{
    *state = *state * 1664525 + 1013904223;
    return centre + ((low + (int32_t)(*state >> (32 - bits)) - centre) >> (left == 0 ? 0 : left == 2 ? 4 : 2));
}

INLINE uint32_t hash_with(uint32_t hash, int32_t value) { return hash * 65599 + (uint32_t)value; }

/* A value that floats round, and where it must lie. */
typedef struct {
    int left, output, index;
    float low, high;
} test_probe;

INLINE bool lies_within(float x, float low, float high)
{
    return float_rank(x) >= float_rank(low) && float_rank(x) <= float_rank(high);
}
