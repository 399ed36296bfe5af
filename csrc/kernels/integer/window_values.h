/* The part of a pooling window that lies inside the map. */
#pragma once

#include "integer.h"

typedef struct {
    const void *first;
    dim rows, cols;
    dim row_stride, col_stride;
    dim counted; /* the values that a mean divides by, which may include padding */
} window_values;
