/* Where an LSTM's gates lie. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    dim input, forget, candidate, output; /* offsets among the gates */
    dim output_peephole;
} gate_order;

INLINE gate_order order_of(dim units, bool cifg)
{
    const dim forget = cifg ? 0 : units;
    return (gate_order){0, forget, forget + units, forget + 2 * units, forget + units};
}
