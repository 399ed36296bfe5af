/* Backward through the element-wise activations. */
#include "slopes.h"
#include "special_slopes.h"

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
