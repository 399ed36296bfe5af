/* Convolution by Winograd's method, for 3x3 and 5x5 kernels at stride 1, forward and turned round.
 *
 * A band of `blocking.rows` tiles is transformed, multiplied and transformed back while it is in cache.
 * Unless their filters are kept, weights are transformed a block at a time as they are needed: for each band, or only
 * for the first if the scratch holds them all. */
#include "totals.h"
#include "winograd_few_tiles.h"

enum { FEW_TILES = 16 };

/* The share of a block of weights that one position's product fetches. */
INLINE wanted share_of_taps(const layout *l, uintptr_t weights, dim tap_stride, dim panel, dim position)
{
    const dim parts = l->size == 6 ? 4 : 2, tap = position / parts, bytes = sizeof(float), part = l->filter_panel / parts;
    if (tap >= taps_of(&l->sweep)) return (wanted){0};
    return (wanted){weights + (uintptr_t)(bytes * (tap * tap_stride + position % parts * part)), bytes * part, bytes * panel};
}

/* One strip of a group's outputs, with all that their direct sums need. */
typedef struct {
    const source *input;
    filter_bank bank;
    bool backward;
    dim group, column;
    float *packed; /* room for a panel of one block of weights */
} output_strip;

/* The transforms spread a NaN or an infinity over a whole tile, and may overflow where a direct sum does not.
 * Such a tile is summed again, for the vector of outputs from `first` on. */
NOINLINE void sum_directly(const layout *l, const output_strip *s, dim tile, dim first, vec square[][OUTPUT_SIZE])
{
    const box b = tile_box(l, tile, 1);
    const range channels = {s->group * l->inputs, (s->group + 1) * l->inputs};
    const patch under = input_under(&l->sweep, &b, s->input, channels, NULL, l->staged, l->pitch);
    const dim lane = first % TIML_PANEL, panel = s->column + first - lane, kernel = l->sweep.col.taps;
    const range columns = {panel, min(panel + TIML_PANEL, l->outputs)};
    memset(square, 0, OUTPUT_SIZE * sizeof *square);
    for (dim tap = 0; tap < taps_of(&l->sweep); tap++)
        for (dim block = 0; block < l->blocks; block++) {
            const range terms = {block * l->depth, min((block + 1) * l->depth, l->inputs)};
            pack_weights(&s->bank, s->backward, stored_tap(&l->sweep, tap), terms, columns, s->packed, l->filter_panel);
            const float *x = under.data + tap / kernel * under.row_tap + tap % kernel * under.col_tap + terms.begin;
            for (int row = 0; row < OUTPUT_SIZE; row++, x += under.row_stride) {
                vec sums[OUTPUT_SIZE];
                memcpy(sums, square[row], sizeof sums);
                for (dim term = 0; term < length(terms); term++) {
                    const vec weights = vec_load(s->packed + term * TIML_PANEL + lane);
                    UNROLL for (int col = 0; col < OUTPUT_SIZE; col++)
                        sums[col] = vec_fma(vec_splat(x[col * under.col_stride + term]), weights, sums[col]);
                }
                memcpy(square[row], sums, sizeof sums);
            }
        }
}

/* Whether one of the first n channels is not finite. Each of a tile's inputs has a part in some corner of its outputs. */
INLINE bool is_spoiled(vec square[][OUTPUT_SIZE], dim n)
{
    enum { LAST = OUTPUT_SIZE - 1 };
    const vec corners = (square[0][0] + square[0][LAST]) + (square[LAST][0] + square[LAST][LAST]);
    return vec_nonzero_bits(corners - corners) & ((UINT64_C(1) << min(n, VEC_LANES)) - 1);
}

INLINE void gather_outputs(int size, const layout *l, const float *sums, range band, const dim *blank, const sink *output,
                           const output_strip *strip, dim width)
{
    const sink out = *output;
    const dim position = l->output_position, channel = strip->group * l->outputs + strip->column;
    for (dim tile = band.begin; tile < band.end; tile++, sums += TIML_PANEL) {
        const box b = tile_box(l, tile, 1);
        const dim rows = min(OUTPUT_SIZE, out.map.rows - b.rows.begin), cols = min(OUTPUT_SIZE, out.map.cols - b.cols.begin);
        const dim corner = offset_in(&out.map, b.samples.begin, b.rows.begin, b.cols.begin);
        EACH_VECTOR(0, width) {
            vec square[OUTPUT_SIZE][OUTPUT_SIZE];
            transform_square(GATHER, size, OUTPUT_SIZE, false, false, sums + in_panels(c, l->output_panel), size * position,
                             position, (float *)square, OUTPUT_SIZE * VEC_LANES, VEC_LANES);
            if (__builtin_expect(is_spoiled(square, n), 0)) sum_directly(l, strip, tile, c, square);
            for (dim left = blank[tile - band.begin]; left; left &= left - 1) {
                const int place = __builtin_ctz((unsigned)left);
                square[place / OUTPUT_SIZE][place % OUTPUT_SIZE] = vec_zero();
            }
            const epilogue e = epilogue_at(&out, channel + c, n);
            for (dim row = 0; row < rows; row++)
                for (dim col = 0; col < cols; col++) {
                    const dim offset = corner + offset_in(&out.map, 0, row, col);
                    finish(&e, offset, square[row][col]);
                    const dim ahead = offset + channel + c + 2 * OUTPUT_SIZE * out.map.col_stride;
                    __builtin_prefetch((const void *)((uintptr_t)out.map.values.data + sizeof(float) * (uintptr_t)ahead), 1);
                }
        }
    }
}

static void total_band(const timl_totals *totals, const timl_frame *frame, const layout *l, range band, const map *out, range channels)
{
    for (dim tile = band.begin, count; tile < band.end; tile += count) {
        count = min(band.end - tile, l->across - tile % l->across);
        box b = tile_box(l, tile, count);
        b.rows.end = min(b.rows.end, out->rows);
        b.cols.end = min(b.cols.end, out->cols);
        total_up(totals, frame, out, outputs_of(&l->sweep, &b, out), channels);
    }
}

KERNEL(winograd)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const layout l = layout_of(&op->window, &op->blocking, op->backward, op->groups, &in.map, &out.map, frame->samples,
                               scratch(&op->tiles, frame), scratch(&op->staged, frame), scratch(&op->tables, frame));
    const dim taps = taps_of(&l.sweep);
    float *packed = scratch(&op->packed, frame), *filters = scratch(&op->filters, frame), *sums = scratch(&op->partial, frame);
    const values weights = map_of(&op->weights, frame).values;
    dim *blank = scratch(&op->blank, frame);
    const float *kept = address(&op->kept, frame);
    begin_totals(&op->totals, frame);

    product p = {.a_rows = l.by_tile, .a_depth = l.by_channel, .b_panel = l.filter_panel,
                 .sums_stride = TIML_PANEL, .sums_panel = l.output_panel};
    const range units = shard_of(l.bands * op->groups * l.strips, frame);
    for (dim unit = units.begin; unit < units.end;) {
        const dim group = unit / l.strips % op->groups;
        const range band = part_of(l.tiles, unit / l.strips / op->groups, l.bands);
        const filter_bank bank = bank_of(weights, taps, op->backward ? l.outputs : l.inputs, op->backward ? l.inputs : l.outputs, group);
        lift_inputs(&l, &in, group, band, blank);
        p.rows = length(band);
        for (dim column = unit % l.strips * l.width; column < l.outputs && unit < units.end; column += l.width, unit++) {
            const bool has_filters = kept || (op->holds_filters && unit - units.begin >= op->groups * l.strips);
            p.width = min(l.width, l.outputs - column);
            for (dim block = 0; block < l.blocks; block++) {
                const range terms = {block * l.depth, min((block + 1) * l.depth, l.inputs)};
                const float *from = packed;
                dim ahead = 0, tap_stride = l.filter_panel, panel = taps * l.filter_panel;
                if (packed && !has_filters) {
                    for (dim tap = 0; tap < taps; tap++)
                        pack_weights(&bank, op->backward, stored_tap(&l.sweep, tap), terms, (range){column, column + p.width},
                                     packed + tap * tap_stride, panel);
                } else if (!has_filters) {
                    from = (const float *)bank.values.data + in_panels(column, bank.panel) + terms.begin * TIML_PANEL;
                    tap_stride = l.inputs * TIML_PANEL;
                    panel = bank.panel;
                    ahead = next_block(&l, block, panel);
                }
                if (VEC_LANES == 16 && op->in_registers) {
                    const float *lifted = l.lifted + block * l.positions * l.tile_position;
                    multiply_few_tiles(&l, (few_tiles){from, lifted, sums, tap_stride, length(terms), p.rows, ahead, block > 0}, p.width, panel);
                    continue;
                }
                /* With few tiles the weights are the bulk, and memory would be idle during the products. */
                const bool streams = ahead && p.rows <= FEW_TILES;
                const dim place = kept_at(&l, group * l.strips + column / l.width, block);
                float *own = op->holds_filters ? filters + l.filter_panel + place : filters; /* sum_directly has the first panel */
                const float *spread_out = kept ? kept + place : own;
                if (!has_filters) SIZED(spread_filters, &l, from, tap_stride, panel, streams ? 0 : ahead, length(terms), p.width, own);
                p.depth = length(terms);
                p.resume = block > 0;
                for (dim position = 0; position < l.positions; position++) {
                    p.a = l.lifted + (block * l.positions + position) * l.tile_position;
                    p.b = spread_out + position * l.filter_position;
                    p.sums = sums + position * l.output_position;
                    p.upcoming = streams ? share_of_taps(&l, (uintptr_t)from + sizeof(float) * (uintptr_t)ahead, tap_stride, panel, position)
                                         : share_to_fetch(p.a + l.tile_position, (dim)sizeof(float) * p.rows * l.depth, 0, 1, p.width);
                    multiply(&p);
                }
            }
            const output_strip strip = {&in, bank, op->backward, group, column, filters};
            SIZED(gather_outputs, &l, sums, band, blank, &out, &strip, p.width);
            total_band(&op->totals, frame, &l, band, &out.map, (range){group * l.outputs + column, group * l.outputs + column + p.width});
        }
    }
}
