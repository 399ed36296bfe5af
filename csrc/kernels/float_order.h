/* Compares floats as integers, so that a core without an FPU links no float routine for it. */
#pragma once

#include "compiler.h"
#include <string.h>

enum { RANK_OF_INFINITY = 0x7f800000 };

/* Both zeros have the same rank, and a NaN's is beyond an infinity's. */
static inline MAYBE_UNUSED int32_t float_rank(float x)
{
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}
