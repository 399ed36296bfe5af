/* The mean and the spread of a channel, from parts. */
#pragma once

#include "chunks.h"

/* A mean, and the sum of squared distances from it. Merging these never subtracts large sums. */
typedef struct {
    vec mean, squares;
} moments;

/* With no count, moments must be zero. */
INLINE moments merged(moments a, vec a_count, moments b, vec b_count)
{
    const vec share = b_count / vec_max(vec_splat(1), a_count + b_count), distance = b.mean - a.mean;
    return (moments){a.mean + distance * share, a.squares + b.squares + distance * (distance * (share * a_count))};
}

/* Distances from the chunk's first pixel are small, so one pass over them is accurate. */
ALWAYS_INLINE moments moments_of(const chunk *x, dim channel, dim n)
{
    const float share = 1.0f / (float)x->count;
    const vec origin = read_chunk(x, 0, channel, n);
    vec sum = vec_zero(), square = vec_zero();
    for (dim i = 1; i < x->count; i++) {
        const vec distance = read_chunk(x, i, channel, n) - origin;
        sum += distance;
        square = vec_fma(distance, distance, square);
    }
    return (moments){origin + sum * share, square - sum * sum * share};
}
