/* Walks the terms of a weight gradient: for each tap, the lines of output pixels at which it lies inside the input. */
#pragma once

#include "operands.h"
#include "stretches.h"

/* With anything pending, so many pixels by so many channels of the input are staged at once. Without an FPU,
 * the routines for floats need some of that stack. */
enum { STAGED_PIXELS = 4, STAGED_CHANNELS = FLOAT_ROWS > 1 ? 8 : 4 };

typedef struct {
    const float *x, *dy; /* at the first pixel */
    dim x_step, dy_step, pixels;
    dim channel, channels; /* those that x has, which may run on through the taps of a row */
    float *sums;           /* of that tap */
    dim inputs, outputs;   /* of a group */
    dim output_step;
} pixel_line;

typedef void line_summer(const pixel_line *line);

/* The two ops have the same fields. */
typedef struct {
    const timl_source *input;
    const timl_view *gradient;
    const timl_window *window;
    float *sums;
    dim groups, output_step, tap_step;
    bool joins_taps; /* a line may have several, where they adjoin */
} float_conv_gradient;

#define FLOAT_CONV_GRADIENT_OF(op, frame, groups, joins_taps) \
    (&(float_conv_gradient){&(op)->input, &(op)->gradient, &(op)->window, start_of((op)->sums, frame), groups, (op)->output_step, \
                            (op)->tap_step, joins_taps})

/* Gives a line to `add_line` in staged pieces, each within one group. */
ALWAYS_INLINE void add_staged_line(const pixel_line *line, const pending_affine *pending, line_summer *add_line)
{
    float staged[STAGED_PIXELS * STAGED_CHANNELS];
    pixel_line piece;
    piece.x = staged;
    piece.x_step = STAGED_CHANNELS;
    piece.dy_step = line->dy_step;
    piece.sums = line->sums;
    piece.inputs = line->inputs;
    piece.outputs = line->outputs;
    piece.output_step = line->output_step;
    for (dim first = 0; first < line->pixels; first += STAGED_PIXELS)
        for (dim c = 0; c < line->channels; c += STAGED_CHANNELS) {
            piece.dy = line->dy + first * line->dy_step;
            piece.pixels = min(line->pixels - first, STAGED_PIXELS);
            piece.channel = line->channel + c;
            piece.channels = min(line->channels - c, STAGED_CHANNELS);
            for (dim p = 0; p < piece.pixels; p++)
                stage_floats(pending, piece.channel, line->x + (first + p) * line->x_step + c,
                             staged + p * STAGED_CHANNELS, piece.channels);
            add_line(&piece);
        }
}

/* One axis of a block of pixels. */
typedef struct {
    dim count, x_step, dy_step;
} line_axis;

ALWAYS_INLINE void put_longer_first(line_axis *first, line_axis *second)
{
    if (first->count >= second->count) return;
    const line_axis longer = *second;
    *second = *first;
    *first = longer;
}

NOINLINE void sum_along_lines(const float_conv_gradient *job, const timl_frame *frame, line_summer *add_line)
{
    keep_this_call();
    const timl_view *in = &job->input->map, *out = job->gradient;
    const float *input = floats_of(in, frame), *gradient = floats_of(out, frame);
    pending_affine pending;
    find_pending(&pending, job->input, frame);
    pixel_line line;
    line.inputs = in->channels / job->groups;
    line.outputs = out->channels / job->groups;
    line.output_step = job->output_step;
    const timl_window *w = job->window;
    const conv_shape shape = {w, in, out, {0, out->rows}};
    const dim x_down = w->row_dilation * in->row_stride, x_across = w->col_dilation * in->col_stride;
    const bool joins_taps = job->joins_taps && pending.plain && x_across == line.inputs && job->tap_step == line.inputs;
    stretch down, across;
    for (down.count = 0; next_rows(&shape, next_stretch, &down);)
        for (across.count = 0; next_cols(&shape, next_stretch, &across);) {
            /* Lines run along the block's longest axis. */
            line_axis along = {across.count, w->col_stride * in->col_stride, out->col_stride};
            line_axis middle = {down.count, w->row_stride * in->row_stride, out->row_stride};
            line_axis outer = {frame->samples, in->sample_stride, out->sample_stride};
            put_longer_first(&along, &middle);
            put_longer_first(&along, &outer);
            const dim run = joins_taps ? across.taps : 1;
            line.pixels = along.count;
            line.x_step = along.x_step;
            line.dy_step = along.dy_step;
            line.channels = run * line.inputs;
            const float *x = input + down.input * in->row_stride + across.input * in->col_stride;
            const float *dy = gradient + down.first * out->row_stride + across.first * out->col_stride;
            for (dim index = 0; index < outer.count * middle.count; index++) {
                const dim a = index / middle.count, b = index % middle.count;
                line.dy = dy + a * outer.dy_step + b * middle.dy_step;
                for (dim i = 0; i < down.taps; i++)
                    for (dim j = 0; j < across.taps; j += run)
                        for (line.channel = 0; line.channel < in->channels; line.channel += line.inputs) {
                            line.x =
                                x + a * outer.x_step + b * middle.x_step + i * x_down + j * x_across + line.channel;
                            line.sums = job->sums + ((down.tap + i) * w->cols + across.tap + j) * job->tap_step;
                            if (pending.plain)
                                add_line(&line);
                            else
                                add_staged_line(&line, &pending, add_line);
                        }
            }
        }
}
