/* Vector exp, log and their relatives, good to a few units in the last place. NaN comes through. */
#pragma once

#include "vec.h"

/* Marks a value that must be rounded just as it is written, even under -ffast-math. */
INLINE vec as_written(vec x)
{
    KEEP_AS_WRITTEN(x);
    return x;
}

/* Splits e^x into `power`, which is a power of two, times e^(the result). */
INLINE vec exp_remainder(vec x, vec *power)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    x = vec_clamp(x, vec_splat(-88.0f), vec_splat(88.0f));
    const vec shifted = as_written(x * 1.44269504f + rounder);
    const vec n = as_written(shifted - rounder);
    *power = (vec)(((uvec)shifted + 127) << 23);
    /* ln 2 in two parts; the first is short enough for its product to be exact. */
    return as_written(x - n * 0.693359375f) + n * 2.12194440e-4f;
}

/* Splits e^x into `power` * (1 + the result). */
INLINE vec exp_fraction(vec x, vec *power)
{
    const vec r = exp_remainder(x, power);
    vec series = r * (1.0f / 720) + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    return series * (r * r) + r;
}

INLINE vec vec_exp(vec x)
{
    vec power;
    const vec fraction = exp_fraction(x, &power);
    return vec_fma(power, fraction, power);
}

INLINE vec vec_expm1(vec x)
{
    vec power;
    const vec fraction = exp_fraction(x, &power);
    return vec_fma(power, fraction, as_written(power - 1.0f));
}

/* It divides in any case, so e^r is Pade's quotient of two cubics, which is shorter than a series. */
INLINE vec vec_sigmoid(vec x)
{
    vec power;
    const vec r = exp_remainder(-x, &power), square = r * r;
    const vec even = square * 0.1f + 1.0f, odd = square * (1.0f / 120) + 0.5f;
    const vec below = even - r * odd;
    return below / vec_fma(power, even + r * odd, below);
}

INLINE vec vec_tanh(vec x)
{
    const vec grown = vec_expm1(x + x);
    return grown / (grown + 2.0f);
}

/* For positive x. */
INLINE vec vec_log(vec x)
{
    const uint32_t root_half = 0x3f3504f3;
    const ivec exponent = (ivec)((uvec)x - root_half) >> 23;
    const vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23));
    const vec s = (mantissa - 1.0f) / (mantissa + 1.0f), square = s * s;
    vec series = square * (2.0f / 9) + 2.0f / 7;
    series = series * square + 2.0f / 5;
    series = series * square + 2.0f / 3;
    series = series * square + 2.0f;
    return vec_select(x == x, __builtin_convertvector(exponent, vec) * 0.693147181f + series * s, x);
}
