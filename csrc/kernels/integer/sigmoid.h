/* The sigmoid and the tanh of 16-bit values, with 15 fraction bits. */
#pragma once

#include "integer.h"

/* table[i] = 65536 * sigmoid(i / 24), between which `place`, with `bits` fraction bits, lies. The result has as many
 * more. */
INLINE ivec along_sigmoid(const int32_t *table, ivec place, int bits)
{
    enum { LAST = 255 };
    const ivec index = ivec_min(place >> bits, ivec_splat(LAST));
    int32_t indices[VEC_LANES], lower[VEC_LANES], upper[VEC_LANES];
    ivec_store(indices, index);
    for (int lane = 0; lane < VEC_LANES; lane++) {
        lower[lane] = table[indices[lane]];
        upper[lane] = table[indices[lane] + 1];
    }
    return (ivec_load(lower) << bits) + (place & ivec_splat((1 << bits) - 1)) * (ivec_load(upper) - ivec_load(lower));
}

/* These two take three times their argument, with 12 fraction bits. */
INLINE ivec sigmoid_of(const int32_t *table, ivec x)
{
    const ivec upper = ivec_min(along_sigmoid(table, ivec_max(x, -x), 9), ivec_splat(INT16_MAX << 10));
    return (ivec_select(x < 0, (1 << 25) - 1 - upper, upper) + (1 << 9)) >> 10;
}

static MAYBE_UNUSED ivec tanh_of(const int32_t *table, ivec x)
{
    const ivec size = along_sigmoid(table, ivec_max(x, -x), 8) - (1 << 23);
    return (ivec_select(x < 0, -size - 1, size) + (1 << 7)) >> 8;
}
