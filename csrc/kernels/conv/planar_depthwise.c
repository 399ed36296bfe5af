/* Depthwise convolution whose input or output may lie in planes, as a caller's arrays do.
 *
 * It takes `blocking.rows` rows of `depth` channels at a time, and turns them in scratch, where pixels are `pitch`
 * apart. So no whole map is turned, and shards that share out the channels have no line of memory in common. */
#include "depthwise_row.h"
#include "transpose.h"

KERNEL(planar_depthwise)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input.map, frame);
    const sink out = sink_of(&op->output, frame);
    const activation *after = ACTIVATION_OF(op, frame);
    const sweep s = sweep_of(&op->window, &out.map, false, 0);
    const dim input_plane = op->input.map.channel_stride, output_plane = op->output.map.channel_stride;
    const dim pitch = most->pitch, boxes = count_boxes(&s, most, frame->samples);
    const float *weights = address(&op->weights, frame);
    float *staged = scratch(&op->staged, frame), *results = scratch(&op->partial, frame);
    assert(most->samples == 1 && most->cols == out.map.cols && !out.addend.data && in.channels >= VEC_LANES);

    const range units = shard_of(ceil_div(in.channels, most->depth) * boxes, frame);
    for (dim unit = units.begin; unit < units.end; unit++) {
        /* The last block steps back to have a whole vector to read, and keeps only its own channels. */
        const dim own = unit / boxes * most->depth, end = min(own + most->depth, in.channels);
        const dim first = min(own, end - VEC_LANES);
        const box b = box_at(&s, most, frame->samples, unit % boxes), under = box_under(&s, &b);
        const range rows = {max(under.rows.begin, 0), min(under.rows.end, in.rows)};
        const map turned = {{staged, false}, in.rows, in.cols, end - first, 0, in.cols * pitch, pitch};
        filtering f = filtering_in_place(&s, &b, input_plane > 1 ? &turned : &in, in.channels, pitch);
        f.input_offset += input_plane > 1 ? -rows.begin * turned.row_stride : first;
        if (input_plane > 1 && length(rows) > 0)
            transpose((const float *)pixel(&in, b.samples.begin, rows.begin, 0).data + first * input_plane, input_plane,
                      staged, pitch, end - first, length(rows) * in.cols);
        const sink aside = {.map.values = {results, false},
                            .scale = out.scale ? out.scale + first : NULL,
                            .shift = out.shift ? out.shift + first : NULL,
                            .low = out.low,
                            .high = out.high};
        f.weights = weights + first;
        f.channels = f.readable = end - first;
        f.output = &aside;
        filter_box(&f);
        const dim pixels = pixels_of(&b);
        if (after) {
            const activation from_first = {after->function, after->alpha, after->slopes ? after->slopes + first : NULL};
            activate_pixels(&from_first, results, pixels, pitch, (range){0, end - first});
        }
        const float *kept = results + own - first;
        float *y = (float *)pixel(&out.map, b.samples.begin, b.rows.begin, 0).data + own * output_plane;
        if (output_plane > 1)
            transpose(kept, pitch, y, output_plane, pixels, end - own);
        else
            for (dim i = 0; i < pixels; i++, kept += pitch, y += out.map.col_stride)
                EACH_VECTOR(0, end - own) vec_store_n(y + c, vec_load_n(kept + c, n), n);
    }
}
