/* The gradients of a depthwise convolution's input and of its weights, in one pass over boxes of the input.
 *
 * A pixel's two gradients take the same values of the output's gradient, so each load serves two products.
 * The input, its gradient and any addend have the same strides, and so have the output and its gradient. */
#include "kernels/conv/sweep.h"
#include "kernels/training/slopes.h"
#include "totals.h"

enum { MOST_TAPS = 9 };

/* Inputs that are a stride apart, and some of the taps that reach them. */
typedef struct {
    const source *input;
    const float *gradient, *weights, *addend;
    float *output, *sums;
    range channels;
    pixel_block pixels;
    dim gradient_steps[3];
    dim count, places[MOST_TAPS], taps[MOST_TAPS]; /* offsets in the gradient, and in the weights */
    const float *upcoming[2];                      /* as many pixels of these maps will be needed next */
    dim upcoming_steps[3], ahead;                  /* and the inputs that are this far on */
} tap_pass;

INLINE void fetch_at(const float *start, dim offset)
{
    __builtin_prefetch((const void *)((uintptr_t)start + sizeof(float) * (uintptr_t)offset), 0, 2);
}

INLINE void pass_taps(int count, const tap_pass *given, dim c, dim n)
{
    const tap_pass t = *given;
    const prologue p = prologue_at(t.input, c, n);
    const float *inputs = t.input->map.values.data;
    vec weights[MOST_TAPS], sums[MOST_TAPS];
    UNROLL for (int i = 0; i < count; i++) {
        weights[i] = vec_load_n(t.weights + t.taps[i] + c, n);
        sums[i] = vec_zero();
    }
    for (dim sample = 0; sample < t.pixels.counts[0]; sample++)
        for (dim line = 0; line < t.pixels.counts[1]; line++) {
            dim at = t.pixels.first + sample * t.pixels.steps[0] + line * t.pixels.steps[1] + c;
            dim next = sample * t.upcoming_steps[0] + line * t.upcoming_steps[1] + c;
            const float *under =
                t.gradient + sample * t.gradient_steps[0] + line * t.gradient_steps[1] + c - t.channels.begin;
            for (dim k = 0; k < t.pixels.counts[2]; k++, at += t.pixels.steps[2], next += t.upcoming_steps[2]) {
                const vec x = apply(&p, vec_load_n(inputs + at, n));
                vec halves[2] = {load_or(t.addend, at, n, 0), vec_zero()};
                UNROLL for (int i = 0; i < count; i++) {
                    const vec g = vec_load_once(under + k * t.gradient_steps[2] + t.places[i]);
                    halves[i % 2] = vec_fma(g, weights[i], halves[i % 2]);
                    sums[i] = vec_fma(g, x, sums[i]);
                }
                vec_store_n(t.output + at, halves[0] + halves[1], n);
                if (!t.ahead || (c - t.channels.begin) % TIML_PANEL) continue;
                fetch_at(inputs, at + t.ahead);
                fetch_at(t.output, at + t.ahead);
                fetch_at(t.upcoming[0], next);
                fetch_at(t.upcoming[1], next);
            }
        }
    UNROLL for (int i = 0; i < count; i++) accumulate(t.sums + t.taps[i] + c, sums[i], n);
}

#define DEFINE_PASS(count) \
    NOINLINE void pass_##count(const tap_pass *t) \
    { \
        EACH_VECTOR(t->channels.begin, t->channels.end) pass_taps(count, t, c, n); \
    }
#define EACH_COUNT(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define CALL_PASS(count) case count: pass_##count(t); break;
EACH_COUNT(DEFINE_PASS)

/* Further taps then add to the output. */
static void finish_pass(tap_pass *t)
{
    switch (t->count) {
        EACH_COUNT(CALL_PASS)
    }
    t->count = t->ahead = 0;
    t->addend = t->output;
}

INLINE dim floor_div(dim a, dim b) { return a < 0 ? -ceil_div(-a, b) : a / b; }

/* The outputs whose windows reach some inputs. They may lie outside the map. */
INLINE range reaching(range inputs, dim taps, dim stride, dim dilation, dim padding)
{
    return (range){-floor_div((taps - 1) * dilation - padding - inputs.begin, stride),
                   floor_div(inputs.end - 1 + padding, stride) + 1};
}

INLINE box box_over(const timl_window *w, const box *b)
{
    return (box){b->samples, reaching(b->rows, w->rows, w->row_stride, w->row_dilation, w->top),
                 reaching(b->cols, w->cols, w->col_stride, w->col_dilation, w->left)};
}

/* Passes the staged gradient back through the BatchNorm and the clamp that follow the convolution. */
static void pass_back(const timl_depthwise_backward_op *op, const timl_frame *frame, const box *b, range channels,
                      float *staged)
{
    const source result = source_of(&op->result, frame);
    const map m = result.map;
    const float *slopes = address(&op->slope, frame), *offsets = address(&op->offset, frame);
    const float *gradient = address(&op->gradient, frame), *saved = m.values.data;
    const dim pitch = op->blocking.pitch, line = length(b->cols) * pitch;
    const range cols = {min(max(b->cols.begin, 0), b->cols.end), max(min(b->cols.end, m.cols), b->cols.begin)};
    for (dim sample = b->samples.begin; sample < b->samples.end; sample++)
        for (dim row = b->rows.begin; row < b->rows.end; row++, staged += line) {
            const range inside =
                row >= 0 && row < m.rows && length(cols) > 0 ? cols : (range){b->cols.end, b->cols.end};
            EACH_VECTOR(channels.begin, channels.end)
            {
                const prologue p = prologue_at(&result, c, n);
                const vec slope = load_or(slopes, c, n, 0), offset = load_or(offsets, c, n, 0);
                float *to = staged + c - channels.begin;
                dim col = b->cols.begin, at = 0;
                for (; col < inside.begin; col++, at += pitch) vec_store(to + at, vec_zero());
                for (dim from = offset_in(&m, sample, row, col) + c; col < inside.end;
                     col++, at += pitch, from += m.col_stride) {
                    const vec x = vec_load_n(saved + from, n), g = vec_load_n(gradient + from, n);
                    vec_store(to + at, through_source(&p, x, g) + through_statistics(&p, x, slope, offset));
                }
                for (; col < b->cols.end; col++, at += pitch) vec_store(to + at, vec_zero());
            }
        }
}

INLINE void swap_last(dim values[3])
{
    const dim last = values[2];
    values[2] = values[1];
    values[1] = last;
}

/* The inputs of a box from (row, col) on that are a stride apart. `over` is the box of the staged gradient. */
static void pass_phase(const timl_window *w, tap_pass t, const box *b, const box *over, dim row, dim col)
{
    const map *m = &t.input->map;
    const dim line = t.gradient_steps[1], pitch = t.gradient_steps[2];
    t.pixels = (pixel_block){
        offset_in(m, b->samples.begin, row, col),
        {length(b->samples), ceil_div(b->rows.end - row, w->row_stride), ceil_div(b->cols.end - col, w->col_stride)},
        {m->sample_stride, w->row_stride * m->row_stride, w->col_stride * m->col_stride}};
    if (2 * t.pixels.counts[2] < t.pixels.counts[1]) { /* the innermost loop must be a long one */
        swap_last(t.pixels.counts);
        swap_last(t.pixels.steps);
        swap_last(t.gradient_steps);
        swap_last(t.upcoming_steps);
    }
    for (dim down = 0; down < w->rows; down++) {
        const dim top = row + w->top - down * w->row_dilation;
        if (top % w->row_stride) continue;
        for (dim across = 0; across < w->cols; across++) {
            const dim left = col + w->left - across * w->col_dilation;
            if (left % w->col_stride) continue;
            if (t.count == MOST_TAPS) finish_pass(&t);
            t.places[t.count] =
                (top / w->row_stride - over->rows.begin) * line + (left / w->col_stride - over->cols.begin) * pitch;
            t.taps[t.count++] = (down * w->cols + across) * m->channels;
        }
    }
    finish_pass(&t);
}

KERNEL(depthwise_backward)
{
    const timl_blocking *most = &op->blocking;
    const timl_window *w = &op->window;
    const source in = source_of(&op->input, frame);
    const source gradient = {.map = map_of(&op->gradient, frame), .plain = true};
    const sink out = sink_of(&op->output, frame);
    const float *result = address(&op->result.map, frame);
    float *staged = scratch(&op->staged, frame);
    const sweep s = sweep_of(w, &out.map, false, 0);
    const dim filters = out.map.channels, copy = frame->shard % most->copies;
    const range boxes = part_of(count_boxes(&s, most, frame->samples), copy, most->copies);
    const range blocks =
        part_of(ceil_div(filters, most->depth), frame->shard / most->copies, frame->shards / most->copies);
    for (dim index = boxes.begin; index < boxes.end; index++)
        for (dim block = blocks.begin; block < blocks.end; block++) {
            const box b = box_at(&s, most, frame->samples, index), over = box_over(w, &b);
            const range channels = {block * most->depth, min((block + 1) * most->depth, filters)};
            if (result)
                pass_back(op, frame, &over, channels, staged);
            else
                stage(&gradient, &over, channels, NULL, staged, most->pitch);

            const bool ends_box = block + 1 == blocks.end;
            const box next = ends_box && index + 1 < boxes.end ? box_at(&s, most, frame->samples, index + 1) : b;
            const dim skip = ((ends_box ? blocks.begin : block + 1) - block) * most->depth;
            const dim line = length(over.cols) * most->pitch;
            const dim corner = offset_in(&gradient.map, next.samples.begin, next.rows.begin / w->row_stride,
                                         next.cols.begin / w->col_stride) +
                               skip;
            const float *gradients = gradient.map.values.data;
            const tap_pass t = {
                .input = &in,
                .gradient = staged,
                .weights = address(&op->weights, frame),
                .addend = out.addend.data,
                .output = out.map.values.data,
                .sums = copy_of(&op->sums, frame, copy),
                .channels = channels,
                .gradient_steps = {length(over.rows) * line, line, most->pitch},
                .upcoming = {(const float *)((uintptr_t)gradients + sizeof(float) * (uintptr_t)corner),
                             (const float *)((uintptr_t)(result ? result : gradients) +
                                             sizeof(float) * (uintptr_t)corner)},
                .upcoming_steps = {gradient.map.sample_stride, gradient.map.row_stride, gradient.map.col_stride},
                .ahead = outputs_of(&s, &next, &out.map).first - outputs_of(&s, &b, &out.map).first + skip,
            };
            for (dim row = b.rows.begin; row < min(b.rows.begin + w->row_stride, b.rows.end); row++)
                for (dim col = b.cols.begin; col < min(b.cols.begin + w->col_stride, b.cols.end); col++)
                    pass_phase(w, t, &b, &over, row, col);
            total_up(&op->totals, frame, &out.map, outputs_of(&s, &b, &out.map), channels);
        }
}
