#pragma once

#include "functions.h"
#include "kernels/kernel.h"

/* softmax(x) = exp(x - largest) / sum. */
typedef struct {
    float largest, sum;
} normaliser;

INLINE normaliser normaliser_of(values x, dim channels)
{
    vec largest = vec_splat(-INFINITY), sum = vec_zero();
    EACH_VECTOR(0, channels) largest = vec_max(largest, vec_select(ivec_first_n(n), load(x, c, n), largest));
    const float peak = vec_largest(largest, channels);
    EACH_VECTOR(0, channels) sum += vec_where(ivec_first_n(n), vec_exp(load(x, c, n) - peak));
    return (normaliser){peak, vec_sum(sum)};
}

INLINE vec probability(normaliser z, vec x) { return vec_exp(x - z.largest) / z.sum; }
