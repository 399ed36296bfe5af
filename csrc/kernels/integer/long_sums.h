/* The 64-bit sums of 16-bit maps' products. Their biases' low words are in a table's BIAS_ROW, and their high words in
 * its WEIGHT_ROW. */
#pragma once

#include "integer.h"

enum { SAFE_TERMS = 256 }; /* whose products fit 32 bits, whatever they are */

/* TFLite Micro cuts the multiplier to 15 bits for such a sum, and rounds once. The result fits 16 bits. */
INLINE int32_t requantize_long(int64_t sum, int32_t multiplier, int32_t shift)
{
    const int32_t rounded = (int32_t)(((uint32_t)multiplier + (1 << 15)) >> 16);
    const int64_t scaled = (int64_t)((uint64_t)sum * (uint64_t)(rounded < INT16_MAX ? rounded : INT16_MAX));
    const int64_t halves = scaled >> (shift < 14 ? 14 - shift : 0), y = (halves >> 1) + (halves & 1);
    return (int32_t)(y < INT16_MIN ? INT16_MIN : y > INT16_MAX ? INT16_MAX : y);
}

/* A vector of outputs from `channel` on, before their limits. Unless `long_sums`, it takes the sums for 32-bit ones. */
INLINE ivec requantize_totals(const int64_t totals[VEC_LANES], scalers table, dim channel, bool long_sums)
{
    int32_t lanes[VEC_LANES];
    const int32_t *multipliers = scaler_row(table, MULTIPLIER_ROW, channel);
    const int32_t *shifts = scaler_row(table, SHIFT_ROW, channel);
    if (long_sums) {
        for (dim lane = 0; lane < VEC_LANES; lane++)
            lanes[lane] = requantize_long(totals[lane], multipliers[lane], shifts[lane]);
        return ivec_load(lanes);
    }
    const fixed_point f = factors_at(table, channel);
    for (dim lane = 0; lane < VEC_LANES; lane++) lanes[lane] = (int32_t)totals[lane];
    return requantize(ivec_load(lanes), &f);
}

INLINE void start_totals(int64_t totals[VEC_LANES], scalers table, dim channel)
{
    const int32_t *low = scaler_row(table, BIAS_ROW, channel), *high = scaler_row(table, WEIGHT_ROW, channel);
    for (dim lane = 0; lane < VEC_LANES; lane++)
        totals[lane] = (int64_t)((uint64_t)high[lane] << 32 | (uint32_t)low[lane]);
}

INLINE void add_to_totals(int64_t totals[VEC_LANES], ivec sums)
{
    int32_t lanes[VEC_LANES];
    ivec_store(lanes, sums);
    for (dim lane = 0; lane < VEC_LANES; lane++)
        totals[lane] = (int64_t)((uint64_t)totals[lane] + (uint64_t)lanes[lane]);
}
