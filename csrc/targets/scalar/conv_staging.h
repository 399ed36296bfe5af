/* Stages a convolution's windows as lines, two pixels at a time. A `run` is the terms of one row of a window. */
#pragma once

#include "axes.h"
#include "conv_tile.h"
#include "im2col.h"

typedef struct {
    dim row, col;
} position;

typedef struct {
    pairs_job job;
    window_axis down, across;
    range inner; /* the outputs in a row whose runs lie in the input as they are */
    const int8_t *x;
    int8_t *gathered; /* room for two runs that do not */
    dim tap_bytes, line_terms;
    int32_t zero;
    bool int16, taps_adjoin;
    position next;
} stager;

/* Works out the rest from the axes. */
ALWAYS_INLINE void open_stager(stager *s, bool int16, dim inputs, dim line_terms)
{
    const window_axis *a = &s->across;
    const dim pitch = s->down.dilation * s->down.in_step;
    s->int16 = int16;
    s->tap_bytes = inputs << int16;
    s->line_terms = line_terms;
    s->job.terms = a->taps * inputs;
    s->job.run_extra = pitch - a->taps * s->tap_bytes;
    s->job.pair_extra = 2 * a->stride * a->in_step - s->down.taps * pitch;
    s->job.padding = line_terms - s->down.taps * round_up(s->job.terms, RUN_TERMS);

    s->taps_adjoin = a->taps == 1 || a->dilation * a->in_step == s->tap_bytes;
    range inner = {a->first, s->taps_adjoin ? a->end : a->first};
    while (inner.begin * a->stride < a->padding) inner.begin++;
    while (inner.end > inner.begin && inputs_under(a, inner.end) - a->padding > a->size) inner.end--;
    s->inner = inner;
}

ALWAYS_INLINE void stage_pairs_of(bool int16, const pairs_job *job)
{
    const dim terms = job->terms, pitch = (terms << int16) + job->run_extra;
    const int8_t *first = job->first, *second = job->second;
    uint32_t *line = job->line, offset = job->offset;
    for (dim pairs = job->pairs; pairs > 0; pairs--, first += job->pair_extra, second += job->pair_extra) {
        for (dim runs = job->runs; runs > 0; runs--, first += pitch, second += pitch)
            line = stage_run(int16, line, first, second, terms);
        line += job->padding;
        UNROLL for (int i = 0; i < 2; i++, offset += job->offset_step) *line++ = offset;
    }
}

NOINLINE void stage_pairs_plainly(bool int16, const pairs_job *job)
{
    keep_this_call();
    if (TIML_HAS_INT16 && int16)
        stage_pairs_of(true, job);
    else
        stage_pairs_of(false, job);
}

ALWAYS_INLINE void stage_pairs(const stager *s)
{
    if (!stage_pairs_in_assembly(TIML_HAS_INT16 && s->int16, &s->job)) stage_pairs_plainly(s->int16, &s->job);
}

/* The runs of one window, from the top. Those that need padding are gathered in `room`, where that padding stays. */
typedef struct {
    int8_t *room;
    dim top, offset; /* the input's row, and the bytes from the input's start to the first tap that lies in that row */
    dim before, inside; /* taps */
    bool is_inner;
    enum { UNFILLED, ALL_PADDING, GATHERED } holds;
} window_runs;

NOINLINE void open_runs(const stager *s, position p, int8_t *room, window_runs *w)
{
    keep_this_call();
    const window_axis *across = &s->across;
    dim left = p.col * across->stride - across->padding, before = 0, inside = across->taps;
    for (; left < 0 && inside > 0; left += across->dilation, inside--) before++;
    while (inside > 0 && left + (inside - 1) * across->dilation >= across->size) inside--;
    w->room = room;
    w->top = p.row * s->down.stride - s->down.padding;
    w->offset = w->top * s->down.in_step + left * across->in_step;
    w->before = before;
    w->inside = inside;
    w->is_inner = s->taps_adjoin && inside == across->taps;
    w->holds = UNFILLED;
}

NOINLINE const int8_t *gathered_run(const stager *s, window_runs *w, bool is_inside)
{
    keep_this_call();
    const dim bytes = s->tap_bytes;
    if (w->holds == UNFILLED || (w->holds == GATHERED && !is_inside))
        fill_bytes(w->room, s->zero, s->across.taps * bytes);
    w->holds = is_inside ? GATHERED : ALL_PADDING;
    if (!is_inside) return w->room;
    int8_t *to = w->room + w->before * bytes;
    const dim moves = s->taps_adjoin ? 1 : w->inside, count = s->taps_adjoin ? w->inside * bytes : bytes;
    for (dim i = 0; i < moves; i++, to += bytes)
        move_few_bytes(to, s->x + w->offset + i * s->across.dilation * s->across.in_step, count);
    return w->room;
}

ALWAYS_INLINE const int8_t *next_run(const stager *s, window_runs *w)
{
    const bool is_inside = is_within(w->top, s->down.size);
    const int8_t *run = is_inside && w->is_inner ? s->x + w->offset : gathered_run(s, w, is_inside);
    w->top += s->down.dilation;
    w->offset += s->down.dilation * s->down.in_step;
    return run;
}

INLINE position after(const stager *s, position p, dim pixels)
{
    return p.col + pixels < s->across.end ? (position){p.row, p.col + pixels} : (position){p.row + 1, s->across.first};
}

INLINE uint32_t output_offset(const stager *s, position p)
{
    return (uint32_t)(p.row * s->down.out_step + p.col * s->across.out_step);
}

/* Any two pixels, a run at a time. Each run overwrites the offsets that the one before left. */
NOINLINE void stage_pair(stager *s, uint32_t *line, position p, position q)
{
    keep_this_call();
    pairs_job *job = &s->job;
    int8_t *const second_room = s->gathered ? s->gathered + round_up(s->across.taps * s->tap_bytes, 4) : NULL;
    window_runs first, second;
    open_runs(s, p, s->gathered, &first);
    open_runs(s, q, second_room, &second);
    job->pairs = job->runs = 1;
    job->offset = output_offset(s, p);
    job->offset_step = output_offset(s, q) - job->offset;
    for (dim run = 0; run < s->down.taps; run++, line += round_up(job->terms, RUN_TERMS)) {
        job->line = line;
        job->first = next_run(s, &first);
        job->second = next_run(s, &second);
        stage_pairs(s);
    }
}

/* Stages the next `count` pixels, and the last one again if it has no partner. Returns the end of the lines. */
NOINLINE uint32_t *stage_pixels(stager *s, dim count, uint32_t *line)
{
    keep_this_call();
    const window_axis *down = &s->down, *across = &s->across;
    const dim terms = s->line_terms;
    pairs_job *job = &s->job;
    position p = s->next, last;
    while (count > 0) {
        const dim top = p.row * down->stride - down->padding, pairs = min(s->inner.end - p.col, count) >> 1;
        if (pairs > 0 && p.col >= s->inner.begin && top >= 0 && top + inputs_under(down, 1) <= down->size) {
            job->line = line;
            job->first = s->x + top * down->in_step + (p.col * across->stride - across->padding) * across->in_step;
            job->second = job->first + across->stride * across->in_step;
            job->pairs = pairs;
            job->offset = output_offset(s, p);
            job->runs = down->taps;
            job->offset_step = (uint32_t)across->out_step;
            stage_pairs(s);
            line += pairs * (terms + 2);
            last = (position){p.row, p.col + 2 * pairs - 1};
            count -= 2 * pairs;
        } else {
            last = count > 1 ? after(s, p, 1) : p;
            stage_pair(s, line, p, last);
            line += terms + 2;
            count -= 2;
        }
        p = after(s, last, 1);
    }
    s->next = p;
    return line;
}
