/* The windows and the powers of local response normalisation. */
#pragma once

#include "functions.h"
#include "kernels/kernel.h"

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
