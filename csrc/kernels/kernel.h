/* What every kernel uses: resolved views, walks over them, and even splits. targets/README.md lists the hooks. */
#pragma once

#include "blocks.h"
#include "frame.h"

INLINE dim min(dim a, dim b) { return a < b ? a : b; }
INLINE dim max(dim a, dim b) { return a > b ? a : b; }
INLINE dim ceil_div(dim a, dim b) { return (a + b - 1) / b; }
INLINE dim round_up(dim a, dim b) { return ceil_div(a, b) * b; }

typedef struct {
    dim begin, end;
} range;

INLINE dim length(range r) { return r.end - r.begin; }

INLINE range part_of(dim total, dim part, dim parts)
{
    return parts == 1 ? (range){0, total} : (range){total * part / parts, total * (part + 1) / parts};
}

INLINE range shard_of(dim total, const timl_frame *frame) { return HAS_THREADS ? part_of(total, frame->shard, frame->shards) : (range){0, total}; }

/* Those of an output's `rows` that the op is to make now. */
INLINE range band_of(dim rows, const timl_frame *frame)
{
    return frame->end_row ? (range){frame->first_row, frame->end_row} : (range){0, rows};
}

/* A shard's share of the parts, so many to a row, that the op is to make now. They are numbered through the batch. */
INLINE range shard_of_rows(dim rows, dim parts, const timl_frame *frame)
{
    const range band = band_of(rows, frame), share = shard_of(frame->samples * length(band) * parts, frame);
    return (range){band.begin * parts + share.begin, band.begin * parts + share.end};
}

INLINE float *copy_of(const timl_view *view, const timl_frame *frame, dim copy)
{
    float *first = address(view, frame);
    return first ? first + copy * view->sample_stride : NULL;
}

INLINE void *scratch(const timl_view *view, const timl_frame *frame) { return copy_of(view, frame, frame->shard); }

ALWAYS_INLINE vec load_or(const float *p, dim at, dim n, float otherwise)
{
    return p ? vec_load_n(p + at, n) : vec_splat(otherwise);
}

ALWAYS_INLINE void accumulate(float *p, vec x, dim n) { vec_store_n(p, vec_load_n(p, n) + x, n); }

typedef struct {
    values values;
    dim rows, cols, channels;
    dim sample_stride, row_stride, col_stride;
} map;

ALWAYS_INLINE map map_of(const timl_view *v, const timl_frame *frame)
{
    return (map){values_of(v, frame), v->rows, v->cols, v->channels, v->sample_stride, v->row_stride, v->col_stride};
}

ALWAYS_INLINE dim offset_in(const map *m, dim sample, dim row, dim col)
{
    return sample * m->sample_stride + row * m->row_stride + col * m->col_stride;
}

ALWAYS_INLINE values pixel(const map *m, dim sample, dim row, dim col) { return advance(m->values, offset_in(m, sample, row, col)); }

typedef struct {
    map map;
    const float *center, *scale, *shift; /* all or none */
    float low, high;
    bool plain; /* nothing to apply */
} source;

INLINE source source_of(const timl_source *s, const timl_frame *frame)
{
    const float *scale = address(&s->scale, frame);
    return (source){map_of(&s->map, frame), address(&s->center, frame), scale, address(&s->shift, frame),
                    (float)s->low, (float)s->high, !scale && isinf(s->low) && isinf(s->high)};
}

/* What a source applies to one vector of channels. */
typedef struct {
    vec center, scale, shift, low, high;
} prologue;

INLINE prologue prologue_at(const source *s, dim channel, dim n)
{
    prologue p = {vec_zero(), vec_splat(1), vec_zero(), vec_splat(s->low), vec_splat(s->high)};
    if (s->scale) {
        p.center = vec_load_n(s->center + channel, n);
        p.scale = vec_load_n(s->scale + channel, n);
        p.shift = vec_load_n(s->shift + channel, n);
    }
    return p;
}

INLINE vec unclamped(const prologue *p, vec x) { return vec_fma(x - p->center, p->scale, p->shift); }
INLINE vec apply(const prologue *p, vec x) { return vec_clamp(unclamped(p, x), p->low, p->high); }

INLINE vec read_source(const source *s, values at, dim channel, dim n)
{
    const vec x = load(at, channel, n);
    if (s->plain) return x;
    const prologue p = prologue_at(s, channel, n);
    return apply(&p, x);
}

typedef struct {
    map map;
    const float *scale, *shift;
    values addend;
    float low, high;
} sink;

INLINE sink sink_of(const timl_sink *s, const timl_frame *frame)
{
    return (sink){map_of(&s->map, frame), address(&s->scale, frame), address(&s->shift, frame),
                  values_of(&s->addend, frame), (float)s->low, (float)s->high};
}

/* What a sink applies to one vector of channels. */
typedef struct {
    vec scale, shift, low, high;
    values output, addend;
    dim channel, n;
} epilogue;

INLINE epilogue epilogue_at(const sink *s, dim channel, dim n)
{
    return (epilogue){load_or(s->scale, channel, n, 1), load_or(s->shift, channel, n, 0), vec_splat(s->low),
                      vec_splat(s->high), s->map.values, s->addend, channel, n};
}

/* `offset` is the pixel's, in the sink's map. */
INLINE void finish(const epilogue *e, dim offset, vec sum)
{
    vec y = vec_fma(sum, e->scale, e->shift);
    if (e->addend.data) y += load(e->addend, offset + e->channel, e->n);
    store(e->output, offset + e->channel, vec_clamp(y, e->low, e->high), e->n);
}

/* Walks a shard's share of a map, as runs of channels [begin, end) within one pixel:
 *   for (span s = first_span(&m, frame); s.left > 0; next_span(&s, &m)) */
typedef struct {
    dim sample, row, col, begin, end;
    dim left; /* channels from `begin` to the end of the share */
} span;

INLINE span span_at(const map *m, dim first_pixel, dim begin, dim count)
{
    const dim line = first_pixel / m->cols;
    return (span){line / m->rows, line % m->rows, first_pixel % m->cols, begin, min(m->channels, begin + count), count};
}

INLINE span first_span(const map *m, const timl_frame *frame)
{
    const dim blocks = ceil_div(m->channels, TIML_PANEL);
    const range share = shard_of_rows(m->rows, m->cols * blocks, frame);
    const dim pixels = share.end / blocks - share.begin / blocks, begin = share.begin % blocks * TIML_PANEL;
    return span_at(m, share.begin / blocks, begin, pixels * m->channels + share.end % blocks * TIML_PANEL - begin);
}

/* Whether all samples together are one dense run of floats or halves. An absent map is no obstacle. */
INLINE bool is_one_run(const map *m) { return !m->values.data || (m->rows * m->cols == 1 && m->sample_stride == m->channels); }

/* The same walk, but over all samples as one where the `others` allow: short ones would each waste most of a vector. */
INLINE span first_span_joined(map *m, const timl_frame *frame, bool others)
{
    timl_frame joined = *frame;
    if (VEC_LANES > 1 && others && is_one_run(m)) m->channels *= frame->samples, joined.samples = 1;
    return first_span(m, &joined);
}

/* The same walk for kernels that need each pixel whole. */
INLINE span first_pixel(const map *m, const timl_frame *frame)
{
    const range share = shard_of_rows(m->rows, m->cols, frame);
    return span_at(m, share.begin, 0, length(share) * m->channels);
}

INLINE void next_span(span *s, const map *m)
{
    s->left -= s->end - s->begin;
    s->begin = 0;
    s->end = min(m->channels, s->left);
    if (++s->col < m->cols) return;
    s->col = 0;
    if (++s->row < m->rows) return;
    s->row = 0;
    s->sample++;
}

/* How many pixels of its row have the span's channels, from its own on. A kernel that takes them together calls
 * `pass_over` before `next_span`. */
INLINE dim pixels_ahead(const span *s, const map *m)
{
    if (s->begin || s->end < m->channels) return 1;
    const dim in_row = m->cols - s->col;
    return s->left >= in_row * m->channels ? in_row : s->left / m->channels;
}

INLINE void pass_over(span *s, const map *m, dim pixels)
{
    s->col += pixels - 1;
    s->left -= (pixels - 1) * m->channels;
}

ALWAYS_INLINE values at(const map *m, const span *s) { return pixel(m, s->sample, s->row, s->col); }

/* For maps that may be absent. */
INLINE values at_or_none(const map *m, const span *s) { return m->values.data ? present(at(m, s)) : m->values; }

/* Declares c, the first channel of each vector, and n, the channels left. */
#define EACH_VECTOR(begin, end) for (dim c = (begin), n = (end) - c; n > 0; c += VEC_LANES, n -= VEC_LANES)
