/* Copies of floats: Concat, Reshape, Transpose, outputs and a stateful LSTM's state. */
#include "kernels/kernel.h"
#include "transpose.h"

static void copy_strided(values from, dim from_step, values to, dim to_step, range channels)
{
    keep_this_call();
    if (VEC_LANES > 1 && !from.half && !to.half && from_step == 2 && to_step == 1)
        take_alternate((const float *)from.data + 2 * channels.begin, (float *)to.data + channels.begin, length(channels));
    else if (!from.half && !to.half)
        for (dim c = channels.begin; c < channels.end; c++) ((float *)to.data)[c * to_step] = ((const float *)from.data)[c * from_step];
    else if (from.half && to.half)
        for (dim c = channels.begin; c < channels.end; c++) ((half *)to.data)[c * to_step] = ((const half *)from.data)[c * from_step];
    else
        for (dim c = channels.begin; c < channels.end; c++) store(to, c * to_step, load(from, c * from_step, 1), 1);
}

/* Copies floats that lie side by side along the cols in one map, and along the channels in the other; or says no. */
static bool copy_turned(const timl_copy_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const bool to_pixels = in.col_stride == 1 && op->output.channel_stride == 1;
    const bool to_planes = out.col_stride == 1 && op->input.channel_stride == 1;
    if (!in.values.data || in.values.half || out.values.half || to_pixels == to_planes || out.cols == 1) return false;
    const dim from_step = to_pixels ? op->input.channel_stride : in.col_stride;
    const dim to_step = to_pixels ? out.col_stride : op->output.channel_stride;
    const dim rows = to_pixels ? out.channels : out.cols, cols = to_pixels ? out.cols : out.channels;
    /* Shards share out the longer side of each matrix. */
    const dim longer = max(rows, cols), parts = ceil_div(longer, TIML_PANEL);
    const range share = shard_of_rows(out.rows, parts, frame);
    span line = {.sample = share.begin / parts / out.rows, .row = share.begin / parts % out.rows};
    for (dim first = share.begin % parts, left = length(share); left > 0; left -= parts - first, first = 0) {
        const dim start = first * TIML_PANEL, count = min(longer - start, left * TIML_PANEL);
        const float *from = at(&in, &line).data;
        float *to = at(&out, &line).data;
        if (cols == longer)
            transpose(from + start, from_step, to + start * to_step, to_step, rows, count);
        else
            transpose(from + start * from_step, from_step, to + start, to_step, count, cols);
        if (++line.row == out.rows) line.row = 0, line.sample++;
    }
    return true;
}

KERNEL(copy)
{
    const map in = map_of(&op->input, frame);
    map out = map_of(&op->output, frame);
    if (!out.values.data || (VEC_LANES > 1 && copy_turned(op, frame))) return;
    const dim from_step = op->input.channel_stride, to_step = op->output.channel_stride;
    for (span s = first_span_joined(&out, frame, is_one_run(&in) && from_step == 1 && to_step == 1); s.left > 0; next_span(&s, &out)) {
        const values from = at_or_none(&in, &s), to = at(&out, &s);
        if (!from.data)
            EACH_VECTOR(s.begin, s.end) store(to, c, vec_splat((float)op->value), n);
        else if (from_step == 1 && to_step == 1)
            EACH_VECTOR(s.begin, s.end) store(to, c, load(from, c, n), n);
        else
            copy_strided(from, from_step, to, to_step, (range){s.begin, s.end});
    }
}
