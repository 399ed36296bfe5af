/* Reads the outputs, for NAME_value and NAME_best. */
#pragma once

#include "kernels/kernel.h"

#if defined(__SOFTFP__) || defined(__riscv_float_abi_soft)
/* scale * steps, rounded as a float product is. A file of integer layers thus links no float routine. */
INLINE float real_of(float scale, int32_t steps)
{
    if (!steps) return 0;
    float_bits number = {.real = scale};
    uint64_t product = (uint64_t)((number.bits & 0x7fffff) | 0x800000) * (uint32_t)max(steps, -steps);
    uint32_t exponent = number.bits >> 23, dropped = 0;
    for (; product >> 24; product >>= 1) {
        dropped = dropped >> 1 | (uint32_t)product << 31;
        exponent++;
    }
    number.bits = ((exponent - 1) << 23) + (uint32_t)product;
    if (dropped + (number.bits & 1) > 0x80000000) number.bits++; /* a half goes to the even one */
    if (steps < 0) number.bits |= 0x80000000;
    return number.real;
}

INLINE int chosen_index(float index)
{
    const uint32_t bits = (float_bits){.real = index}.bits, exponent = bits >> 23;
    return exponent < 127 || exponent > 157 ? 0 : (int)((bits << 8 | 0x80000000) >> (158 - exponent));
}
#else
INLINE int chosen_index(float index) { return IS_NAN(index) ? 0 : (int)index; }
INLINE float real_of(float scale, int32_t steps) { return scale * (float)steps; }
#endif

INLINE float missing_real(void) { return (volatile float_bits){.bits = 0x7fc00000}.real; }

/* Each gives the first of the largest. */
#define DEFINE_BEST(name, type) \
    INLINE int name(const type *x, int count) \
    { \
        int best = 0; \
        for (int i = 1; i < count; i++) \
            if (x[i] > x[best]) best = i; \
        return best; \
    }
DEFINE_BEST(best_int8, int8_t)
DEFINE_BEST(best_int16, int16_t)
DEFINE_BEST(best_float32, float)
