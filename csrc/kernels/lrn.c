/* Local response normalisation: y = x * base^-beta, where base = k + alpha * (sum of x^2 over the window).
 *
 *   dx = dy * base^-beta - 2 alpha beta x * (sum over the window of the terms dy * x * base^(-beta - 1))
 *
 * Across channels a pixel needs no other, so one pass does it all, and may work in place. */
#include "kernel.h"
#include "simd/functions.h"

typedef struct {
    dim row_radius, col_radius, radius;
    float alpha, beta, k;
} settings;

#define SETTINGS(op) ((settings){op->row_radius, op->col_radius, op->channel_radius, (float)op->alpha, (float)op->beta, (float)op->k})

INLINE bool within_map(const settings *t) { return t->row_radius || t->col_radius; }

INLINE vec inverse_power(vec base, float beta)
{
    if (beta != 0.75f) return vec_exp(vec_log(base) * -beta);
    const vec root = vec_sqrt(base); /* the usual beta takes two roots, and no logarithm */
    return 1.0f / (root * vec_sqrt(root));
}

/* A line holds a value for each channel, between `radius` zeros on either side. */
INLINE dim line_length(const settings *t, dim channels) { return round_up(channels, VEC_LANES) + 2 * t->radius; }

INLINE vec sum_along(const float *line, dim channel, dim radius)
{
    vec sum = vec_load(line + channel);
    for (dim i = 1; i <= 2 * radius; i++) sum += vec_load(line + channel + i);
    return sum;
}

INLINE vec sum_around(const settings *t, const map *m, const span *s, dim channel, dim n, bool squared)
{
    vec sum = vec_zero();
    for (dim row = max(s->row - t->row_radius, 0); row < min(s->row + t->row_radius + 1, m->rows); row++)
        for (dim col = max(s->col - t->col_radius, 0); col < min(s->col + t->col_radius + 1, m->cols); col++) {
            const vec x = load(pixel(m, s->sample, row, col), channel, n);
            sum += squared ? x * x : x;
        }
    return sum;
}

INLINE void square_into(float *line, const settings *t, values x, dim channels)
{
    EACH_VECTOR(0, channels) {
        const vec value = load(x, c, n);
        vec_store(line + t->radius + c, value * value);
    }
}

INLINE vec base_at(const settings *t, const map *in, const span *s, const float *squares, dim channel, dim n)
{
    return t->k + t->alpha * (within_map(t) ? sum_around(t, in, s, channel, n, true) : sum_along(squares, channel, t->radius));
}

KERNEL(lrn)
{
    const settings t = SETTINGS(op);
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    float *squares = scratch(&op->lines, frame);
    memset(squares, 0, sizeof(float) * (size_t)line_length(&t, in.channels));
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        if (!within_map(&t)) square_into(squares, &t, x, in.channels);
        EACH_VECTOR(0, in.channels) store(y, c, load(x, c, n) * inverse_power(base_at(&t, &in, &s, squares, c, n), t.beta), n);
    }
}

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
