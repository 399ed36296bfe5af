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

#define filter_box FOR_ISA(timl_filter_box)
SHARED void filter_box(const filtering *f);
