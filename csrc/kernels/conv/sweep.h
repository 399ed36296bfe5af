/* What the convolutions share: a window sliding over a map, cut into boxes that stay in cache.
 *
 * Maps have no borders. A box's input is staged instead: copied to scratch with its zero padding, as floats,
 * with any pending BatchNorm and ReLU applied on the way. */
#pragma once

#include "kernels/pixels.h"

/* Along rows or cols: output i reads input i * stride + tap * dilation - padding, for each of `taps`,
 * times the stored weight at first_weight + tap * weight_step. */
typedef struct {
    dim outputs, taps, stride, dilation, padding;
    dim first_weight, weight_step;
} axis;

typedef struct {
    axis row, col;
    dim kernel_rows, kernel_cols; /* of the stored weights */
    dim output_offset, output_row_stride, output_col_stride;
} sweep;

/* For a >= 0. A small layer's divisions would take a tenth of its time, and most are by a power of two. */
INLINE dim quotient(dim a, dim b) { return b & (b - 1) ? (a < b ? 0 : a / b) : a >> __builtin_ctzll((unsigned long long)b); }

INLINE dim taps_of(const sweep *s) { return s->row.taps * s->col.taps; }

INLINE dim stored_tap(const sweep *s, dim tap)
{
    return (s->row.first_weight + tap / s->col.taps * s->row.weight_step) * s->kernel_cols +
           s->col.first_weight + tap % s->col.taps * s->col.weight_step;
}

INLINE dim common_divisor(dim a, dim b)
{
    for (dim rest; b; a = b, b = rest) rest = a % b;
    return a;
}

/* Backward, a strided convolution is one sweep for each phase of the stride that has a pixel. Forward there is one. */
INLINE dim phases_of(const timl_window *w, const map *output, bool backward)
{
    return backward ? min(w->row_stride, output->rows) * min(w->col_stride, output->cols) : 1;
}

#define sweep_of FOR_ISA(timl_sweep_of)
SHARED sweep sweep_of(const timl_window *window, const map *output, bool backward, dim phase);

/* The part of a forward sweep that the op is to make now. */
INLINE sweep within_band(sweep s, const timl_frame *frame)
{
    const range rows = band_of(s.row.outputs, frame);
    s.row.outputs = length(rows);
    s.row.padding -= rows.begin * s.row.stride;
    s.output_offset += rows.begin * s.output_row_stride;
    return s;
}

typedef struct {
    range samples, rows, cols;
} box;

INLINE dim pixels_of(const box *b) { return length(b->samples) * length(b->rows) * length(b->cols); }

INLINE pixel_block outputs_of(const sweep *s, const box *b, const map *output)
{
    const dim first = s->output_offset + b->samples.begin * output->sample_stride +
                      b->rows.begin * s->output_row_stride + b->cols.begin * s->output_col_stride;
    return (pixel_block){first, {length(b->samples), length(b->rows), length(b->cols)},
                         {output->sample_stride, s->output_row_stride, s->output_col_stride}};
}

#define count_boxes FOR_ISA(timl_count_boxes)
SHARED dim count_boxes(const sweep *s, const timl_blocking *most, dim samples);

#define box_at FOR_ISA(timl_box_at)
SHARED box box_at(const sweep *s, const timl_blocking *most, dim samples, dim index);

/* The input pixels that a box of outputs reads, which may reach outside the map. */
#define box_under FOR_ISA(timl_box_under)
SHARED box box_under(const sweep *s, const box *b);

typedef struct {
    const void *start;
    dim bytes;
} stretch;

INLINE stretch part_of_stretch(stretch whole, dim part, dim parts)
{
    const range bytes = part_of(whole.bytes, part, parts);
    return whole.bytes ? (stretch){(const char *)whole.start + bytes.begin, length(bytes)} : whole;
}

/* Asks for a stretch a little at each of so many turns, so that it arrives during the arithmetic. */
typedef struct {
    uintptr_t next, end, step;
} fetcher;

enum { CACHE_LINE = 64 };

INLINE fetcher fetcher_of(stretch s, dim turns)
{
    const uintptr_t start = (uintptr_t)s.start;
    return (fetcher){start, start + (uintptr_t)s.bytes, (uintptr_t)(s.bytes ? round_up(ceil_div(s.bytes, turns), CACHE_LINE) : 0)};
}

INLINE void fetch_more(fetcher *f)
{
    if (f->next >= f->end) return;
    for (const uintptr_t stop = f->next + f->step; f->next < stop; f->next += CACHE_LINE) __builtin_prefetch((const void *)f->next, 0, 2);
}

/* The memory from the first to the last pixel that a box reads, or writes: what to fetch ahead of it.
 * It is empty past the last box, and where the box is narrower than the map. */
#define input_of_box FOR_ISA(timl_input_of_box)
SHARED stretch input_of_box(const sweep *s, const timl_blocking *most, dim samples, dim index, const map *input);

#define output_of_box FOR_ISA(timl_output_of_box)
SHARED stretch output_of_box(const sweep *s, const timl_blocking *most, dim samples, dim index, const map *output);

/* Staged channel c is the map's channel c / repeat * step + first. */
typedef struct {
    dim repeat, step, first;
} fan;

/* Copies a box of pixels, which may reach outside the map, `pitch` apart. `fanned` is NULL where channels stay as
 * they are. Each pixel may be written up to the next whole vector. A plain map of floats may lie in planes. */
#define stage FOR_ISA(timl_stage_box)
SHARED void stage(const source *input, const box *pixels, range channels, const fan *fanned, float *staged, dim pitch);

/* The input under an output box, from the first window's corner. */
typedef struct {
    const float *data;
    dim sample_stride, row_stride, col_stride; /* between windows */
    dim row_tap, col_tap;                      /* between a window's taps */
} patch;

/* It is staged, unless `staged` is NULL. */
#define input_under FOR_ISA(timl_input_under)
SHARED patch input_under(const sweep *s, const box *b, const source *input, range channels, const fan *fanned, float *staged, dim pitch);

/* The offset of each window's corner in `under`. */
#define list_windows FOR_ISA(timl_list_windows)
SHARED void list_windows(const box *b, const patch *under, dim *offsets);

/* The offset of each of the box's pixels in the output. */
#define list_outputs FOR_ISA(timl_list_outputs)
SHARED void list_outputs(const sweep *s, const box *b, const map *output, dim *offsets);

/* The offset from a window's corner of each tap's first `channels` channels. */
#define list_taps FOR_ISA(timl_list_taps)
SHARED void list_taps(const sweep *s, const patch *under, dim channels, dim *offsets);

/* One group's weights, in panels: [outputs / 16][taps][inputs][16]. */
typedef struct {
    values values;
    dim inputs, panel;
} filter_bank;

INLINE filter_bank bank_of(values weights, dim taps, dim inputs, dim outputs, dim group)
{
    const dim panel = taps * inputs * TIML_PANEL;
    return (filter_bank){advance(weights, group * ceil_div(outputs, TIML_PANEL) * panel), inputs, panel};
}

INLINE dim weight_at(const filter_bank *bank, dim tap, dim input, dim output)
{
    return output / TIML_PANEL * bank->panel + (tap * bank->inputs + input) * TIML_PANEL + output % TIML_PANEL;
}

/* Writes one stored tap's weights as floats in panels: a row for each of `terms`, and `columns` across.
 * Terms are input channels and columns are outputs; `transposed` swaps them. */
#define pack_weights FOR_ISA(timl_pack_weights)
SHARED void pack_weights(const filter_bank *bank, bool transposed, dim tap, range terms, range columns, float *packed, dim panel);
