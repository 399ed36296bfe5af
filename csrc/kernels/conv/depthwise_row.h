/* The arithmetic of a depthwise convolution. A run of outputs along a row shares the inputs that it loads. */
#pragma once

#include "activating.h"
#include "sweep.h"

/* One axis of a box. Output i reads input first + i * stride + tap * dilation, unless that is outside 0 .. size. */
typedef struct {
    dim outputs, taps, stride, dilation, first, size;
    dim window_step, tap_step, output_step, weight_step; /* in floats */
} course;

/* Offsets are from a pointer, which stays inside its buffer. Each of `planes` has an input and weights of its own. */
typedef struct {
    course down, across;
    const float *input, *weights;
    dim input_offset, output_offset; /* of the first window's corner, and of its output */
    dim planes, input_plane, weight_plane;
    dim channels, readable; /* whole vectors may be read up to there */
    const sink *output;
    dim output_channel;
    const activation *activation; /* after the sink, or NULL */
    stretch upcoming;             /* memory that will be needed next, to fetch meanwhile */
} filtering;

/* For one sample's box, read where it lies, to pixels that are `pitch` apart. The weights have `filters` for each tap.
 */
INLINE filtering filtering_in_place(const sweep *s, const box *b, const map *in, dim filters, dim pitch)
{
    const box under = box_under(s, b);
    const axis row = s->row, col = s->col;
    const dim top = under.rows.begin, left = under.cols.begin, cols = length(b->cols);
    return (filtering){
        .down = {length(b->rows), row.taps, row.stride, row.dilation, top, in->rows, row.stride * in->row_stride,
                 row.dilation * in->row_stride, cols * pitch, col.taps * filters},
        .across = {cols, col.taps, col.stride, col.dilation, left, in->cols, col.stride * in->col_stride,
                   col.dilation * in->col_stride, pitch, filters},
        .input = in->values.data,
        .input_offset = offset_in(in, b->samples.begin, top, left),
        .planes = 1,
    };
}

#define filter_box FOR_ISA(timl_filter_box)
SHARED void filter_box(const filtering *f);
