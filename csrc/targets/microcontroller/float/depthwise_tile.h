/* The sums of a tile in which each output has one input of its own. */
#pragma once

#include "tiles.h"

/* A quad of channels, for a constant number of `pixels` from `first_pixel` on. */
ALWAYS_INLINE void sum_float_taps(float_tile *t, dim first_pixel, int pixels, dim channel, float *sums, dim n)
{
    quad totals[FLOAT_ROWS];
    UNROLL for (int p = 0; p < pixels; p++) totals[p] = quad_splat(0);
    const dim x_across = t->x_across, weights_across = t->weights_across;
    for (dim i = 0; i < t->down.taps; i++) {
        const float *w = t->weights + i * t->weights_down + channel;
        dim offset = i * t->x_down + channel, left = t->across.taps;
        ROLLED do
        {
            const quad weights = quad_load(w, n);
            UNROLL for (int p = 0; p < pixels; p++)
                totals[p] = quad_fma(quad_load(t->x[first_pixel + p] + offset, n), weights, totals[p], n);
            w += weights_across;
            offset += x_across;
        }
        while (--left);
    }
    UNROLL for (int p = 0; p < pixels; p++) quad_store(sums + (first_pixel + p) * SUMS_PITCH, totals[p], n);
}

ALWAYS_INLINE void add_products_by_lane(float *sums, const float *x, const float *w, dim n)
{
    quad_store(sums, quad_fma(quad_load(x, n), quad_load(w, n), quad_load(sums, n), n), n);
}

/* With something pending, each tap's inputs are staged. */
NOINLINE void add_staged_taps(float_tile *t, dim first, dim count)
{
    keep_this_call();
    for (dim i = 0; i < t->down.taps; i++)
        for (dim j = 0; j < t->across.taps; j++)
            for (dim done = 0; done < count; done += STAGED_FLOATS) {
                t = read_again(t);
                const dim taken = min(count - done, STAGED_FLOATS);
                const float *x[FLOAT_ROWS],
                    *w = t->weights + i * t->weights_down + j * t->weights_across + first + done;
                find_terms(t, i * t->x_down + j * t->x_across, first + done, taken, x);
#define ADD_STAGED_QUAD(c, n) add_products_by_lane(t->sums + p * SUMS_PITCH + done + c, x[p] + c, w + c, n)
                for (dim p = 0; p < t->pixels; p++) EACH_QUAD(taken, ADD_STAGED_QUAD);
            }
}

ALWAYS_INLINE void sum_float_taps_of_pixels(float_tile *t, dim channel, float *sums, dim n)
{
    if (FLOAT_ROWS > 1 && t->pixels == FLOAT_ROWS)
        sum_float_taps(t, 0, FLOAT_ROWS, channel, sums, n);
    else
        ROLLED for (dim p = 0; p < t->pixels; p++) sum_float_taps(t, p, 1, channel, sums, n);
}

/* All channels count as one group. */
NOINLINE void add_float_taps(float_tile *t, dim group, dim first, dim count)
{
    keep_this_call();
    (void)group;
    if (!t->pending.plain) {
        add_staged_taps(t, first, count);
        return;
    }
#define SUM_TAPS(c, n) sum_float_taps_of_pixels(t, first + c, t->sums + c, n)
    EACH_QUAD(count, SUM_TAPS);
}
