/* A depthwise convolution and the 1x1 convolution that reads it. The map between them is only a box in scratch. */
#include "conv.h"
#include "depthwise_row.h"

/* Writes a box of the depthwise layer's outputs, `blocking.pitch` apart. */
static void filter_to_scratch(const timl_separable_conv_op *op, const timl_frame *frame, const sweep *s, const box *b)
{
    const map in = map_of(&op->input.map, frame);
    const dim pitch = op->blocking.pitch;
    sink aside = sink_of(&op->between, frame);
    aside.map.values.data = scratch(&op->staged, frame);
    const activation function = {op->between_function, (float)op->between_alpha, address(&op->between_slopes, frame)};
    filtering f = filtering_in_place(s, b, &in, in.channels, pitch);
    f.weights = address(&op->filters, frame);
    f.channels = f.readable = in.channels;
    f.output = &aside;
    filter_box(&f);
    if (op->between_activates)
        activate_pixels(&function, aside.map.values.data, pixels_of(b), pitch, (range){0, in.channels});
}

/* A box's share of the input's rows that the boxes below it add. */
static stretch rows_to_come(const sweep *s, const box *b, const map *in)
{
    const dim first = max(box_under(s, b).rows.end, 0), rows = min(length(b->rows) * s->row.stride, in->rows - first);
    if (rows <= 0) return (stretch){0};
    const dim bytes = FLOAT * rows * in->row_stride / s->col.outputs;
    return (stretch){(const char *)pixel(in, b->samples.begin, first, 0).data + b->cols.begin * bytes,
                     length(b->cols) * bytes};
}

KERNEL(separable_conv)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input.map, frame);
    const sink out = sink_of(&op->output, frame);
    const sweep s = within_band(sweep_of(&op->window, &out.map, false, 0), frame);
    const dim most_pixels = most->rows * most->cols, outputs = out.map.channels, panel = in.channels * TIML_PANEL;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *terms = pixels + most_pixels;
    assert(most->samples == 1 && in.channels >= VEC_LANES);
    for (dim i = 0; i < most_pixels; i++) windows[i] = i * most->pitch;
    for (dim i = 0; i < in.channels; i++) terms[i] = i;
    sparsity marked = sparsity_in(&op->marks, &op->segments, frame);
    product p = {.depth = in.channels,
                 .a = scratch(&op->staged, frame),
                 .a_rows = windows,
                 .a_depth = terms,
                 .b_panel = panel,
                 .c_rows = pixels,
                 .output = &out};

    const range boxes = shard_of(count_boxes(&s, most, frame->samples), frame);
    for (dim index = boxes.begin; index < boxes.end; index++) {
        const box b = box_at(&s, most, frame->samples, index);
        filter_to_scratch(op, frame, &s, &b);
        list_outputs(&s, &b, &out.map, pixels);
        p.rows = pixels_of(&b);
        const stretch next = rows_to_come(&s, &b, &in);
        const bool skips = marked.marks && choose_skipping(&p, 1, &marked);
        for (dim column = 0; column < outputs; column += p.width) {
            sparsity unread = marked;
            p.width = strip_width(outputs - column, skips);
            p.output_channel = column;
            p.b = (const float *)address(&op->weights, frame) + in_panels(column, panel);
            p.upcoming =
                share_to_fetch(next.start, next.bytes, column / TILE_WIDTH, ceil_div(outputs, TILE_WIDTH), p.width);
            multiply_either(&p, skips, &unread);
        }
        if (op->activates)
            activate_listed(ACTIVATION_OF(op, frame), out.map.values.data, pixels, p.rows, (range){0, outputs});
    }
}
