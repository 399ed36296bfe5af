/* Requantises four values at a time. */
#pragma once

#include "kernels/integer/integer.h"

/* Four multipliers, their shifts to the left, and those to the right as negative numbers. */
typedef struct {
    int32x4_t multiplier, left, right;
} factors;

INLINE factors factors_from(int32x4_t multiplier, int32x4_t shift)
{
    const int32x4_t right = vminq_s32(shift, vdupq_n_s32(0));
    return (factors){multiplier, vsubq_s32(shift, right), right};
}

/* The shift rounds halves up, so a negative value that will be shifted first loses 1. */
INLINE int32x4_t requantize_lanes(int32x4_t x, const factors *f)
{
    const int32x4_t high = vqrdmulhq_s32(vshlq_s32(x, f->left), f->multiplier);
    return vrshlq_s32(vaddq_s32(high, vshrq_n_s32(vandq_s32(high, f->right), 31)), f->right);
}

INLINE int32x4_t clamp_lanes(int32x4_t x, int32_t zero, int32x4_t low, int32x4_t high)
{
    return vminq_s32(vmaxq_s32(vaddq_n_s32(x, zero), low), high);
}
