/* Gathers the terms of a window into a line. */
#pragma once

#include "bytes.h"
#include "kernels/integer/integer.h"

/* In one comparison. */
INLINE bool is_within(dim index, dim size) { return (uint32_t)index < (uint32_t)size; }

/* `from` is the first of the group's channels, at the map's first pixel. */
NOINLINE void im2col(const timl_view *in, const timl_window *w, int32_t zero, const int8_t *from, dim inputs, dim row,
                     dim col, int8_t *line)
{
    keep_this_call();
    const dim size = is_int16(in) ? 2 : 1, left = col * w->col_stride - w->left;
    const bool is_one_run = w->col_dilation == 1 && in->col_stride == inputs && left >= 0 && left + w->cols <= in->cols;
    const dim runs = is_one_run ? 1 : w->cols, count = (is_one_run ? w->cols * inputs : inputs) * size;
    for (dim i = 0, y = row * w->row_stride - w->top; i < w->rows; i++, y += w->row_dilation)
        for (dim j = 0, x = left; j < runs; j++, x += w->col_dilation, line += count)
            if (is_within(y, in->rows) && is_within(x, in->cols))
                move_few_bytes(line, from + (y * in->row_stride + x * in->col_stride) * size, count);
            else
                fill_bytes(line, zero, count);
}
