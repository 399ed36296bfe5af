/* Max and mean pooling. With `winners`, max pooling notes which tap won: in a byte, where the window has at
 * most 256 of them. */
#include "kernels/sums.h"
#include "pool.h"
#include "transpose.h"

INLINE void store_winners(const map *winners, bool wide, dim at, ivec taps)
{
    if (wide)
        vec_store((float *)winners->values.data + at, vec_with_bits(taps));
    else
        ivec_store_bytes((uint8_t *)winners->values.data + at, taps);
}

typedef enum { MEAN, MAX, MAX_NOTED } method;

enum { TOGETHER = 4 };

typedef struct {
    timl_window window;
    source in;
    map out, winners;
    vec low, high;
    bool is_clamped;
} pooling;

ALWAYS_INLINE vec pooled(method how, vec so_far, vec x) { return how == MEAN ? so_far + x : vec_nan_where(x != x, vec_max(x, so_far)); }

/* A constant number of `pixels` in a row, `spacing` apart, whose windows have the same extents. Only a lone one may be large. */
INLINE void pool_pixels(const pooling *t, method how, bool plain, int pixels, dim spacing, const span *s, extent rows, extent cols)
{
    const timl_window *w = &t->window;
    const map *in = &t->in.map;
    const values corner = pixel(in, s->sample, rows.inside.begin, cols.inside.begin), to = at(&t->out, s);
    const dim height = length(rows.inside), width = length(cols.inside), apart = spacing * w->col_stride * in->col_stride;
    const ivec first_tap = ivec_splat((int32_t)((rows.inside.begin - rows.origin) * w->cols + cols.inside.begin - cols.origin));
    const ivec next_row = ivec_splat((int32_t)(w->cols - width));
    const float share = how == MEAN ? 1.0f / (float)(rows.counted * cols.counted) : 1;
    const bool is_long_sum = how == MEAN && height * width > SMALL_WINDOW;
    EACH_VECTOR(s->begin, s->end) {
        const prologue p = prologue_at(&t->in, c, n);
        vec result[TOGETHER];
        ivec tap = first_tap, winner[TOGETHER];
        cascade sum = {0};
        UNROLL for (int i = 0; i < pixels; i++) result[i] = vec_splat(how == MEAN ? 0 : -INFINITY), winner[i] = first_tap;
        for (dim row = 0; row < height; row++, tap += next_row)
            for (dim col = 0; col < width; col++, tap += 1)
                UNROLL for (int i = 0; i < pixels; i++) {
                    vec x = load(corner, offset_in(in, 0, row, col) + i * apart + c, n);
                    if (!plain) x = apply(&p, x);
                    if (how == MAX_NOTED) winner[i] = ivec_select(x > result[i], tap, winner[i]);
                    if (pixels == 1 && is_long_sum)
                        add_to(&sum, x);
                    else
                        result[i] = pooled(how, result[i], x);
                }
        UNROLL for (int i = 0; i < pixels; i++) {
            if (how == MEAN) result[i] = (pixels == 1 && is_long_sum ? total_of(&sum) : result[i]) * share;
            store(to, i * spacing * t->out.col_stride + c, vec_clamp(result[i], t->low, t->high), n);
            if (how == MAX_NOTED)
                store_winners(&t->winners, w->rows * w->cols > SMALL_WINDOW, offset_in(&t->winners, s->sample, s->row, s->col + i * spacing) + c, winner[i]);
        }
    }
}

/* The mean or the maximum of one small window of plain floats, for as many of the span's channels as fill TOGETHER
 * vectors at a time. Returns the first that is left. */
NOINLINE dim pool_many_channels(const pooling *t, bool mean, const span *s, extent rows, extent cols)
{
    keep_this_call();
    const map *in = &t->in.map;
    const float *corner = pixel(in, s->sample, rows.inside.begin, cols.inside.begin).data;
    float *to = at(&t->out, s).data;
    const dim height = length(rows.inside), width = length(cols.inside), step = in->col_stride;
    const dim end = s->end - (s->end - s->begin) % (TOGETHER * VEC_LANES);
    const float share = mean ? 1.0f / (float)(rows.counted * cols.counted) : 1;
    for (dim c = s->begin; c < end; c += TOGETHER * VEC_LANES) {
        vec result[TOGETHER];
        UNROLL for (int i = 0; i < TOGETHER; i++) result[i] = vec_splat(mean ? 0 : -INFINITY);
        for (dim row = 0; row < height; row++) {
            const float *x = corner + row * in->row_stride + c;
            if (mean) {
                ROLLED for (dim left = width; left > 0; left--, x += step)
                    UNROLL for (int i = 0; i < TOGETHER; i++) result[i] = pooled(MEAN, result[i], vec_load(x + i * VEC_LANES));
            } else {
                ROLLED for (dim left = width; left > 0; left--, x += step)
                    UNROLL for (int i = 0; i < TOGETHER; i++) result[i] = pooled(MAX, result[i], vec_load(x + i * VEC_LANES));
            }
        }
        UNROLL for (int i = 0; i < TOGETHER; i++) vec_store(to + c + i * VEC_LANES, mean ? result[i] * share : result[i]);
    }
    if (t->is_clamped) EACH_VECTOR(s->begin, end) vec_store(to + c, vec_clamp(vec_load(to + c), t->low, t->high));
    return end;
}

/* At least TOGETHER windows of three cols that overlap, a constant `stride` apart. They share the cols that they pool. */
INLINE void pool_threes(const pooling *t, method how, int stride, const span *s, dim pixels, extent rows, extent cols)
{
    const map *in = &t->in.map;
    const int width = (TOGETHER - 1) * stride + 3;
    const dim step = in->col_stride, down = in->row_stride, height = length(rows.inside), out_step = t->out.col_stride;
    const float share = 1.0f / (float)(rows.counted * 3), *line = pixel(in, s->sample, rows.inside.begin, cols.origin).data;
    const vec low = t->low, high = t->high;
    for (dim done = 0; done < pixels; done += TOGETHER) {
        const dim first = min(done, pixels - TOGETHER); /* the last few make some pixels again */
        float *to = (float *)at(&t->out, s).data + first * out_step;
        EACH_VECTOR(s->begin, s->end) {
            const float *x = line + first * stride * step + c;
            vec columns[2 * TOGETHER + 1];
            UNROLL for (int i = 0; i < width; i++) columns[i] = vec_load_n(x + i * step, n);
            for (dim left = height - 1; left > 0; left--) {
                x = (const float *)unforeseen((uintptr_t)(x + down));
                UNROLL for (int i = 0; i < width; i++) columns[i] = pooled(how, columns[i], vec_load_n(x + i * step, n));
            }
            UNROLL for (int i = 0; i < TOGETHER; i++) {
                const vec result = pooled(how, pooled(how, columns[i * stride], columns[i * stride + 1]), columns[i * stride + 2]);
                vec_store_n(to + i * out_step + c, vec_clamp(how == MEAN ? result * share : result, low, high), n);
            }
        }
    }
}

/* The mean of one window of floats, such as a whole map, for as many of the span's channels as fill TOGETHER vectors
 * at a time. Returns the first that is left. */
static dim mean_of_many_channels(const pooling *t, const span *s, extent rows, extent cols)
{
    const map *in = &t->in.map;
    const float share = 1.0f / (float)(rows.counted * cols.counted);
    dim c = s->begin;
    for (; c + TOGETHER * VEC_LANES <= s->end; c += TOGETHER * VEC_LANES) {
        cascade totals[TOGETHER] = {0};
        for (dim row = rows.inside.begin; row < rows.inside.end; row++)
            for (dim col = cols.inside.begin; col < cols.inside.end; col += SMALL_WINDOW) {
                const float *x = (const float *)pixel(in, s->sample, row, col).data + c;
                vec sums[TOGETHER] = {0};
                for (dim left = min(cols.inside.end - col, SMALL_WINDOW); left > 0; left--, x += in->col_stride)
                    UNROLL for (int v = 0; v < TOGETHER; v++) sums[v] += vec_load(x + v * VEC_LANES);
                UNROLL for (int v = 0; v < TOGETHER; v++) add_to(&totals[v], sums[v]);
            }
        UNROLL for (int v = 0; v < TOGETHER; v++)
            vec_store((float *)at(&t->out, s).data + c + v * VEC_LANES, vec_clamp(total_of(&totals[v]) * share, t->low, t->high));
    }
    return c;
}

INLINE void pool(const timl_pool_op *op, const timl_frame *frame, method how, bool plain)
{
    keep_this_call();
    pooling t = {op->window, source_of(&op->input, frame), map_of(&op->output, frame), map_of(&op->winners, frame),
                 vec_splat((float)op->low), vec_splat((float)op->high), !isinf(op->low) || !isinf(op->high)};
    if (plain) t.in.map.values.half = t.out.values.half = false;
    const timl_window *w = &t.window;
    const bool count_padding = op->count_padding;
    const bool may_join = VEC_LANES > 1 && (plain || how == MAX_NOTED) && w->rows * w->cols <= SMALL_WINDOW;
    const bool has_threes = how != MAX_NOTED && plain && w->cols == 3;
    const bool are_side_by_side = how != MAX_NOTED && t.out.channels < VEC_LANES && w->col_stride == 1 &&
                                  t.in.map.col_stride == t.out.channels && t.out.col_stride == t.out.channels;
    for (span s = first_span(&t.out, frame); s.left > 0; next_span(&s, &t.out)) {
        const extent rows = rows_of(w, s.row, &t.in.map, count_padding), cols = cols_of(w, s.col, &t.in.map, count_padding);
        const bool are_inside = cols.origin >= 0 && cols.origin + (TOGETHER - 1) * w->col_stride + w->cols <= t.in.map.cols;
        const dim ahead = may_join && are_inside ? pixels_ahead(&s, &t.out) : 1;
        if (ahead >= TOGETHER) {
            /* A few channels fill their vectors with further pixels. */
            const dim spacing = are_side_by_side ? min(ahead, t.in.map.cols - w->cols - cols.origin + 1) / TOGETHER : 1;
            span run = s;
            run.end *= spacing;
            dim pixels = TOGETHER * spacing;
            if (has_threes && spacing == 1 && w->col_stride == 1)
                pool_threes(&t, how, 1, &s, pixels = min(ahead, t.in.map.cols - cols.origin - 2), rows, cols);
            else if (has_threes && w->col_stride == 2)
                pool_threes(&t, how, 2, &s, pixels = min(ahead, (t.in.map.cols - cols.origin - 1) / 2), rows, cols);
            else
                pool_pixels(&t, how, plain, TOGETHER, spacing, &run, rows, cols);
            pass_over(&s, &t.out, pixels);
        } else {
            span rest = s;
            if (VEC_LANES > 1 && plain && how == MEAN && w->cols > TOGETHER) rest.begin = mean_of_many_channels(&t, &s, rows, cols);
            if (VEC_LANES == 1 && plain && how != MAX_NOTED && t.out.channels >= TOGETHER && w->rows * w->cols <= SMALL_WINDOW)
                rest.begin = pool_many_channels(&t, how == MEAN, &s, rows, cols);
            if (rest.begin < rest.end) pool_pixels(&t, how, plain, 1, 1, &rest, rows, cols);
        }
    }
}

/* A function for each way: as one, they would need more memory to compile than a small board has. */
#define DEFINE_POOL(name, how, plain) \
    NOINLINE void name(const timl_pool_op *op, const timl_frame *frame) { pool(op, frame, how, plain); }
#define EACH_POOL(X) \
    X(plain_mean, MEAN, true) X(plain_max, MAX, true) X(plain_noted_max, MAX_NOTED, true) \
    X(any_mean, MEAN, false) X(any_max, MAX, false) X(any_noted_max, MAX_NOTED, false)
EACH_POOL(DEFINE_POOL)

/* Pools a run of floats into the lanes of one vector. */
INLINE vec pooled_run(method how, const float *x, dim count)
{
    const vec nothing = vec_splat(how == MEAN ? 0 : -INFINITY);
    cascade total = {0};
    vec result = nothing;
    for (; count >= 2 * TOGETHER * VEC_LANES; count -= 2 * TOGETHER * VEC_LANES) {
        vec part = pooled(how, vec_load(x), vec_load(x + VEC_LANES));
        UNROLL for (int i = 1; i < TOGETHER; i++)
            part = pooled(how, part, pooled(how, vec_load(x + 2 * i * VEC_LANES), vec_load(x + (2 * i + 1) * VEC_LANES)));
        if (how == MEAN)
            add_to(&total, part);
        else
            result = pooled(MAX, result, part);
        x += 2 * TOGETHER * VEC_LANES;
    }
    EACH_VECTOR(0, count) result = pooled(how, result, vec_select(ivec_first_n(n), vec_load_n(x + c, n), nothing));
    return how == MEAN ? result + total_of(&total) : result;
}

/* The mean or the maximum of each whole plane of plain floats. */
static void pool_planes(const timl_pool_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input.map, frame), out = map_of(&op->output, frame);
    const dim size = in.rows * in.cols;
    const range channels = shard_of(in.channels, frame);
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    for (dim sample = 0; sample < frame->samples; sample++)
        EACH_VECTOR(channels.begin, channels.end) {
            float turned[VEC_LANES * VEC_LANES], lanes[VEC_LANES * VEC_LANES];
            const dim count = min(n, VEC_LANES);
            for (dim i = 0; i < count; i++) {
                const float *x = (const float *)pixel(&in, sample, 0, 0).data + (c + i) * size;
                vec_store(lanes + i * VEC_LANES, op->mean ? pooled_run(MEAN, x, size) : pooled_run(MAX, x, size));
            }
            transpose(lanes, VEC_LANES, turned, VEC_LANES, count, VEC_LANES);
            vec result = vec_load_n(turned, n);
            for (dim i = 1; i < VEC_LANES; i++) result = pooled(op->mean ? MEAN : MAX, result, vec_load_n(turned + i * VEC_LANES, n));
            store(pixel(&out, sample, 0, 0), c, vec_clamp(op->mean ? result * (1.0f / (float)size) : result, low, high), n);
        }
}

KERNEL(pool)
{
    if (HAS_THREADS && op->input.map.channel_stride > 1 && op->input.map.channels > 1) {
        pool_planes(op, frame);
        return;
    }
    const bool plain = source_of(&op->input, frame).plain && op->input.map.element == TIML_FLOAT32 && op->output.element == TIML_FLOAT32;
    if (op->mean)
        plain ? plain_mean(op, frame) : any_mean(op, frame);
    else if (!address(&op->winners, frame))
        plain ? plain_max(op, frame) : any_max(op, frame);
    else
        plain ? plain_noted_max(op, frame) : any_noted_max(op, frame);
}
