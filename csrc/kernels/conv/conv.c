/* Direct convolution forward and turned round. A Linear layer is a 1x1 convolution of one pixel a sample. */
#include "conv.h"

#include "activating.h"
#include "totals.h"
#include "zones.h"

enum { CACHED_WEIGHTS = 1 << 16 };

/* Packs terms of the flattened (tap, channel) axis, which may span several taps. */
static void pack_terms(const filter_bank *bank, const sweep *s, bool transposed, dim channels, range terms,
                       range columns, float *packed, dim panel)
{
    for (dim term = terms.begin, count; term < terms.end; term += count, packed += count * TIML_PANEL) {
        const dim channel = term % channels;
        count = min(terms.end - term, channels - channel);
        pack_weights(bank, transposed, stored_tap(s, term / channels), (range){channel, channel + count}, columns, packed, panel);
    }
}

/* A gate multiplies the input's channels, but the weights are fewer. */
static void gate_terms(const float *gate, dim terms, dim width, float *packed)
{
    for (dim column = 0; column < width; column += TIML_PANEL)
        for (dim term = 0; term < terms; term++, packed += TIML_PANEL)
            EACH_VECTOR(0, TIML_PANEL) vec_store(packed + c, vec_load(packed + c) * gate[term]);
}

static void conv_sweep(const timl_conv_op *op, const timl_frame *frame, const source *in, const sink *out, const sweep *s,
                       values weights, bool alone)
{
    const timl_blocking *most = &op->blocking;
    const dim inputs = in->map.channels / op->groups, outputs = out->map.channels / op->groups;
    const dim depth = taps_of(s) * inputs, strips = ceil_div(outputs, TILE_WIDTH);
    const dim blocks = max(ceil_div(depth, most->depth), 1);
    const dim most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *terms = pixels + most_pixels;
    float *packed = scratch(&op->packed, frame);

    product p = {.a_rows = windows, .c_rows = pixels, .sums = scratch(&op->partial, frame),
                 .sums_panel = TIML_PANEL};
    sparsity marked = sparsity_in(&op->marks, &op->segments, frame);
    p.sums_stride = marked.marks ? SPARSE_WIDTH : TILE_WIDTH;
    const range units = part_of(count_boxes(s, most, frame->samples) * op->groups * strips, frame->shard, alone ? 1 : frame->shards);
    const bool streams_weights = depth * out->map.channels > CACHED_WEIGHTS;
    const map saved = map_of(&op->totals.saved.map, frame); /* fetching it gains more than fetching the next input */
    patch listed = {.col_tap = -1};
    for (dim unit = units.begin; unit < units.end;) {
        const dim group = unit / strips % op->groups;
        const box b = box_at(s, most, frame->samples, unit / strips / op->groups);
        const range channels = {group * inputs, (group + 1) * inputs};
        const patch under = input_under(s, &b, in, channels, NULL, scratch(&op->staged, frame), most->pitch);
        list_windows(&b, &under, windows);
        list_outputs(s, &b, &out->map, pixels);
        if (under.row_tap != listed.row_tap || under.col_tap != listed.col_tap) list_taps(s, &under, inputs, terms);
        listed = under;
        const filter_bank bank = bank_of(weights, s->kernel_rows * s->kernel_cols, op->backward ? outputs : inputs,
                                         op->backward ? inputs : outputs, group);
        p.a = under.data;
        p.rows = pixels_of(&b);
        const dim index = unit / strips / op->groups;
        const stretch next = saved.values.data ? output_of_box(s, most, frame->samples, index, &saved)
                                               : input_of_box(s, most, frame->samples, index + 1, &in->map);
        const range columns = {unit % strips * TILE_WIDTH, min(outputs, (unit % strips + units.end - unit) * TILE_WIDTH)};
        p.depth = depth;
        p.a_depth = terms;
        const bool skips = marked.marks && choose_skipping(&p, blocks, &marked);
        unit += ceil_div(length(columns), TILE_WIDTH);
        for (dim column = columns.begin; column < columns.end; column += p.width) {
            sparsity unread = marked;
            p.width = strip_width(columns.end - column, skips);
            p.output_channel = group * outputs + column;
            for (dim block = 0; block < blocks; block++) {
                const range part = part_of(depth, block, blocks);
                const bool last = block == blocks - 1;
                p.depth = length(part);
                p.a_depth = terms + part.begin;
                p.resume = block > 0;
                p.output = last ? out : NULL;
                p.c_rows = last ? pixels : NULL;
                if (packed) {
                    p.b = packed;
                    p.b_panel = p.depth * TIML_PANEL;
                    pack_terms(&bank, s, op->backward, inputs, part, (range){column, column + p.width}, packed, p.b_panel);
                    const float *gate = copy_of(&op->gate, frame, b.samples.begin);
                    if (gate) gate_terms(gate + part.begin, p.depth, p.width, packed);
                } else {
                    p.b = (const float *)bank.values.data + in_panels(column, bank.panel) + part.begin * TIML_PANEL;
                    p.b_panel = bank.panel;
                }
                if (streams_weights && !packed) {
                    const dim ahead = last ? in_panels(round_up(p.width, TIML_PANEL), bank.panel) - part.begin * TIML_PANEL : p.depth * TIML_PANEL;
                    p.upcoming = (wanted){(uintptr_t)p.b + (uintptr_t)(FLOAT * ahead), FLOAT * p.depth * TIML_PANEL, FLOAT * bank.panel};
                } else {
                    p.upcoming = share_to_fetch(next.start, next.bytes, (column / TILE_WIDTH) * blocks + block, strips * blocks, p.width);
                }
                multiply_either(&p, skips, &unread);
            }
        }
        const range made = {group * outputs + columns.begin, group * outputs + columns.end};
        if (op->activates) activate_listed(ACTIVATION_OF(op, frame), out->map.values.data, pixels, p.rows, made);
        total_up(&op->totals, frame, &out->map, outputs_of(s, &b, &out->map), made);
    }
}

/* With `by_outputs`, a Linear layer's weights stay with one core each in all three directions. Backward, each
 * shard then gives a partial gradient, as a pixel of the output. */
KERNEL(conv)
{
    source in = source_of(&op->input, frame);
    sink out = sink_of(&op->output, frame);
    values weights = map_of(&op->weights, frame).values;
    begin_totals(&op->totals, frame);
    if (op->by_outputs) {
        const range own = own_outputs(in.map.channels, frame);
        assert(op->backward && in.plain && out.map.cols == frame->shards && length(own) > 0);
        in.map.values = advance(in.map.values, own.begin);
        in.map.channels = length(own);
        out.map.values = pixel(&out.map, 0, 0, frame->shard);
        out.map.cols = 1;
        weights = advance(weights, own.begin * out.map.channels);
    }
    for (dim phase = 0; phase < phases_of(&op->window, &out.map, op->backward); phase++) {
        const sweep s = within_band(sweep_of(&op->window, &out.map, op->backward, phase), frame);
        sweep zone = s;
        for (dim row = 0; row < s.row.outputs; row += zone.row.outputs)
            for (dim col = 0; col < s.col.outputs; col += zone.col.outputs) {
                if (op->in_zones) zone = zone_at(s, &in.map, row, col);
                conv_sweep(op, frame, &in, &out, &zone, weights, op->by_outputs);
            }
    }
}
