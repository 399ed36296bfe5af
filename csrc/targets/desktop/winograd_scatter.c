/* The gradient of a convolution's input, by the scatter form of Winograd's method.
 *
 * Its tiles cover the output's gradient, so they are fewer than the gather form's where the output is the smaller map.
 * Each gives a square that overlaps its neighbours'. So a band is `blocking.samples` whole samples, and a sample's
 * squares are added up in `staged`. */
#include "kernels/training/spread_gradient.h"

INLINE void scatter_sample(int size, const layout *l, const float *sums, dim width, const timl_window *window,
                           const sink *out, dim sample, dim channel)
{
    const dim rows = l->down * OUTPUT_SIZE + size - OUTPUT_SIZE, cols = l->across * OUTPUT_SIZE + size - OUTPUT_SIZE;
    const dim line = cols * VEC_LANES, position = l->output_position;
    EACH_VECTOR(0, width)
    {
        memset(l->staged, 0, sizeof(float) * (size_t)(rows * line));
        for (dim tile = 0; tile < l->down * l->across; tile++) {
            float *corner = l->staged + OUTPUT_SIZE * (tile / l->across * line + tile % l->across * VEC_LANES);
            transform_square(SCATTER, size, size, false, true, sums + tile * TIML_PANEL + in_panels(c, l->output_panel),
                             size * position, position, corner, line, VEC_LANES);
        }
        const epilogue e = epilogue_at(out, channel + c, n);
        const float *inside = l->staged + window->top * line + window->left * VEC_LANES;
        for (dim row = 0; row < out->map.rows; row++)
            for (dim col = 0; col < out->map.cols; col++)
                finish(&e, offset_in(&out->map, sample, row, col), vec_load(inside + row * line + col * VEC_LANES));
    }
}

/* Leaves in `sums` the products of `tiles` with one strip of the weights, turned round. */
static void multiply_strip(const layout *l, const filter_bank *bank, dim tiles, range columns, float *packed,
                           float *filters, float *sums)
{
    const dim taps = taps_of(&l->sweep);
    product p = {.rows = tiles,
                 .width = length(columns),
                 .a_rows = l->by_tile,
                 .a_depth = l->by_channel,
                 .b_panel = l->filter_panel,
                 .sums_stride = TIML_PANEL,
                 .sums_panel = l->output_panel};
    for (dim block = 0; block < l->blocks; block++) {
        const range terms = {block * l->depth, min((block + 1) * l->depth, l->inputs)};
        for (dim tap = 0; tap < taps; tap++)
            pack_weights(bank, true, tap, terms, columns, packed + tap * l->filter_panel, taps * l->filter_panel);
        SIZED(spread_filters, l, packed, l->filter_panel, taps * l->filter_panel, 0, length(terms), p.width, filters);
        p.depth = length(terms);
        p.resume = block > 0;
        for (dim position = 0; position < l->positions; position++) {
            p.a = l->lifted + (block * l->positions + position) * l->tile_position;
            p.b = filters + position * l->filter_position;
            p.sums = sums + position * l->output_position;
            multiply(&p);
        }
    }
}

KERNEL(winograd_scatter)
{
    const map gradient = map_of(&op->input.map, frame);
    const sink out = sink_of(&op->output, frame);
    const map tiled = {.rows = gradient.rows, .cols = gradient.cols, .channels = out.map.channels};
    const layout l = layout_of(&op->window, &op->blocking, false, op->groups, &gradient, &tiled, frame->samples,
                               scratch(&op->tiles, frame), scratch(&op->staged, frame), scratch(&op->tables, frame));
    const values weights = map_of(&op->weights, frame).values;
    float *sums = scratch(&op->partial, frame);
    const dim bands = ceil_div(frame->samples, op->blocking.samples), tiles = l.down * l.across;
    const range units = shard_of(bands * op->groups, frame);
    for (dim unit = units.begin; unit < units.end; unit++) {
        const dim group = unit % op->groups;
        const range samples = part_of(frame->samples, unit / op->groups, bands);
        const range band = {samples.begin * tiles, samples.end * tiles};
        const filter_bank bank = bank_of(weights, taps_of(&l.sweep), l.outputs, l.inputs, group);
        for (dim block = 0; block < l.blocks; block++)
            SIZED(spread_gradient, &l, &gradient, band, group * l.inputs + block * l.depth,
                  min(l.depth, l.inputs - block * l.depth), l.lifted + block * l.positions * l.tile_position, l.depth,
                  TIML_PANEL, l.tile_position);
        for (dim column = 0; column < l.outputs; column += l.width) {
            const range columns = {column, min(column + l.width, l.outputs)};
            multiply_strip(&l, &bank, length(band), columns, scratch(&op->packed, frame), scratch(&op->filters, frame),
                           sums);
            for (dim sample = samples.begin; sample < samples.end; sample++)
                SIZED(scatter_sample, &l, sums + (sample - samples.begin) * tiles * TIML_PANEL, length(columns),
                      &op->window, &out, sample, group * l.outputs + column);
        }
    }
}
