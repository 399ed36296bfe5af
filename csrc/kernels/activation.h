/* The activation functions and their slopes. */
#ifndef TIML_ACTIVATION_H
#define TIML_ACTIVATION_H

#include "kernel.h"
#include "simd/functions.h"

/* The functions from GELU on, which are too long to inline everywhere. */
#define activate_special FOR_ISA(timl_activate_special)
vec activate_special(dim function, vec x, float alpha);
#define special_slope_of FOR_ISA(timl_special_slope_of)
vec special_slope_of(dim function, vec saved, float alpha);

INLINE vec hard_sigmoid(vec x) { return vec_clamp(x + 3.0f, vec_zero(), vec_splat(6)) * (1.0f / 6); }

INLINE vec activate(dim function, vec x, vec alpha)
{
    switch (function) {
    case TIML_RELU: return vec_max(vec_zero(), x);
    case TIML_RELU6: return vec_clamp(x, vec_zero(), vec_splat(6));
    case TIML_PRELU:
    case TIML_LEAKY_RELU: return vec_select(x > 0, x, alpha * x);
    case TIML_ELU: return vec_select(x > 0, x, alpha * vec_expm1(x));
    case TIML_SIGMOID: return vec_sigmoid(x);
    case TIML_TANH: return vec_tanh(x);
    case TIML_SILU: return x / (1.0f + vec_exp(-x));
    case TIML_HARD_SIGMOID: return hard_sigmoid(x);
    default: return x * hard_sigmoid(x);
    }
}

/* `saved` is the output for relu, relu6, sigmoid and tanh, and the input for the others. */
INLINE vec slope_of(dim function, vec saved, vec alpha)
{
    const vec one = vec_splat(1);
    switch (function) {
    case TIML_RELU: return vec_where(saved > 0, one);
    case TIML_RELU6: return vec_where((saved > 0) & (saved < 6), one);
    case TIML_PRELU:
    case TIML_LEAKY_RELU: return vec_select(saved > 0, one, alpha);
    case TIML_ELU: return vec_select(saved > 0, one, alpha * vec_exp(saved));
    case TIML_SIGMOID: return saved * (one - saved);
    case TIML_TANH: return one - saved * saved;
    case TIML_SILU: {
        const vec gate = vec_sigmoid(saved);
        return gate * (one + saved * (one - gate));
    }
    case TIML_HARD_SIGMOID: return vec_where((saved > -3) & (saved < 3), vec_splat(1.0f / 6));
    default: return vec_where(saved > -3, vec_select(saved < 3, saved * (1.0f / 3) + 0.5f, one));
    }
}

#endif
