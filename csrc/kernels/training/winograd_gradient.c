/* The gradient of a convolution's weights, by Winograd's method. */
#include "spread_gradient.h"

INLINE void gather_filters(int size, const layout *l, const float *filters, dim terms, dim width, float *sums, dim panel, dim ahead)
{
    const int kernel = size - OUTPUT_SIZE + 1;
    const dim position = l->filter_position, tap_stride = l->inputs * TIML_PANEL;
    for (dim first = 0; first < width; first += TIML_PANEL)
        for (dim term = 0; term < terms; term++) {
            float *to = sums + in_panels(first, panel) + term * TIML_PANEL;
            fetch_taps(kernel * kernel, to, tap_stride, ahead);
            EACH_VECTOR(0, min(width - first, TIML_PANEL))
                transform_square(GATHER, size, kernel, true, true, filters + in_panels(first, l->filter_panel) + term * TIML_PANEL + c,
                                 size * position, position, to + c, kernel * tap_stride, tap_stride);
        }
}

KERNEL(winograd_gradient)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame);
    const layout l = layout_of(&op->window, &op->blocking, false, op->groups, &in.map, &gradient, frame->samples,
                               scratch(&op->tiles, frame), scratch(&op->staged, frame), scratch(&op->tables, frame));
    float *spread_out = scratch(&op->packed, frame), *filters = scratch(&op->filters, frame);
    const dim copies = op->blocking.copies, copy = frame->shard % copies;
    const values sums = {copy_of(&op->sums, frame, copy), false};
    const range bands = part_of(l.bands, copy, copies);
    const range units = part_of(op->groups * l.strips, frame->shard / copies, frame->shards / copies);

    product p = {.a_rows = l.by_channel, .a_depth = l.by_tile, .b_panel = l.output_panel,
                 .sums_stride = TIML_PANEL, .sums_panel = l.filter_panel};
    for (dim index = bands.begin; index < bands.end; index++) {
        const range band = part_of(l.tiles, index, l.bands);
        p.depth = length(band);
        for (dim unit = units.begin; unit < units.end;) {
            const dim group = unit / l.strips;
            const filter_bank bank = bank_of(sums, taps_of(&l.sweep), l.inputs, l.outputs, group);
            lift_inputs(&l, &in, group, band, NULL);
            for (dim column = unit % l.strips * l.width; column < l.outputs && unit < units.end; column += l.width, unit++) {
                p.width = min(l.width, l.outputs - column);
                SIZED(spread_gradient, &l, &gradient, band, group * l.outputs + column, p.width, spread_out, TIML_PANEL, l.output_panel, l.output_position);
                for (dim block = 0; block < l.blocks; block++) {
                    float *weights = (float *)bank.values.data + in_panels(column, bank.panel) + block * l.filter_panel;
                    p.rows = min(l.depth, l.inputs - block * l.depth);
                    for (dim position = 0; position < l.positions; position++) {
                        p.a = l.lifted + (block * l.positions + position) * l.tile_position;
                        p.b = spread_out + position * l.output_position;
                        p.sums = filters + position * l.filter_position;
                        /* Rows are channels here, so the tile reads its inputs in no order that hardware foresees. */
                        p.upcoming = share_to_fetch(p.a + l.tile_position, (dim)sizeof(float) * p.depth * l.depth, 0, 1, p.width);
                        multiply(&p);
                    }
                    SIZED(gather_filters, &l, filters, p.rows, p.width, weights, bank.panel, next_block(&l, block, bank.panel));
                }
            }
        }
    }
}
