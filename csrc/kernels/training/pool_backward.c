/* Backward through max and mean pooling. */
#include "clear.h"
#include "kernels/windows/pool.h"

/* Winners are padded to whole vectors a pixel, so they need no partial loads. */
INLINE ivec load_winners(const map *winners, bool wide, dim at)
{
    const void *data = winners->values.data;
    return wide ? bits_of(vec_load((const float *)data + at)) : ivec_load_bytes((const uint8_t *)data + at);
}

/* Adds one row of windows to one row of the input's gradient. */
INLINE void spread_row(const timl_pool_backward_op *op, bool mean, const map *gradient, const map *winners, const map *out,
                       dim sample, dim window_row, dim row)
{
    keep_this_call();
    const timl_window w = op->window;
    const bool wide = w.rows * w.cols > SMALL_WINDOW, count_padding = op->count_padding;
    const bool overlaps = w.row_stride < w.rows || w.col_stride < w.cols;
    const extent rows = rows_of(&w, window_row, out, count_padding);
    const dim channels = out->channels, step = out->col_stride;
    float *line = pixel(out, sample, row, 0).data;
    for (dim window = 0; window < gradient->cols; window++) {
        const extent cols = cols_of(&w, window, out, count_padding);
        const float *from = pixel(gradient, sample, window_row, window).data;
        const float share = mean ? 1.0f / (float)(rows.counted * cols.counted) : 1;
        const ivec first_tap = ivec_splat((int32_t)((row - rows.origin) * w.cols + cols.inside.begin - cols.origin));
        EACH_VECTOR(0, channels) {
            const vec g = vec_load_n(from + c, n) * share;
            const ivec winner = mean ? first_tap : load_winners(winners, wide, offset_in(winners, sample, window_row, window) + c);
            ivec tap = first_tap;
            for (dim col = cols.inside.begin; col < cols.inside.end; col++, tap += 1) {
                const vec own = mean ? g : vec_where(winner == tap, g);
                if (overlaps)
                    accumulate(line + col * step + c, own, n);
                else
                    vec_store_n(line + col * step + c, own, n);
            }
        }
    }
}

/* Each row of the input collects from the windows that cover it, so shards never write the same bytes. */
KERNEL(pool_backward)
{
    const timl_window *w = &op->window;
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame), winners = map_of(&op->winners, frame);
    const range lines = shard_of(frame->samples * out.rows, frame);
    for (dim index = lines.begin; index < lines.end; index++) {
        const dim sample = index / out.rows, row = index % out.rows;
        clear_floats(pixel(&out, sample, row, 0).data, out.cols * out.channels);
        const dim last = min((row + w->top) / w->row_stride, gradient.rows - 1);
        for (dim window = ceil_div(max(row + w->top - w->rows + 1, 0), w->row_stride); window <= last; window++)
            if (op->mean)
                spread_row(op, true, &gradient, &winners, &out, sample, window, row);
            else
                spread_row(op, false, &gradient, &winners, &out, sample, window, row);
    }
}
