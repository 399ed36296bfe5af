/* Requantises many vectors of the same channels to int8, in the quickest way that their factors allow.
 *
 * Nearly every factor is below a half, and after a ReLU, how a negative value rounds does not matter. */
#pragma once

#include "integer.h"

/* From the way that serves every factor to the quickest. Those that round `UP` do so for negative halves too. */
typedef enum { ANY_FACTOR, WIDE_FACTOR, WIDE_FACTOR_UP, FLOAT_FACTOR, FLOAT_FACTOR_UP } factor_way;

/* Of up to four vectors. */
typedef struct {
    factor_way way;
    byte_limits limits;
    union {
        fixed_point any;
        wide_factor wide;
#if HAS_FLOAT_FACTOR
        float_factor floats;
#endif
    } factors[4];
} requantizer;

INLINE byte_limits byte_limits_of(dim zero, dim low, dim high)
{
    return (byte_limits){(int32_t)zero, (int32_t)low, (int32_t)high};
}

/* A multiplier of zero suits any shift. */
INLINE ivec right_shift_of(ivec multiplier, ivec shift) { return ivec_select(multiplier == 0, ivec_splat(1), -shift); }

NOINLINE void prepare_requantizer(requantizer *r, int vectors, const ivec *multipliers, const ivec *shifts,
                                  byte_limits l)
{
    ivec least = ivec_splat(INT32_MAX), most = ivec_splat(0), rights[4];
    for (int v = 0; v < vectors; v++) {
        rights[v] = right_shift_of(multipliers[v], shifts[v]);
        least = ivec_min(least, rights[v]);
        most = ivec_max(most, rights[v]);
    }
    r->limits = l;
    const bool is_signed = l.low < l.zero;
    if (ivec_any(least < 1)) {
        r->way = ANY_FACTOR;
        for (int v = 0; v < vectors; v++) r->factors[v].any = factor_from(multipliers[v], shifts[v]);
        return;
    }
#if HAS_FLOAT_FACTOR
    if (!ivec_any(most > FLOAT_FACTOR_SHIFT)) {
        r->way = is_signed ? FLOAT_FACTOR : FLOAT_FACTOR_UP;
        for (int v = 0; v < vectors; v++) r->factors[v].floats = float_factor_of(multipliers[v], rights[v]);
        return;
    }
#endif
    r->way = is_signed ? WIDE_FACTOR : WIDE_FACTOR_UP;
    for (int v = 0; v < vectors; v++)
        r->factors[v].wide = wide_factor_of(multipliers[v], rights[v], is_signed ? TWICE : TWICE_UP);
}

/* Sums times the factors of vector `v`. ivec_packed then applies the limits. */
INLINE ivec scaled_by(factor_way way, const requantizer *r, int v, ivec sums)
{
#if HAS_FLOAT_FACTOR
    if (way == FLOAT_FACTOR_UP) return ivec_scaled_in_floats(sums, &r->factors[v].floats, TWICE_UP);
    if (way == FLOAT_FACTOR) return ivec_scaled_in_floats(sums, &r->factors[v].floats, TWICE);
#endif
    if (way == WIDE_FACTOR_UP) return ivec_scaled(sums, &r->factors[v].wide, TWICE_UP);
    if (way == WIDE_FACTOR) return ivec_scaled(sums, &r->factors[v].wide, TWICE);
    return requantize(sums, &r->factors[v].any);
}

/* Calls a body with the way as a constant. */
#define IN_ITS_WAY(way, body, ...) \
    do { \
        if (HAS_FLOAT_FACTOR && (way) == FLOAT_FACTOR_UP) \
            body(FLOAT_FACTOR_UP, __VA_ARGS__); \
        else if (HAS_FLOAT_FACTOR && (way) == FLOAT_FACTOR) \
            body(FLOAT_FACTOR, __VA_ARGS__); \
        else if ((way) == WIDE_FACTOR_UP) \
            body(WIDE_FACTOR_UP, __VA_ARGS__); \
        else if ((way) == WIDE_FACTOR) \
            body(WIDE_FACTOR, __VA_ARGS__); \
        else \
            body(ANY_FACTOR, __VA_ARGS__); \
    } while (0)
