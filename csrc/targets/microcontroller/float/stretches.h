/* Cuts an axis of a convolution's output into stretches, whose windows have the same taps inside the input. So a
 * tile's pixels share their weights, and no term is spent on padding. */
#pragma once

#include "kernels/windows/inside.h"

typedef struct {
    dim taps, stride, dilation, padding;
    dim inputs;
    range outputs;
} conv_axis;

typedef struct {
    dim first, count, spacing;                /* its outputs */
    dim tap, taps, tap_spacing;               /* those of their taps that are inside */
    dim input, input_by_tap, input_by_output; /* under the first tap of the first output, and how that moves */
} stretch;

/* Moves on to the next stretch, or to the first after one whose `count` is 0. Says whether there is one. */
typedef bool stretch_finder(const conv_axis *axis, stretch *s);

/* The maps of a convolution, with the `rows` of its output that are to be made. */
typedef struct {
    const timl_window *window;
    const timl_view *in, *out;
    range rows;
} conv_shape;

/* These two keep an axis off the stack while its stretch is worked on. */
NOINLINE bool next_rows(const conv_shape *shape, stretch_finder *next, stretch *s)
{
    const timl_window *w = shape->window;
    return next(&(conv_axis){w->rows, w->row_stride, w->row_dilation, w->top, shape->in->rows, shape->rows}, s);
}

NOINLINE bool next_cols(const conv_shape *shape, stretch_finder *next, stretch *s)
{
    const timl_window *w = shape->window;
    const range cols = {0, shape->out->cols};
    return next(&(conv_axis){w->cols, w->col_stride, w->col_dilation, w->left, shape->in->cols, cols}, s);
}

NOINLINE bool next_stretch(const conv_axis *axis, stretch *s)
{
    s->first = s->count ? s->first + s->count : axis->outputs.begin;
    if (s->first >= axis->outputs.end) return false;
    const dim origin = s->first * axis->stride - axis->padding, reach = (axis->taps - 1) * axis->dilation;
    const inside_taps inside = taps_inside(origin, axis->taps, axis->dilation, axis->inputs);
    const dim whole_windows = inside.count == axis->taps ? (axis->inputs - 1 - origin - reach) / axis->stride + 1 : 1;
    s->count = min(whole_windows, axis->outputs.end - s->first);
    s->spacing = s->tap_spacing = 1;
    s->tap = inside.tap;
    s->taps = inside.count;
    s->input = inside.input;
    s->input_by_tap = axis->dilation;
    s->input_by_output = axis->stride;
    return true;
}
