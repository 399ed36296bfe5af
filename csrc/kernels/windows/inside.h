/* Which of a window's taps lie inside the map. */
#pragma once

#include "kernels/kernel.h"

/* Along one axis: `count` taps from `tap` on, the first of which is over `input`. */
typedef struct {
    dim tap, count, input;
} inside_taps;

INLINE inside_taps taps_inside(dim origin, dim taps, dim dilation, dim size)
{
    if (origin >= 0 && origin + (taps - 1) * dilation < size) return (inside_taps){0, taps, origin};
    const dim first = ceil_div(max(-origin, 0), dilation), end = min(ceil_div(max(size - origin, 0), dilation), taps);
    return first < end ? (inside_taps){first, end - first, origin + first * dilation} : (inside_taps){0, 0, 0};
}

INLINE inside_taps rows_under(const timl_window *w, dim row, dim rows)
{
    return taps_inside(row * w->row_stride - w->top, w->rows, w->row_dilation, rows);
}

INLINE inside_taps cols_under(const timl_window *w, dim col, dim cols)
{
    return taps_inside(col * w->col_stride - w->left, w->cols, w->col_dilation, cols);
}
