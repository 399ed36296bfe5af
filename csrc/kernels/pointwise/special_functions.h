/* GELU, Mish, softplus and the elementary functions, over all of their range. */
#pragma once

#include "functions.h"
#include "kernels/kernel.h"

/* e^x, which unlike vec_exp reaches infinity. */
INLINE vec whole_exp(vec x)
{
    const ivec large = x > 87;
    return vec_exp(x - vec_where(large, vec_splat(1))) * vec_select(large, vec_splat(2.71828183f), vec_splat(1));
}

INLINE vec whole_log(vec x)
{
    const vec otherwise = vec_select(x == 0, vec_splat(-INFINITY), vec_select(x > 0, x, vec_splat(NAN)));
    return vec_select((x > 0) & (x < INFINITY), vec_log(x), otherwise);
}

/* max(x, 0) + log(1 + e^-|x|). The quotient makes up for what adding 1 rounds away. */
INLINE vec softplus(vec x)
{
    const vec small = vec_exp(-vec_abs(x)), sum = 1.0f + small;
    return vec_max(vec_zero(), x) + vec_select(sum == 1, small, vec_log(sum) * (small / (sum - 1.0f)));
}

/* tanh(softplus(x)) = n / (n + 2), where n = e^x (e^x + 2). It is 1 long before x is 20. */
INLINE vec mish_gate(vec x)
{
    const vec grown = vec_exp(vec_min(vec_splat(20), x)), n = grown * (grown + 2.0f);
    return n / (n + 2.0f);
}

/* The normal distribution's share below x, to 1e-7: Abramowitz and Stegun's formula 26.2.17. */
INLINE vec normal_density(vec x) { return 0.39894228f * vec_exp(-0.5f * x * x); }

INLINE vec normal_share(vec x)
{
    const vec t = 1.0f / (1.0f + 0.2316419f * vec_abs(x));
    const vec series =
        t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    const vec tail = normal_density(x) * series;
    return vec_select(x < 0, tail, 1.0f - tail);
}

/* (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 is the sigmoid of LINEAR x + CUBIC x^3. */
static const float LINEAR = 1.59576912f, CUBIC = 0.0713548163f;
INLINE vec gelu_tanh_gate(vec x) { return vec_sigmoid(x * (LINEAR + CUBIC * x * x)); }

/* x^exponent, as C's pow has it. */
static MAYBE_UNUSED vec power(vec x, float exponent)
{
    enum { MOST_MULTIPLIED = 16 };
    const float size = fabsf(exponent);
    const bool whole = size == floorf(size);
    if (size == 0.5f) return exponent > 0 ? vec_sqrt(x) : 1.0f / vec_sqrt(x);
    if (whole && size <= MOST_MULTIPLIED) {
        vec result = vec_splat(1), square = exponent < 0 ? 1.0f / x : x;
        for (int bits = (int)size; bits; bits >>= 1, square *= square)
            if (bits & 1) result *= square;
        return result;
    }
    const vec magnitude = whole_exp(exponent * whole_log(whole ? vec_abs(x) : x));
    const bool odd = whole && floorf(size / 2) != size / 2;
    return odd ? vec_select(x < 0, -magnitude, magnitude) : magnitude;
}

static MAYBE_UNUSED vec activate_special(dim function, vec x, float alpha)
{
    switch (function) {
    case TIML_GELU: return x * normal_share(x);
    case TIML_GELU_TANH: return x * gelu_tanh_gate(x);
    case TIML_MISH: return x * mish_gate(x);
    case TIML_SOFTPLUS: return softplus(x);
    case TIML_EXP: return whole_exp(x);
    case TIML_LOG: return whole_log(x);
    case TIML_SQRT: return vec_sqrt(x);
    case TIML_ABS: return vec_abs(x);
    case TIML_RECIPROCAL: return 1.0f / x;
    default: assert(function == TIML_POWER); return power(x, alpha);
    }
}
