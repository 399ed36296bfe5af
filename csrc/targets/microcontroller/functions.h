/* Exponentials and the logarithm with one lane. Each is one quotient, good to a few units in the last place, and so
 * much shorter than the C library's. That one takes the values that are extreme or not finite. */
#pragma once

#include "vec.h"

/* e^x = power * (even + odd) / (even - odd), where `power` is a power of two and the quotient is Padé's. */
typedef struct {
    float power, even, odd;
} exp_parts;

/* Whether |x| < limit. The test is on the bits, so that a NaN fails it under -ffast-math too. */
ALWAYS_INLINE bool is_moderate(float x, float limit)
{
    return (uint32_t)bits_of(x) << 1 < (uint32_t)bits_of(limit) << 1;
}

#define LOG2_OF_E 1.44269504f

/* Of 2^(exponent + fraction), for |fraction| <= 1/2. The constants are 10 / ln^2 2, ln 2 / 12 and 5 / ln 2. */
ALWAYS_INLINE exp_parts parts_of_power(int32_t exponent, float fraction)
{
    const float square = fraction * fraction, odd = fraction * (square * 0.0577622650f + 7.21347520f);
    return (exp_parts){vec_with_bits((exponent + 127) << 23), square + 20.8136898f, odd};
}

/* For x > -127. */
ALWAYS_INLINE int32_t nearest_exponent(float x) { return (int32_t)(x + 127.5f) - 127; }

/* Of 2^x. */
ALWAYS_INLINE exp_parts parts_of_exp2(float x)
{
    const int32_t exponent = nearest_exponent(x);
    return parts_of_power(exponent, x - (float)exponent);
}

/* Of e^x, with no rounding that grows with x. ln 2 has two parts; the first is short, so its product is exact. */
ALWAYS_INLINE exp_parts parts_of_exp(float x)
{
    const int32_t exponent = nearest_exponent(x * LOG2_OF_E);
    const float n = (float)exponent;
    return parts_of_power(exponent, ((x - n * 0.693359375f) + n * 2.12194440e-4f) * LOG2_OF_E);
}

/* power * (even + odd) - (even - odd), in a form that stays precise near 0. */
ALWAYS_INLINE float growth_of(exp_parts e) { return (e.power - 1.0f) * e.even + (e.power + 1.0f) * e.odd; }

NOINLINE vec vec_exp(vec x)
{
    if (__builtin_expect(!is_moderate(x, 64), 0)) return expf(x);
    const exp_parts e = parts_of_exp(x);
    return e.power * ((e.even + e.odd) / (e.even - e.odd));
}

NOINLINE vec vec_expm1(vec x)
{
    if (__builtin_expect(!is_moderate(x, 64), 0)) return expf(x) - 1.0f;
    const exp_parts e = parts_of_exp(x);
    return growth_of(e) / (e.even - e.odd);
}

ALWAYS_INLINE vec vec_sigmoid(vec x)
{
    if (__builtin_expect(!is_moderate(x, 64), 0)) return 1.0f / (1.0f + expf(-x));
    const exp_parts e = parts_of_exp2(x * LOG2_OF_E);
    const float grown = e.power * (e.even + e.odd);
    return grown / (grown + (e.even - e.odd));
}

ALWAYS_INLINE vec vec_tanh(vec x)
{
    if (__builtin_expect(!is_moderate(x, 32), 0)) return IS_NAN(x) ? x : x > 0 ? 1.0f : -1.0f;
    const exp_parts e = parts_of_exp2(x * (2 * LOG2_OF_E));
    const float growth = growth_of(e), difference = e.even - e.odd;
    return growth / (growth + (difference + difference));
}

/* ln m = 2 atanh((m - 1) / (m + 1)), where the mantissa m is within a factor of the root of 2 from 1. */
INLINE vec vec_log(vec x)
{
    const uint32_t bits = (uint32_t)bits_of(x), least_normal = 0x00800000, root_of_half = 0x3f3504f3;
    if (__builtin_expect(bits - least_normal >= INFINITY_BITS - least_normal, 0)) return logf(x);
    const int32_t exponent = (int32_t)(bits - root_of_half) >> 23;
    const float mantissa = vec_with_bits((int32_t)(bits - ((uint32_t)exponent << 23)));
    const float s = (mantissa - 1.0f) / (mantissa + 1.0f), square = s * s;
    const float series = ((square * 0.298717276f + 0.399775416f) * square + 0.666667763f) * square + 2.0f;
    return (float)exponent * 0.693147181f + series * s;
}
