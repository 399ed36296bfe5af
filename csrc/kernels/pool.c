/* Max and mean pooling. For backward, max pooling notes which tap won: in a byte, where the window has at
 * most 256 of them. */
#include "sums.h"

typedef struct {
    dim origin;
    range inside; /* the window's part within the map */
    dim counted;  /* what a mean divides by */
} extent;

INLINE extent extent_of(dim output, dim kernel, dim stride, dim before, dim after, dim size, bool count_padding)
{
    const dim origin = output * stride - before;
    const range inside = {max(origin, 0), min(origin + kernel, size)};
    return (extent){origin, inside, count_padding ? min(origin + kernel, size + after) - origin : length(inside)};
}

INLINE extent rows_of(const timl_window *w, dim row, const map *input, bool count_padding)
{
    return extent_of(row, w->rows, w->row_stride, w->top, w->bottom, input->rows, count_padding);
}

INLINE extent cols_of(const timl_window *w, dim col, const map *input, bool count_padding)
{
    return extent_of(col, w->cols, w->col_stride, w->left, w->right, input->cols, count_padding);
}

/* Winners are padded to whole vectors a pixel, so they need no partial loads. */
INLINE ivec load_winners(const map *winners, bool wide, dim at)
{
    const void *data = winners->values.data;
    return wide ? bits_of(vec_load((const float *)data + at)) : ivec_load_bytes((const uint8_t *)data + at);
}

INLINE void store_winners(const map *winners, bool wide, dim at, ivec taps)
{
    if (wide)
        vec_store((float *)winners->values.data + at, vec_with_bits(taps));
    else
        ivec_store_bytes((uint8_t *)winners->values.data + at, taps);
}

typedef enum { MEAN, MAX, MAX_NOTED } method;

INLINE void pool(const timl_pool_op *op, const timl_frame *frame, method how, bool plain)
{
    const timl_window w = op->window;
    source in = source_of(&op->input, frame);
    map out = map_of(&op->output, frame);
    if (plain) in.map.values.half = out.values.half = false;
    const map winners = map_of(&op->winners, frame);
    const bool wide = w.rows * w.cols > 256, count_padding = op->count_padding;
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const extent rows = rows_of(&w, s.row, &in.map, count_padding), cols = cols_of(&w, s.col, &in.map, count_padding);
        const values corner = pixel(&in.map, s.sample, rows.inside.begin, cols.inside.begin), to = at(&out, &s);
        const dim height = length(rows.inside), width = length(cols.inside);
        const ivec first_tap = ivec_splat((int32_t)((rows.inside.begin - rows.origin) * w.cols + cols.inside.begin - cols.origin));
        const ivec next_row = ivec_splat((int32_t)(w.cols - width));
        const float share = how == MEAN ? 1.0f / (float)(rows.counted * cols.counted) : 1;
        EACH_VECTOR(s.begin, s.end) {
            const prologue p = prologue_at(&in, c, n);
            vec result = vec_splat(-INFINITY);
            cascade sum = {0};
            ivec tap = first_tap, winner = first_tap, not_a_number = {0};
            for (dim row = 0; row < height; row++, tap += next_row) {
                for (dim col = 0; col < width; col++, tap += 1) {
                    vec x = load(corner, offset_in(&in.map, 0, row, col) + c, n);
                    if (!plain) x = apply(&p, x);
                    if (how == MAX_NOTED) winner = ivec_select(x > result, tap, winner);
                    if (how == MEAN) {
                        add_to(&sum, x);
                    } else {
                        result = vec_max(x, result);
                        not_a_number |= x != x;
                    }
                }
            }
            result = how == MEAN ? total_of(&sum) * share : vec_nan_where(not_a_number, result);
            store(to, c, vec_clamp(result, low, high), n);
            if (how == MAX_NOTED) store_winners(&winners, wide, offset_in(&winners, s.sample, s.row, s.col) + c, winner);
        }
    }
}

INLINE void pool_by(const timl_pool_op *op, const timl_frame *frame, method how)
{
    if (source_of(&op->input, frame).plain && op->input.map.element == TIML_FLOAT32 && op->output.element == TIML_FLOAT32)
        pool(op, frame, how, true);
    else
        pool(op, frame, how, false);
}

KERNEL(pool)
{
    if (op->mean)
        pool_by(op, frame, MEAN);
    else if (!address(&op->winners, frame))
        pool_by(op, frame, MAX);
    else
        pool_by(op, frame, MAX_NOTED);
}

/* Adds one row of windows to one row of the input's gradient. */
INLINE void spread_row(const timl_pool_backward_op *op, bool mean, const map *gradient, const map *winners, const map *out,
                       dim sample, dim window_row, dim row)
{
    const timl_window w = op->window;
    const bool wide = w.rows * w.cols > 256, count_padding = op->count_padding;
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
            for (dim col = cols.inside.begin; col < cols.inside.end; col++, tap += 1)
                accumulate(line + col * step + c, mean ? g : vec_where(winner == tap, g), n);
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
        memset(pixel(&out, sample, row, 0).data, 0, sizeof(float) * (size_t)(out.cols * out.channels));
        const dim last = min((row + w->top) / w->row_stride, gradient.rows - 1);
        for (dim window = ceil_div(max(row + w->top - w->rows + 1, 0), w->row_stride); window <= last; window++)
            if (op->mean)
                spread_row(op, true, &gradient, &winners, &out, sample, window, row);
            else
                spread_row(op, false, &gradient, &winners, &out, sample, window, row);
    }
}
