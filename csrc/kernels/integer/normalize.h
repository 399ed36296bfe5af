/* What an integer LayerNorm and GroupNorm share. Their outputs may be their inputs.
 *
 *   z = (x - mean) / sqrt(variance + eps)    y = clamp(requantize(bias[c] + weight[c] * z))
 *
 * The mean has as many fraction bits as make 23 with the input's own, the variance twice as many, and z has 14. */
#pragma once

#include "integer.h"

INLINE int mean_fraction_bits(bool int16) { return int16 ? 7 : 15; }

typedef struct {
    int32_t mean, multiplier, shift;
} standardiser;

/* Rounded down. */
static MAYBE_UNUSED uint32_t square_root(uint32_t x)
{
    uint32_t root = 0;
    for (uint32_t bit = 1u << 15; bit; bit >>= 1)
        if ((root | bit) * (root | bit) <= x) root |= bit;
    return root;
}

/* From the sums of `count` values and of their squares. Quotients round toward zero. */
static MAYBE_UNUSED standardiser standardiser_of(int64_t sum, int64_t squares, dim count, int bits, int64_t eps)
{
    const int64_t one = INT64_C(1) << bits, whole = sum / count, rest = sum % count, fraction = rest * one / count;
    const int64_t around = squares - whole * (sum + rest); /* the squares around the mean's whole part */
    const int64_t spread = around / count * one * one + around % count * one * one / count - fraction * fraction;
    const uint64_t variance = (uint64_t)((spread > 0 ? spread : 0) + eps);
    const int root_bits = (65 - leading_zeros(variance)) / 2;
    const uint32_t root = square_root((uint32_t)(variance << (64 - 2 * root_bits) >> 32));
    return (standardiser){(int32_t)(whole * one + fraction), (int32_t)((INT64_C(1) << 47) / (2 * root + 1)),
                          15 - root_bits};
}

/* A vector of outputs, from `channel` on. The limit on z keeps the sum within 32 bits. */
INLINE ivec normalized(bool int16, ivec x, ivec mean, const fixed_point *inverse, scalers table, dim channel)
{
    const ivec far = ivec_splat(1 << 23);
    const ivec z = ivec_clamp(requantize(x * ivec_splat(1 << mean_fraction_bits(int16)) - mean, inverse), -far, far);
    const ivec weighted = (ivec)((uvec)z * (uvec)ivec_load(scaler_row(table, WEIGHT_ROW, channel)));
    const fixed_point f = factors_at(table, channel);
    return requantize_saturating(ivec_add(weighted, ivec_load(scaler_row(table, BIAS_ROW, channel))), &f);
}
