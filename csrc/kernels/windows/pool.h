/* Where a pooling window lies. */
#pragma once

#include "kernels/kernel.h"

enum { SMALL_WINDOW = 256 };

typedef struct {
    dim origin;
    range inside; /* the window's part within the map */
    dim counted;  /* what a mean divides by */
} extent;

INLINE extent extent_of(dim output, dim kernel, dim stride, dim before, dim after, dim size, bool count_padding)
{
    const dim origin = output * stride - before;
    const range inside = {max(origin, 0), min(origin + kernel, size)};
    return (extent){origin, inside, count_padding ? min(origin + kernel, size + after) - origin : length(inside)};
}

INLINE extent rows_of(const timl_window *w, dim row, const map *input, bool count_padding)
{
    return extent_of(row, w->rows, w->row_stride, w->top, w->bottom, input->rows, count_padding);
}

INLINE extent cols_of(const timl_window *w, dim col, const map *input, bool count_padding)
{
    return extent_of(col, w->cols, w->col_stride, w->left, w->right, input->cols, count_padding);
}
