/* A change of scale or of width, and any function that is a line on each side of zero. The output may be the input,
 * if the two are of one width. */
#include "integer.h"

/* With x less its zero point, and the two factors of `scalers`: y = clamp(requantize_0(x)).
 * If it `bends`, then below zero y = clamp(requantize_1(x * slope)), with a slope for each channel or one for all.
 * If it `negates`, the result of requantize_1 changes sign. */
KERNEL(integer_rescale)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const fixed_point above = factor_at(table, 0), below = factor_at(table, 1);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const int32_t *slopes = address(&op->slopes, frame), zero = (int32_t)op->input_zero;
    const bool from_int16 = op->input.element == TIML_INT16, to_int16 = op->output.element == TIML_INT16;
    const bool bends = op->bends, negates = op->negates;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const void *from = integers_of(from_int16, &in, &s);
        void *to = integers_of(to_int16, &out, &s);
        EACH_VECTOR(s.begin, s.end)
        {
            const ivec x = load_integers(from_int16, from, c, n) - zero;
            ivec y = requantize_saturating(x, &above);
            if (bends) {
                const ivec slope = slopes ? ivec_load(slopes + c) : ivec_splat((int32_t)op->slope);
                const ivec bent = requantize_saturating(x * slope, &below);
                y = ivec_select(x < 0, negates ? -bent : bent, y);
            }
            store_integers(to_int16, to, c, clamp(y, &l), n);
        }
    }
}
