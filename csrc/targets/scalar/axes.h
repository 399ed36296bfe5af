/* A window's two axes. The kernels' inner loops run `across`, so an op may be `turned` to make that the longer one. */
#pragma once

#include "kernels/integer/integer.h"

/* The outputs from `first` to `end`, whose windows start `padding` before the input. Steps are in bytes. */
typedef struct {
    dim first, end, taps, stride, dilation, padding, size, in_step, out_step;
} window_axis;

INLINE dim inputs_under(const window_axis *a, dim outputs)
{
    return (outputs - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

ALWAYS_INLINE void find_axes(const timl_view *in, const timl_view *out, const timl_window *w, bool turned, range band,
                             window_axis *down, window_axis *across)
{
    window_axis *rows = turned ? across : down, *cols = turned ? down : across;
    const dim size = is_int16(in) ? 2 : 1;
    rows->first = band.begin;
    rows->end = band.end;
    rows->taps = w->rows;
    rows->stride = w->row_stride;
    rows->dilation = w->row_dilation;
    rows->padding = w->top;
    rows->size = in->rows;
    rows->in_step = in->row_stride * size;
    rows->out_step = out->row_stride * size;
    cols->first = 0;
    cols->end = out->cols;
    cols->taps = w->cols;
    cols->stride = w->col_stride;
    cols->dilation = w->col_dilation;
    cols->padding = w->left;
    cols->size = in->cols;
    cols->in_step = in->col_stride * size;
    cols->out_step = out->col_stride * size;
}
