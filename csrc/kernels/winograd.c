/* Convolution by Winograd's method, for 3x3 and 5x5 kernels at stride 1, in all three directions.
 *
 * A band of `blocking.rows` tiles is transformed, multiplied and transformed back while it is in cache.
 * Weights are transformed a block at a time as they are needed, so no copy of them outlives the op. */
#include "sweep.h"
#include "tile.h"
#include "winograd_transforms.h"
#include "zero_windows.h"

/* Keeps the positions of a square, which are written together, out of one another's cache sets. */
enum { SKEW = TIML_PANEL };
enum { FEW_TILES = 16 };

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

static layout layout_of(const timl_window *window, const timl_blocking *most, bool backward, dim groups, const map *input,
                        const map *output, dim samples, float *lifted, float *staged, dim *tables)
{
    layout l = {.sweep = sweep_of(window, output, backward, 0), .size = window->rows + OUTPUT_SIZE - 1};
    assert(window->rows == window->cols && (l.size == 6 || l.size == 8) && most->depth % VEC_LANES == 0);
    l.positions = l.size * l.size;
    l.down = ceil_div(output->rows, OUTPUT_SIZE);
    l.across = ceil_div(output->cols, OUTPUT_SIZE);
    l.tiles = samples * l.down * l.across;
    l.bands = ceil_div(l.tiles, most->rows);
    l.inputs = input->channels / groups;
    l.outputs = output->channels / groups;
    l.width = most->width;
    l.strips = ceil_div(l.outputs, l.width);
    l.depth = most->depth;
    l.blocks = ceil_div(l.inputs, l.depth);
    const dim panels = ceil_div(min(l.outputs, l.width), TIML_PANEL);
    l.filter_panel = l.depth * TIML_PANEL;
    l.output_panel = most->rows * TIML_PANEL;
    l.tile_position = most->rows * l.depth + SKEW;
    l.filter_position = panels * l.filter_panel + SKEW;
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

/* The share of a block of weights that one position's product fetches. */
INLINE wanted share_of_taps(const layout *l, uintptr_t weights, dim tap_stride, dim panel, dim position)
{
    const dim parts = l->size == 6 ? 4 : 2, tap = position / parts, bytes = sizeof(float), part = l->filter_panel / parts;
    if (tap >= taps_of(&l->sweep)) return (wanted){0};
    return (wanted){weights + (uintptr_t)(bytes * (tap * tap_stride + position % parts * part)), bytes * part, bytes * panel};
}

/* Floats from a block of weights to the next in line. */
INLINE dim next_block(const layout *l, dim block, dim panel)
{
    return block + 1 < l->blocks ? l->filter_panel : in_panels(l->width, panel) - block * l->filter_panel;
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
static __attribute__((noinline)) void sum_directly(const layout *l, const output_strip *s, dim tile, dim first, vec square[][OUTPUT_SIZE])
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

/* Reads the band's gradient in squares, with zeros where a tile overhangs the map. */
INLINE void spread_gradient(int size, const layout *l, const map *gradient, range band, dim channel, dim width, float *to)
{
    const dim position = l->output_position;
    for (dim tile = band.begin; tile < band.end; tile++, to += TIML_PANEL) {
        const box b = tile_box(l, tile, 1);
        const dim rows = gradient->rows - b.rows.begin, cols = gradient->cols - b.cols.begin;
        const float *corner = (const float *)pixel(gradient, b.samples.begin, b.rows.begin, b.cols.begin).data + channel;
        EACH_VECTOR(0, width) {
            vec square[OUTPUT_SIZE][OUTPUT_SIZE];
            UNROLL for (int row = 0; row < OUTPUT_SIZE; row++)
                UNROLL for (int col = 0; col < OUTPUT_SIZE; col++)
                    square[row][col] = row < rows && col < cols ? vec_load_n(corner + offset_in(gradient, 0, row, col) + c, n) : vec_zero();
            transform_square(SPREAD, size, OUTPUT_SIZE, false, false, (const float *)square, OUTPUT_SIZE * VEC_LANES, VEC_LANES,
                             to + in_panels(c, l->output_panel), size * position, position);
        }
    }
}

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

/* Calls an inlined transform with its size as a constant. */
#define SIZED(function, l, ...) ((l)->size == 6 ? function(6, l, __VA_ARGS__) : function(8, l, __VA_ARGS__))

static __attribute__((noinline)) void lift_inputs(const layout *l, const source *in, dim group, range band, dim *blank)
{
    SIZED(lift_band, l, in, group, band, blank);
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
            p.width = min(l.width, l.outputs - column);
            for (dim block = 0; block < l.blocks; block++) {
                const range terms = {block * l.depth, min((block + 1) * l.depth, l.inputs)};
                const float *from = packed;
                dim ahead = 0, tap_stride = l.filter_panel, panel = taps * l.filter_panel;
                if (packed) {
                    for (dim tap = 0; tap < taps; tap++)
                        pack_weights(&bank, op->backward, stored_tap(&l.sweep, tap), terms, (range){column, column + p.width},
                                     packed + tap * tap_stride, panel);
                } else {
                    from = (const float *)bank.values.data + in_panels(column, bank.panel) + terms.begin * TIML_PANEL;
                    tap_stride = l.inputs * TIML_PANEL;
                    panel = bank.panel;
                    ahead = next_block(&l, block, panel);
                }
                /* With few tiles the weights are the bulk, and memory would be idle during the products. */
                const bool streams = ahead && p.rows <= FEW_TILES;
                SIZED(spread_filters, &l, from, tap_stride, panel, streams ? 0 : ahead, length(terms), p.width, filters);
                p.depth = length(terms);
                p.resume = block > 0;
                for (dim position = 0; position < l.positions; position++) {
                    p.a = l.lifted + (block * l.positions + position) * l.tile_position;
                    p.b = filters + position * l.filter_position;
                    p.sums = sums + position * l.output_position;
                    p.upcoming = streams ? share_of_taps(&l, (uintptr_t)from + sizeof(float) * (uintptr_t)ahead, tap_stride, panel, position)
                                         : share_to_fetch(p.a + l.tile_position, (dim)sizeof(float) * p.rows * l.depth, 0, 1, p.width);
                    multiply(&p);
                }
            }
            const output_strip strip = {&in, bank, op->backward, group, column, filters};
            SIZED(gather_outputs, &l, sums, band, blank, &out, &strip, p.width);
        }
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
                SIZED(spread_gradient, &l, &gradient, band, group * l.outputs + column, p.width, spread_out);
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
