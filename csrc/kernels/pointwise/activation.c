/* Element-wise activations. PReLU is a leaky ReLU with a slope for each channel. The output may be an input. */
#include "activation.h"
#include "special_functions.h"

/* `function` is a constant where it is worth a loop of its own. */
INLINE void activate_floats(dim function, const float *x, float *y, range channels, float alpha)
{
    EACH_VECTOR(channels.begin, channels.end) vec_store_n(y + c, activate(function, vec_load_n(x + c, n), vec_splat(alpha)), n);
}

KERNEL(activation)
{
    const map in = map_of(&op->input, frame);
    map out = map_of(&op->output, frame);
    const float *slopes = address(&op->slopes, frame), alpha = (float)op->alpha;
    const dim function = op->function;
    const bool are_floats = VEC_LANES > 1 && !in.values.half && !out.values.half;
    for (span s = first_span_joined(&out, frame, is_one_run(&in) && !slopes); s.left > 0; next_span(&s, &out)) {
        const values x = at(&in, &s), y = at(&out, &s);
        if (are_floats && function == TIML_SILU)
            activate_floats(TIML_SILU, x.data, y.data, (range){s.begin, s.end}, alpha);
        else if (are_floats && function == TIML_HARD_SWISH)
            activate_floats(TIML_HARD_SWISH, x.data, y.data, (range){s.begin, s.end}, alpha);
        else if (function >= TIML_GELU)
            EACH_VECTOR(s.begin, s.end) store(y, c, activate_special(function, load(x, c, n), alpha), n);
        else
            EACH_VECTOR(s.begin, s.end) store(y, c, activate(function, load(x, c, n), load_or(slopes, c, n, alpha)), n);
    }
}
