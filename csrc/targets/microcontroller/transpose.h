/* As simd/transpose.h, a value at a time. */
#pragma once

#include "vec.h"

INLINE void transpose(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols)
{
    for (dim row = 0; row < rows; row++)
        for (dim col = 0; col < cols; col++) to[col * to_step + row] = from[row * from_step + col];
}

INLINE void take_alternate(const float *from, float *to, dim count)
{
    for (dim i = 0; i < count; i++) to[i] = from[2 * i];
}
