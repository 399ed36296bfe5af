/* Sets floats to zero. */
#pragma once

#include "kernels/kernel.h"

INLINE void clear_floats(float *to, dim count)
{
    keep_this_call();
    /* The C libraries of small processors set a byte at a time, so the compiler must not see a memset in this loop. */
    for (; VEC_LANES == 1 && count >= 8; count -= 8) {
        const float zero = vec_lane(vec_with_bits(ivec_splat((int32_t)unforeseen(0))), 0);
        UNROLL for (int i = 0; i < 8; i++) *to++ = zero;
    }
    memset(to, 0, sizeof(float) * (size_t)count);
}
