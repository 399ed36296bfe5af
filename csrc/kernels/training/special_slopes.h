/* The slopes of GELU, Mish, softplus and the elementary functions. */
#pragma once

#include "kernels/pointwise/special_functions.h"

/* `saved` is the output for exp, sqrt and reciprocal, and the input for the others. */
INLINE vec special_slope_of(dim function, vec saved, float alpha)
{
    const vec one = vec_splat(1);
    switch (function) {
    case TIML_GELU: return normal_share(saved) + saved * normal_density(saved);
    case TIML_GELU_TANH: {
        const vec gate = gelu_tanh_gate(saved), near = vec_clamp(saved, vec_splat(-20), vec_splat(20));
        return gate + near * gate * (one - gate) * (LINEAR + 3 * CUBIC * near * near);
    }
    case TIML_MISH: {
        const vec gate = mish_gate(saved);
        return gate + saved * (one - gate * gate) * vec_sigmoid(saved);
    }
    case TIML_SOFTPLUS: return vec_sigmoid(saved);
    case TIML_EXP: return saved;
    case TIML_LOG: return one / saved;
    case TIML_SQRT: return 0.5f / saved;
    case TIML_ABS: return vec_where(saved > 0, one) - vec_where(saved < 0, one);
    case TIML_RECIPROCAL: return -saved * saved;
    default: assert(function == TIML_POWER); return alpha == 0 ? vec_zero() : alpha * power(saved, alpha - 1);
    }
}
