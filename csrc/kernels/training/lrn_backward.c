/* Backward through local response normalisation:
 *
 *   dx = dy * base^-beta - 2 alpha beta x * (sum over the window of the terms dy * x * base^(-beta - 1)) */
#include "kernels/windows/lrn.h"

/* Within a map, the terms are a map of their own, which a second pass sums. */
KERNEL(lrn_terms)
{
    const settings t = SETTINGS(op);
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    for (span s = first_span(&in, frame); s.left > 0; next_span(&s, &in))
        EACH_VECTOR(s.begin, s.end) {
            const vec base = t.k + t.alpha * sum_around(&t, &in, &s, c, n, true);
            store(at(&out, &s), c, load(at(&gradient, &s), c, n) * load(at(&in, &s), c, n) * inverse_power(base, t.beta) / base, n);
        }
}

KERNEL(lrn_backward)
{
    const settings t = SETTINGS(op);
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    const map out = map_of(&op->output, frame), term_map = map_of(&op->terms, frame);
    const dim line = line_length(&t, in.channels);
    float *squares = scratch(&op->lines, frame), *terms = squares + line, *direct = terms + line;
    memset(squares, 0, sizeof(float) * (size_t)(2 * line));
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const float *x = at(&in, &s).data, *dy = at(&gradient, &s).data;
        float *dx = at(&out, &s).data;
        if (!within_map(&t)) square_into(squares, &t, (values){(void *)x, false}, in.channels);
        EACH_VECTOR(0, in.channels) {
            const vec base = base_at(&t, &in, &s, squares, c, n), scaled = vec_load_n(dy + c, n) * inverse_power(base, t.beta);
            vec_store(direct + c, scaled);
            vec_store_n(terms + t.radius + c, scaled * vec_load_n(x + c, n) / base, n);
        }
        EACH_VECTOR(0, in.channels) {
            const vec sum = within_map(&t) ? sum_around(&t, &term_map, &s, c, n, false) : sum_along(terms, c, t.radius);
            vec_store_n(dx + c, vec_load(direct + c) - 2 * t.alpha * t.beta * vec_load_n(x + c, n) * sum, n);
        }
    }
}
