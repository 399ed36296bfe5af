/* Walks a float convolution's output in tiles of a few pixels by SUMS_PITCH outputs, whose sums are on the stack.
 *
 * The weight of output o, tap t and a group's input i is at o * output_step + t * tap_step + i. */
#pragma once

#include "operands.h"
#include "stretches.h"

/* If the input has anything pending, a pixel has only 8 sums, and the rest of their room holds its staged terms. */
enum { STAGED_FLOATS = SUMS_PITCH - 8 };

typedef struct {
    float sums[FLOAT_ROWS * SUMS_PITCH];
    dim pixels;
    const float *x[FLOAT_ROWS];                         /* each pixel's first tap, */
    dim y[FLOAT_ROWS];                                  /* and its offset in the output */
    const float *weights;                               /* of that tap */
    stretch down, across;                               /* the rows and the cols that the pixels are among */
    dim sample, row, col;                               /* the next pixel there */
    dim x_down, x_across, weights_down, weights_across; /* from tap to tap */
    dim inputs, outputs;                                /* of a group */
    dim output_step;
    const float *input;
    pending_affine pending;
    float *output;
    const float *scale, *shift, *addend;
    float_bounds bounds;
} float_tile;

/* Adds the terms of `count` outputs of a group to the sums, from the group's output `first` on. */
typedef void tile_summer(float_tile *t, dim group, dim first, dim count);

ALWAYS_INLINE void finish_quad(const float_tile *t, const float *sums, dim channel, dim n)
{
    const float_bounds bounds = t->bounds;
    const float *addend = t->addend;
    const bool has_scale = t->scale;
    const quad scale = has_scale ? quad_load(t->scale + channel, n) : quad_splat(1);
    const quad shift = t->shift ? quad_load(t->shift + channel, n) : quad_splat(0);
    ROLLED for (dim p = 0; p < t->pixels; p++, sums += SUMS_PITCH) {
        const dim place = t->y[p] + channel;
        quad y = quad_load(sums, n);
        if (has_scale) y = quad_multiply(y, scale);
        y = quad_add(y, shift);
        if (addend) y = quad_add(y, quad_load(addend + place, n));
        quad_store(t->output + place, quad_clamp(y, &bounds), n);
    }
}

NOINLINE void finish_tile(const float_tile *t, dim channel, dim count)
{
    keep_this_call();
#define FINISH_QUAD(c, n) finish_quad(t, t->sums + c, channel + c, n)
    EACH_QUAD(count, FINISH_QUAD);
}

NOINLINE void clear_sums(float_tile *t, dim count)
{
    ROLLED for (dim c = 0; c < count; c += 4) {
        /* The compiler would else call memset, which small C libraries do a byte at a time. */
        float *sums = (float *)unforeseen((uintptr_t)(t->sums + c));
        UNROLL for (int p = 0; p < FLOAT_ROWS; p++) quad_store(sums + p * SUMS_PITCH, quad_splat(0), 4);
    }
}

/* All the outputs of the tile's pixels. */
ALWAYS_INLINE void make_pixels(float_tile *t, dim groups, tile_summer *add_terms)
{
    for (dim group = 0; group < groups; group++)
        for (dim first = 0, count; first < t->outputs; first += count) {
            count = min(t->outputs - first, t->pending.plain ? SUMS_PITCH : SUMS_PITCH - STAGED_FLOATS);
            clear_sums(t, count);
            if (t->down.taps && t->across.taps) add_terms(t, group, first, count);
            finish_tile(t, group * t->outputs + first, count);
        }
}

/* The four ops that walk in tiles have the same fields. */
typedef struct {
    const timl_source *input;
    const timl_sink *output;
    const timl_window *window;
    const float *weights;
    dim groups, output_step, tap_step;
} float_conv;

#define FLOAT_CONV_OF(op, frame, groups) \
    (&(float_conv){&(op)->input, &(op)->output, &(op)->window, start_of((op)->weights, frame), groups, \
                   (op)->output_step, (op)->tap_step})

NOINLINE void start_tiles(float_tile *t, const timl_source *input, const timl_sink *output, const timl_frame *frame)
{
    find_pending(&t->pending, input, frame);
    t->input = floats_of(&input->map, frame);
    t->output = floats_of(&output->map, frame);
    t->scale = floats_of(&output->scale, frame);
    t->shift = floats_of(&output->shift, frame);
    t->addend = floats_of(&output->addend, frame);
    t->bounds = float_bounds_of(output->low, output->high);
}

ALWAYS_INLINE void start_stretches(float_tile *t, const float_conv *job)
{
    const dim cols = job->window->cols;
    t->weights = job->weights + (t->down.tap * cols + t->across.tap) * job->tap_step;
    t->x_down = t->down.input_by_tap * job->input->map.row_stride;
    t->x_across = t->across.input_by_tap * job->input->map.col_stride;
    t->weights_down = t->down.tap_spacing * cols * job->tap_step;
    t->weights_across = t->across.tap_spacing * job->tap_step;
    t->sample = t->row = t->col = 0;
}

/* Gives the tile the next few pixels of its stretches, in any sample, and says whether there were any. */
NOINLINE bool take_pixels(float_tile *t, const conv_shape *shape, const timl_frame *frame)
{
    keep_this_call();
    const timl_view *in = shape->in, *out = shape->out;
    const dim x_step = t->across.input_by_output * in->col_stride, y_step = t->across.spacing * out->col_stride;
    dim pixels = 0;
    while (pixels < FLOAT_ROWS && t->sample < frame->samples) {
        dim x = t->sample * in->sample_stride + t->across.input * in->col_stride + t->col * x_step;
        dim y = t->sample * out->sample_stride + t->across.first * out->col_stride + t->col * y_step;
        x += (t->down.input + t->row * t->down.input_by_output) * in->row_stride;
        y += (t->down.first + t->row * t->down.spacing) * out->row_stride;
        const dim count = min(FLOAT_ROWS - pixels, t->across.count - t->col);
        ROLLED for (const dim end = pixels + count; pixels < end; pixels++, x += x_step, y += y_step) {
            t->x[pixels] = t->input + x;
            t->y[pixels] = y;
        }
        t->col += count;
        if (t->col < t->across.count) break;
        t->col = 0;
        if (++t->row < t->down.count) continue;
        t->row = 0;
        t->sample++;
    }
    t->pixels = pixels;
    /* Spare rows repeat the first, so that each has an address. */
    for (dim p = pixels; pixels && p < FLOAT_ROWS; p++) t->x[p] = t->x[0];
    return pixels;
}

ALWAYS_INLINE void convolve_in_tiles(const float_conv *job, const timl_frame *frame, stretch_finder *next,
                                     tile_summer *add_terms)
{
    const timl_view *in = &job->input->map, *out = &job->output->map;
    const conv_shape shape = {job->window, in, out, band_of(out->rows, frame)};
    float_tile t;
    start_tiles(&t, job->input, job->output, frame);
    t.inputs = in->channels / job->groups;
    t.outputs = out->channels / job->groups;
    t.output_step = job->output_step;
    for (t.down.count = 0; next_rows(&shape, next, &t.down);)
        for (t.across.count = 0; next_cols(&shape, next, &t.across);) {
            start_stretches(&t, job);
            while (take_pixels(&t, &shape, frame)) make_pixels(&t, job->groups, add_terms);
        }
}

/* The same tile. The compiler then reads its fields where they are used, and keeps no copies of them on the stack. */
ALWAYS_INLINE float_tile *read_again(float_tile *t) { return (float_tile *)unforeseen((uintptr_t)t); }

/* Points x at the terms that lie `offset` past each pixel's first tap, from `channel` on. If anything is pending, those
 * are copies, of `count` terms, which must be at most STAGED_FLOATS. */
ALWAYS_INLINE void find_terms(float_tile *t, dim offset, dim channel, dim count, const float **x)
{
    UNROLL for (int p = 0; p < FLOAT_ROWS; p++) x[p] = t->x[p] + offset + channel;
    if (__builtin_expect(t->pending.plain, 1)) return;
    ROLLED for (dim p = 0; p < t->pixels; p++) {
        float *staged = t->sums + (p + 1) * SUMS_PITCH - STAGED_FLOATS;
        stage_floats(&t->pending, channel, x[p], staged, count);
        x[p] = staged;
    }
}
