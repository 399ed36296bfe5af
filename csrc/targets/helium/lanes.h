/* Requantises four values at a time by one factor. */
#pragma once

#include "kernels/integer/integer.h"

/* The shift is positive to the left. */
typedef struct {
    int32_t multiplier, shift;
} one_factor;

ALWAYS_INLINE one_factor factor_of(scalers table, dim index)
{
    return (one_factor){*scaler_row(table, MULTIPLIER_ROW, index), *scaler_row(table, SHIFT_ROW, index)};
}

/* For a factor below a half. The shift rounds halves up, so a negative value first loses 1. */
ALWAYS_INLINE int32x4_t shrink_lanes(int32x4_t x, one_factor f)
{
    const int32x4_t high = vqrdmulhq_n_s32(x, f.multiplier);
    return vrshlq_n_s32(vaddq_s32(high, vshrq_n_s32(high, 31)), f.shift);
}

ALWAYS_INLINE int32x4_t requantize_lanes(int32x4_t x, one_factor f)
{
    if (f.shift < 0) return shrink_lanes(x, f);
    return vqrdmulhq_n_s32(vshlq_r_s32(x, f.shift), f.multiplier);
}

ALWAYS_INLINE int32x4_t clamp_lanes(int32x4_t x, int32_t low, int32_t high)
{
    return vminq_s32(vmaxq_s32(x, vdupq_n_s32(low)), vdupq_n_s32(high));
}

ALWAYS_INLINE void store_lanes(bool int16, void *y, dim at, int32x4_t x)
{
    if (int16)
        vstrhq_s32((int16_t *)y + at, x);
    else
        vstrbq_s32((int8_t *)y + at, x);
}
