/* Requantises many vectors of the same channels, whose terms have 16 bits.
 *
 * Nearly every sum fits 32 bits with its bias, and nearly every factor is below a half. Those stay in vectors. */
#pragma once

#include "long_sums.h"
#include "requantizer.h"

typedef struct {
    wide_factor factor;
    ivec bias;
    scalers table;
    dim channel;
    bool long_sums;
    bool is_wide;  /* `factor` serves */
    bool is_quick; /* and so does `bias`, for a sum of up to SAFE_TERMS */
} long_requantizer;

INLINE long_requantizer long_requantizer_of(scalers table, dim channel, bool long_sums)
{
    const ivec multiplier = ivec_load(scaler_row(table, MULTIPLIER_ROW, channel));
    const ivec right = right_shift_of(multiplier, ivec_load(scaler_row(table, SHIFT_ROW, channel)));
    const ivec cut = ivec_min((ivec)(((uvec)multiplier + (1 << 15)) >> 16), ivec_splat(INT16_MAX)) << 16;
    const ivec bias = ivec_load(scaler_row(table, BIAS_ROW, channel));
    const ivec is_large = (bias >> 29) != ivec_load(scaler_row(table, WEIGHT_ROW, channel));
    const bool is_wide = !ivec_any(right < 1), has_small_bias = !ivec_any(is_large | ((bias >> 29) != (bias >> 31)));
    const wide_factor factor =
        wide_factor_of(long_sums ? cut : multiplier, ivec_max(right, ivec_splat(1)), long_sums ? ONCE_UP : TWICE);
    return (long_requantizer){factor, bias, table, channel, long_sums, is_wide, is_wide && has_small_bias};
}

INLINE ivec scaled_total(ivec total, const long_requantizer *r, bool long_sums)
{
    return long_sums ? ivec_scaled(total, &r->factor, ONCE_UP) : ivec_scaled(total, &r->factor, TWICE);
}

/* Outputs before their limits, from totals that have the bias. */
INLINE ivec requantize_any_totals(const int64_t totals[VEC_LANES], const long_requantizer *r)
{
    int32_t lanes[VEC_LANES];
    uint64_t beyond = 0;
    for (dim lane = 0; lane < VEC_LANES; lane++) {
        lanes[lane] = (int32_t)totals[lane];
        beyond |= ((uint64_t)totals[lane] + (UINT64_C(1) << 31)) >> 32;
    }
    if (r->is_wide && !beyond) return scaled_total(ivec_load(lanes), r, r->long_sums);
    return requantize_totals(totals, r->table, r->channel, r->long_sums);
}

/* Kept from `low` to `high`, as these outputs have no zero point. */
INLINE void store_halves(int16_t *p, ivec y, const limits *l, dim n)
{
    ivec_store_int16(p, ivec_clamp(y, l->low, l->high), n);
}
