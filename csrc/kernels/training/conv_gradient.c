/* The gradient of a direct convolution's weights. */
#include "kernels/conv/conv.h"
#include "optimizer_state.h"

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
