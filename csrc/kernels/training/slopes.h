/* The slopes of the activation functions. */
#pragma once

#include "kernels/pointwise/activation.h"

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

/* The lanes whose gradient passes the clamp. */
INLINE ivec passes(const prologue *p, vec x)
{
    const vec y = unclamped(p, x);
    return ivec_not((y <= p->low) | (y >= p->high));
}

INLINE vec through_source(const prologue *p, vec x, vec gradient) { return vec_where(passes(p, x), gradient) * p->scale; }
INLINE vec through_statistics(const prologue *p, vec x, vec slope, vec offset) { return vec_fma(x - p->center, slope, offset); }
