/* Direct convolution in all three directions. A Linear layer is a 1x1 convolution of one pixel a sample. */
#include "optimizer.h"
#include "sparse.h"
#include "sweep.h"

enum { FLOAT = sizeof(float), CACHED_WEIGHTS = 1 << 16 };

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

INLINE sparsity sparsity_in(const timl_view *marks, const timl_view *segments, const timl_frame *frame)
{
    float *packed = scratch(segments, frame);
    return (sparsity){1, false, scratch(marks, frame), packed, packed ? packed + SEGMENT * SPARSE_WIDTH : NULL};
}

INLINE void multiply_either(const product *p, bool skips, sparsity *s)
{
    if (skips && fills_a_sparse_strip(p->width))
        multiply_sparse(p, s);
    else
        multiply(p);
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
        const stretch next = input_of_box(s, most, frame->samples, unit / strips / op->groups + 1, &in->map);
        const range columns = {unit % strips * TILE_WIDTH, min(outputs, (unit % strips + units.end - unit) * TILE_WIDTH)};
        p.depth = depth;
        p.a_depth = terms;
        const bool skips = marked.marks && mark_terms(p, blocks, &marked);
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
    }
}

/* The output channels whose weights a shard reads going forward. */
static range own_outputs(dim outputs, const timl_frame *frame)
{
    const range strips = shard_of(ceil_div(outputs, TILE_WIDTH), frame);
    return (range){strips.begin * TILE_WIDTH, min(strips.end * TILE_WIDTH, outputs)};
}

/* With `by_outputs`, a Linear layer's weights stay with one core each in all three directions. Backward, each
 * shard then gives a partial gradient, as a pixel of the output. */
KERNEL(conv)
{
    source in = source_of(&op->input, frame);
    sink out = sink_of(&op->output, frame);
    values weights = map_of(&op->weights, frame).values;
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
        conv_sweep(op, frame, &in, &out, &s, weights, op->by_outputs);
    }
}

static void pack_gradient(const float *gradient, const dim *pixels, dim count, dim width, float *packed)
{
    for (dim i = 0; i < count; i++)
        EACH_VECTOR(0, width)
            vec_store(packed + in_panels(c, count * TIML_PANEL) + i * TIML_PANEL, vec_load_n(gradient + pixels[i] + c, n));
}

/* The tile's tables swap roles: rows are (tap, input channel), and the sum runs over pixels.
 * With a learner, one box holds the whole batch, and each finished block updates its weights at once. */
KERNEL(conv_gradient)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame);
    const sweep s = sweep_of(&op->window, &gradient, false, 0);
    const dim inputs = in.map.channels / op->groups, outputs = gradient.channels / op->groups, taps = taps_of(&s);
    const range own = op->by_outputs ? own_outputs(outputs, frame) : (range){0, outputs};
    const dim strips = ceil_div(length(own), TILE_WIDTH), blocks = ceil_div(inputs, most->depth);
    const dim most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels;
    dim *terms = pixels + most_pixels, *weight_rows = terms + taps * most->depth;
    float *packed = scratch(&op->packed, frame), *partial = scratch(&op->partial, frame);
    const learner learn = partial ? learner_of(&op->learner, frame) : (learner){0};

    const dim copy = frame->shard % most->copies, panel = taps * inputs * TIML_PANEL;
    const range boxes = part_of(count_boxes(&s, most, frame->samples), copy, most->copies);
    const range units = part_of(op->groups * blocks * strips, frame->shard / most->copies, op->by_outputs ? 1 : frame->shards / most->copies);
    assert(frame->shards % most->copies == 0 && (!partial || (taps == 1 && boxes.end == 1)));

    product p = {.a_rows = terms, .a_depth = windows, .b = packed};
    sparsity marked = sparsity_in(&op->marks, &op->segments, frame);
    assert(!marked.marks || (taps == 1 && !partial));
    for (dim index = boxes.begin; index < boxes.end; index++) {
        const box b = box_at(&s, most, frame->samples, index);
        list_outputs(&s, &b, &gradient, pixels);
        p.depth = pixels_of(&b);
        p.b_panel = p.depth * TIML_PANEL;
        const stretch next_input = input_of_box(&s, most, frame->samples, index + 1, &in.map);
        const stretch next_gradient = output_of_box(&s, most, frame->samples, index + 1, &gradient);
        for (dim unit = units.begin; unit < units.end;) {
            const dim group = unit / strips / blocks, first = unit / strips % blocks * most->depth;
            const dim count = min(most->depth, inputs - first), first_unit = unit;
            const range channels = {group * inputs + first, group * inputs + first + count};
            const patch under = input_under(&s, &b, &in, channels, NULL, scratch(&op->staged, frame), most->pitch);
            list_windows(&b, &under, windows);
            list_taps(&s, &under, count, terms);
            for (dim tap = 0; tap < taps; tap++)
                for (dim i = 0; i < count; i++) weight_rows[tap * count + i] = (tap * inputs + i) * TIML_PANEL;
            p.a = under.data;
            p.rows = taps * count;
            p.c_rows = weight_rows;
            const dim start = own.begin + unit % strips * TILE_WIDTH, end = min(own.end, start + (units.end - unit) * TILE_WIDTH);
            marked.step = p.depth > 1 ? windows[1] - windows[0] : 0;
            const bool skips = marked.marks && marked.step > 1 && mark_terms(p, 1, &marked);
            for (dim column = start; column < end; column += p.width, unit = first_unit + ceil_div(column - start, TILE_WIDTH)) {
                const dim weight = group * ceil_div(outputs, TIML_PANEL) * panel + in_panels(column, panel) + first * TIML_PANEL;
                p.width = strip_width(end - column, skips);
                pack_gradient((const float *)gradient.values.data + group * outputs + column, pixels, p.depth, p.width, packed);
                p.resume = !partial;
                p.sums = partial ? partial : copy_of(&op->sums, frame, copy) + weight;
                p.sums_panel = partial ? count * TIML_PANEL : panel;
                if (!partial) {
                    const dim turn = unit - units.begin, turns = length(units);
                    const stretch *next = turns == 1 || turn < turns / 2 ? &next_input : &next_gradient;
                    const dim first_turn = next == &next_input ? 0 : turns / 2, last_turn = next == &next_input ? max(turns / 2, 1) : turns;
                    p.upcoming = share_to_fetch(next->start, next->bytes, turn - first_turn, last_turn - first_turn, p.width);
                    sparsity unread = marked;
                    multiply_either(&p, skips, &unread);
                    continue;
                }
                /* The lanes beyond the last output channel are weights too, and stay zero. */
                if (p.width < TILE_WIDTH) memset(partial, 0, sizeof(float) * (size_t)(count * TILE_WIDTH));
                p.upcoming = (wanted){(uintptr_t)(learn.values + weight), FLOAT * p.sums_panel, FLOAT * panel};
                multiply(&p);
                for (dim c = 0; c < p.width; c += TIML_PANEL)
                    update_weights(&learn, weight + in_panels(c, panel), p.sums_panel, partial + in_panels(c, p.sums_panel), 1, 0);
            }
        }
    }
}
