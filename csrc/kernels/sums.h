/* Long sums that keep their precision. */
#pragma once

#include "kernel.h"

/* A sum of any length, in three stages: a float stops growing once it is far larger than its terms. */
typedef struct {
    vec recent, earlier, earliest;
    dim count;
} cascade;

INLINE void add_to(cascade *sum, vec x)
{
    enum { STAGE = 256 };
    sum->recent += x;
    if (__builtin_expect(++sum->count % STAGE, 1)) return;
    sum->earlier += sum->recent;
    sum->recent = vec_zero();
    if (sum->count % (STAGE * STAGE)) return;
    sum->earliest += sum->earlier;
    sum->earlier = vec_zero();
}

INLINE vec total_of(const cascade *sum) { return sum->recent + sum->earlier + sum->earliest; }
