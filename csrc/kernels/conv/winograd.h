/* What the kernels of Winograd's method share: the layout of their scratch, and the lifting of inputs. */
#pragma once

#include "sweep.h"
#include "tile.h"
#include "winograd_transforms.h"
#include "zero_windows.h"

/* Keeps the positions of a square, which are written together, out of one another's cache sets. */
enum { SKEW = TIML_PANEL };

typedef struct {
    sweep sweep;
    dim size, positions;
    dim down, across, tiles, bands;
    dim inputs, outputs, strips; /* of one group */
    dim width;                   /* of a strip */
    dim depth, blocks;           /* input channels go in blocks of `depth` */
    /* Floats from one position to the next in: the lifted inputs, [block][position][tile][depth];
     * the filters, [position][panel][depth][16]; the outputs' side, [position][panel][tile][16]. */
    dim tile_position, filter_position, output_position;
    dim filter_panel, output_panel;
    float *lifted, *staged;
    dim pitch, most_staged;
    const dim *by_tile, *by_channel; /* offsets within one position of the lifted inputs */
} layout;

/* The part of a layout that concerns the filters. */
INLINE layout layout_of_filters(const timl_window *window, const timl_blocking *most, dim inputs, dim outputs)
{
    layout l = {.size = window->rows + OUTPUT_SIZE - 1, .inputs = inputs, .outputs = outputs, .width = most->width, .depth = most->depth};
    assert(window->rows == window->cols && (l.size == 6 || l.size == 8) && most->depth % VEC_LANES == 0);
    l.positions = l.size * l.size;
    l.strips = ceil_div(l.outputs, l.width);
    l.blocks = ceil_div(l.inputs, l.depth);
    l.filter_panel = l.depth * TIML_PANEL;
    l.filter_position = ceil_div(min(l.outputs, l.width), TIML_PANEL) * l.filter_panel + SKEW;
    return l;
}

/* Where a block's filters start, if all are kept. Strips are numbered through the groups. */
INLINE dim kept_at(const layout *l, dim strip, dim block) { return (strip * l->blocks + block) * l->positions * l->filter_position; }

static MAYBE_UNUSED layout layout_of(const timl_window *window, const timl_blocking *most, bool backward, dim groups, const map *input,
                                     const map *output, dim samples, float *lifted, float *staged, dim *tables)
{
    layout l = layout_of_filters(window, most, input->channels / groups, output->channels / groups);
    l.sweep = sweep_of(window, output, backward, 0);
    l.down = ceil_div(output->rows, OUTPUT_SIZE);
    l.across = ceil_div(output->cols, OUTPUT_SIZE);
    l.tiles = samples * l.down * l.across;
    l.bands = ceil_div(l.tiles, most->rows);
    const dim panels = ceil_div(min(l.outputs, l.width), TIML_PANEL);
    l.output_panel = most->rows * TIML_PANEL;
    l.tile_position = most->rows * l.depth + SKEW;
    l.output_position = panels * l.output_panel + SKEW;
    l.lifted = lifted;
    l.staged = staged;
    l.pitch = most->pitch;
    l.most_staged = most->cols;
    for (dim tile = 0; tile < most->rows; tile++) tables[tile] = tile * l.depth;
    for (dim channel = 0; channel < l.depth; channel++) tables[most->rows + channel] = channel;
    l.by_tile = tables;
    l.by_channel = tables + most->rows;
    return l;
}

/* The output pixels of `count` tiles side by side, which may overhang the map. */
INLINE box tile_box(const layout *l, dim tile, dim count)
{
    const dim line = tile / l->across, sample = line / l->down;
    const dim row = line % l->down * OUTPUT_SIZE, col = tile % l->across * OUTPUT_SIZE;
    return (box){{sample, sample + 1}, {row, row + OUTPUT_SIZE}, {col, col + count * OUTPUT_SIZE}};
}

/* Asks for the inputs that the next tile adds on the right. Six rows are too many streams for hardware. */
INLINE void fetch_inputs(int size, const map *m, const float *corner)
{
    UNROLL for (int row = 0; row < size; row++)
        UNROLL for (int col = 0; col < OUTPUT_SIZE; col++)
            __builtin_prefetch((const void *)((uintptr_t)corner + sizeof(float) * (uintptr_t)offset_in(m, 0, row, size + col)), 0, 2);
}

/* `blank`, unless NULL, gets each tile's outputs that see only zeros. Tiles inside a plain map need no staging. */
INLINE void lift_band(int size, const layout *l, const source *in, dim group, range band, dim *blank)
{
    const range channels = {group * l->inputs, (group + 1) * l->inputs};
    const dim position = l->tile_position;
    const bool is_readable = in->plain && !in->map.values.half && l->inputs % VEC_LANES == 0;
    for (dim tile = band.begin, count; tile < band.end; tile += count) {
        count = min(band.end - tile, l->across - tile % l->across);
        const box first = tile_box(l, tile, 1), square = box_under(&l->sweep, &first);
        const bool has_rows = is_readable && square.rows.begin >= 0 && square.rows.end <= in->map.rows;
        const bool is_inside = has_rows && square.cols.begin >= 0 && square.cols.end <= in->map.cols;
        count = min(count, is_inside ? (in->map.cols - square.cols.end) / OUTPUT_SIZE + 1 : has_rows ? 1 : l->most_staged);
        const box b = tile_box(l, tile, count);
        const patch under = input_under(&l->sweep, &b, in, channels, NULL, is_inside ? NULL : l->staged, l->pitch);
        for (dim i = 0; i < count; i++) {
            const float *corner = under.data + i * OUTPUT_SIZE * under.col_stride;
            for (dim block = 0; block < l->blocks; block++) {
                const float *from = corner + block * l->depth;
                float *to = l->lifted + block * l->positions * position + (tile + i - band.begin) * l->depth;
                EACH_VECTOR(0, min(l->depth, l->inputs - block * l->depth)) {
                    if (is_inside && c % TIML_PANEL == 0) fetch_inputs(size, &in->map, from + c);
                    transform_square(LIFT, size, size, false, false, from + c, under.row_stride, under.col_stride, to + c, size * position, position);
                }
            }
            if (blank) blank[tile + i - band.begin] = zero_windows(size, corner, under.row_stride, under.col_stride, l->inputs);
        }
    }
}

/* Asks for the weights that the next block will want in place of these: they are too many streams for hardware. */
INLINE void fetch_taps(int taps, const float *weights, dim tap_stride, dim ahead)
{
    if (!ahead) return;
    UNROLL for (int tap = 0; tap < taps; tap++)
        __builtin_prefetch((const void *)((uintptr_t)weights + sizeof(float) * (uintptr_t)(tap * tap_stride + ahead)), 0, 2);
}

/* Weights of `terms` input channels, with `tap_stride` between taps and `panel` between panels. */
INLINE void spread_filters(int size, const layout *l, const float *weights, dim tap_stride, dim panel, dim ahead, dim terms, dim width,
                           float *filters)
{
    const int kernel = size - OUTPUT_SIZE + 1;
    const dim position = l->filter_position;
    for (dim first = 0; first < width; first += TIML_PANEL)
        for (dim term = 0; term < terms; term++) {
            const float *from = weights + in_panels(first, panel) + term * TIML_PANEL;
            fetch_taps(kernel * kernel, from, tap_stride, ahead);
            EACH_VECTOR(0, min(width - first, TIML_PANEL))
                transform_square(SPREAD, size, kernel, true, false, from + c, kernel * tap_stride, tap_stride,
                                 filters + in_panels(first, l->filter_panel) + term * TIML_PANEL + c, size * position, position);
        }
}

/* Floats from a block of weights to the next in line. */
INLINE dim next_block(const layout *l, dim block, dim panel)
{
    return block + 1 < l->blocks ? l->filter_panel : in_panels(l->width, panel) - block * l->filter_panel;
}

/* Calls an inlined transform with its size as a constant. */
#define SIZED(function, l, ...) ((l)->size == 6 ? function(6, l, __VA_ARGS__) : function(8, l, __VA_ARGS__))

NOINLINE void lift_inputs(const layout *l, const source *in, dim group, range band, dim *blank)
{
    SIZED(lift_band, l, in, group, band, blank);
}
