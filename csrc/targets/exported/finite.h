/* Tests for NaN and infinity that survive -ffast-math, under which a compiler assumes that there are none. */
#pragma once

#include "basics.h"

/* Used as a volatile, so that the compiler cannot reason from the one member to the other. */
typedef union {
    float real;
    uint32_t bits;
} float_bits;

#define MAGNITUDE_BITS(x) ((volatile float_bits){.real = (x)}.bits & 0x7fffffff)
#define INFINITY_BITS 0x7f800000
#define IS_NAN(x) (MAGNITUDE_BITS(x) > INFINITY_BITS)

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#undef isinf
#define isinf(x) (MAGNITUDE_BITS(x) == INFINITY_BITS)
#endif
