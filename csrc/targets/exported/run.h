/* What a step of training is told, and what it gives back. */
#pragma once

#include "frame.h"

/* One loss: the factor on it and on its gradient, and its sums. */
typedef struct {
    float scale, sum, hits;
} timl_loss_sums;

struct timl_run {
    uint64_t seed, step;
    timl_int first_sample, top;
    timl_loss_sums *losses;
    timl_rule rule;
    float lr, weight_decay, beta1, beta2, eps;
    bool stopped; /* a loss was not finite */
};

INLINE float not_a_number(void) { return (volatile float_bits){.bits = 0x7fc00000}.real; }
INLINE bool is_finite(float x) { return MAGNITUDE_BITS(x) < INFINITY_BITS; }

INLINE bool are_finite(const void *floats, dim count)
{
    for (dim i = 0; i < count; i++)
        if (!is_finite(((const float *)floats)[i])) return false;
    return true;
}
