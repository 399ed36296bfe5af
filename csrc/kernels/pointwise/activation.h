/* The activation functions. */
#pragma once

#include "functions.h"
#include "kernels/kernel.h"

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
    case TIML_SILU: return VEC_LANES > 1 ? x * vec_sigmoid(x) : x / (1.0f + vec_exp(-x));
    case TIML_HARD_SIGMOID: return hard_sigmoid(x);
    default: return x * hard_sigmoid(x);
    }
}
