/* Where an LSTM's gates lie, and the function of its cell. */
#pragma once

#include "kernels/pointwise/activation.h"

typedef struct {
    dim input, forget, candidate, output; /* offsets among the gates */
    dim output_peephole;
} gate_order;

INLINE gate_order order_of(dim units, bool cifg)
{
    const dim forget = cifg ? 0 : units;
    return (gate_order){0, forget, forget + units, forget + 2 * units, forget + units};
}

/* The usual function stays inline, even where `activate` does not. */
ALWAYS_INLINE vec squash_floats(dim function, vec x) { return __builtin_expect(function == TIML_TANH, 1) ? vec_tanh(x) : activate(function, x, vec_zero()); }
