/* Backward through the element-wise activations. */
#include "kernels/pointwise/special_functions.h"
#include "slopes.h"

/* `saved` is the output for exp, sqrt and reciprocal, and the input for the others. */
static vec special_slope_of(dim function, vec saved, float alpha)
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

KERNEL(activation_backward)
{
    const map saved = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const float *slopes = address(&op->slopes, frame), alpha = (float)op->alpha;
    const dim function = op->function;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const float *x = at(&saved, &s).data, *dy = at(&gradient, &s).data;
        float *dx = at(&out, &s).data;
        if (function >= TIML_GELU)
            EACH_VECTOR(s.begin, s.end) vec_store_n(dx + c, vec_load_n(dy + c, n) * special_slope_of(function, vec_load_n(x + c, n), alpha), n);
        else
            EACH_VECTOR(s.begin, s.end)
                vec_store_n(dx + c, vec_load_n(dy + c, n) * slope_of(function, vec_load_n(x + c, n), load_or(slopes, c, n, alpha)), n);
    }
}
