/* The part of a pooling window that lies inside the map. */
#pragma once

#include "integer.h"

typedef struct {
    const void *first;
    dim rows, cols;
    dim row_stride, col_stride;
    dim counted; /* the values that a mean divides by, which may include padding */
} window_values;

/* Halves round away from zero. Up to 2^23, the float quotient's whole part is exact. */
INLINE ivec divided(bool int16, ivec sum, dim count)
{
    const ivec negative = sum < 0, size = ivec_select(negative, -sum, sum) + (int32_t)(count / 2);
    const ivec quotient = VEC_LANES == 1 || count > (int16 ? 1 << 7 : 1 << 15)
                              ? size / (int32_t)count
                              : ivec_from(vec_from(size) / (float)count);
    return ivec_select(negative, -quotient, quotient);
}
