/* Convolution of a few channels at a time, with a pixel in each lane, so that no lane is empty however few they are.
 *
 * A box's input is staged as a plane for each channel, padding and all. A plane's rows are then one run, and so are the
 * outputs', whose values beyond the box's cols are dropped. Either map may lie in pixels or in planes. Windows move by
 * one pixel: forward there is no stride, and backward each phase has none.
 *
 * `blocking.depth` groups go together. `pitch` separates the staged planes, and `width` those of the outputs. */
#include "activating.h"
#include "sweep.h"
#include "transpose.h"

enum { PLANAR_OUTPUTS = 4, PLANAR_VECTORS = TIML_PLANAR_VECTORS - (TILE_VECTORS <= 2) };

/* Where one term's input lies from its window's corner, and its weight from its output's first. */
typedef struct {
    dim input, weight;
} planar_term;

typedef struct {
    const timl_planar_conv_op *op;
    map in;
    sink out;
    const activation *activation;
    dim inputs, outputs; /* of a group */
    dim phases, col_phases;
    range rows, cols; /* that the first output of any phase reads */
    dim line;         /* floats from one row of a plane to the next */
    values weights;
    planar_term *terms; /* each phase's in turn */
    float *staged, *planes;
} planar_job;

static range widened(range reach, const axis *a)
{
    return (range){min(reach.begin, -a->padding), max(reach.end, (a->taps - 1) * a->dilation + 1 - a->padding)};
}

static sweep phase_of(const planar_job *t, dim phase)
{
    return sweep_of(&t->op->window, &t->out.map, t->op->backward, phase);
}

static filter_bank group_bank(const planar_job *t, dim group)
{
    const bool backward = t->op->backward;
    return bank_of(t->weights, t->op->window.rows * t->op->window.cols, backward ? t->outputs : t->inputs,
                   backward ? t->inputs : t->outputs, group);
}

static void list_terms(planar_job *t)
{
    t->rows = t->cols = (range){INT32_MAX, INT32_MIN};
    for (dim phase = 0; phase < t->phases; phase++) {
        const sweep s = phase_of(t, phase);
        if (!taps_of(&s)) continue;
        t->rows = widened(t->rows, &s.row);
        t->cols = widened(t->cols, &s.col);
    }
    t->line = t->op->blocking.cols + length(t->cols) - 1;
    const filter_bank bank = group_bank(t, 0);
    planar_term *term = t->terms;
    for (dim phase = 0; phase < t->phases; phase++) {
        const sweep s = phase_of(t, phase);
        for (dim input = 0; input < t->inputs; input++)
            for (dim tap = 0; tap < taps_of(&s); tap++, term++) {
                const dim row = tap / s.col.taps * s.row.dilation - s.row.padding - t->rows.begin;
                const dim col = tap % s.col.taps * s.col.dilation - s.col.padding - t->cols.begin;
                const dim stored = stored_tap(&s, tap);
                term->input = input * t->op->blocking.pitch + row * t->line + col;
                term->weight =
                    t->op->backward ? weight_at(&bank, stored, 0, input) : weight_at(&bank, stored, input, 0);
            }
    }
}

static void copy_run(const float *from, float *to, dim count)
{
    EACH_VECTOR(0, count) vec_store_n(to + c, vec_load_n(from + c, n), n);
}

static void stage_planes(const planar_job *t, const box *b, range channels)
{
    const map *in = &t->in;
    const dim pitch = t->op->blocking.pitch, apart = t->op->input.map.channel_stride;
    const range rows = {b->rows.begin + t->rows.begin, b->rows.end + t->rows.end - 1};
    const range cols = {b->cols.begin + t->cols.begin, b->cols.end + t->cols.end - 1};
    const range inside = {max(cols.begin, 0), min(cols.end, in->cols)};
    if (rows.begin < 0 || rows.end > in->rows || length(inside) < length(cols))
        memset(t->staged, 0, sizeof(float) * (size_t)(length(channels) * pitch));
    for (dim row = max(rows.begin, 0); row < min(rows.end, in->rows) && length(inside) > 0; row++) {
        const float *from = (const float *)pixel(in, b->samples.begin, row, inside.begin).data + channels.begin * apart;
        float *to = t->staged + (row - rows.begin) * t->line + inside.begin - cols.begin;
        if (apart == 1)
            transpose(from, in->col_stride, to, pitch, length(inside), length(channels));
        else
            for (dim c = 0; c < length(channels); c++) copy_run(from + c * apart, to + c * pitch, length(inside));
    }
}

/* Some outputs of one group and phase. */
typedef struct {
    const float *input, *weights;
    dim weight_step; /* between outputs */
    const planar_term *terms, *end;
    const sink *out;
    dim channel;
    float *planes; /* written in whole tiles */
    dim plane_step, count;
} planar_sums;

INLINE void sum_planes(const planar_sums *job, int outputs)
{
    const planar_sums p = *job;
    const sink out = *p.out;
    for (dim first = 0; first < p.count; first += PLANAR_VECTORS * VEC_LANES) {
        vec sums[PLANAR_OUTPUTS][PLANAR_VECTORS] = {0};
        for (const planar_term *term = p.terms; term < p.end; term++) {
            const float *from = p.input + first + term->input;
            vec x[PLANAR_VECTORS];
            UNROLL for (int v = 0; v < PLANAR_VECTORS; v++) x[v] = vec_load_once(from + v * VEC_LANES);
            UNROLL for (int o = 0; o < outputs; o++) {
                const vec weight = vec_splat(p.weights[o * p.weight_step + term->weight]);
                UNROLL for (int v = 0; v < PLANAR_VECTORS; v++) sums[o][v] = vec_fma(x[v], weight, sums[o][v]);
            }
        }
        UNROLL for (int o = 0; o < outputs; o++) {
            const vec scale = vec_splat(out.scale ? out.scale[p.channel + o] : 1);
            const vec shift = vec_splat(out.shift ? out.shift[p.channel + o] : 0);
            UNROLL for (int v = 0; v < PLANAR_VECTORS; v++) {
                const vec y = vec_clamp(vec_fma(sums[o][v], scale, shift), vec_splat(out.low), vec_splat(out.high));
                vec_store(p.planes + o * p.plane_step + first + v * VEC_LANES, y);
            }
        }
    }
}

NOINLINE void sum_outputs(const planar_sums *p, dim outputs)
{
    if (outputs == 1)
        sum_planes(p, 1);
    else if (outputs == 2)
        sum_planes(p, 2);
    else if (outputs == 3)
        sum_planes(p, 3);
    else
        sum_planes(p, PLANAR_OUTPUTS);
}

/* `p` has one phase's terms, and the place of its first plane. */
static void make_planes(const planar_job *t, range groups, planar_sums p)
{
    for (dim group = groups.begin; group < groups.end; group++, p.input += t->inputs * t->op->blocking.pitch) {
        const filter_bank bank = group_bank(t, group);
        for (dim first = 0; first < t->outputs; first += PLANAR_OUTPUTS) {
            const dim outputs = min(t->outputs - first, PLANAR_OUTPUTS);
            const dim start = t->op->backward ? weight_at(&bank, 0, first, 0) : weight_at(&bank, 0, 0, first);
            p.weights = (const float *)bank.values.data + start;
            p.channel = group * t->outputs + first;
            sum_outputs(&p, outputs);
            for (dim channel = p.channel; channel < p.channel + outputs; channel++, p.planes += p.plane_step) {
                const activation *a = t->activation;
                if (!a) continue;
                const activation own = {a->function, a->slopes ? a->slopes[channel] : a->alpha, NULL};
                activate_pixels(&own, p.planes, 1, 0, (range){0, p.count});
            }
        }
    }
}

/* The planes go by the phase of their cols, and then by channel. `s` is the first of those phases. */
static void write_planes(const planar_job *t, const sweep *s, const box *b, range channels)
{
    const map *out = &t->out.map;
    const dim step = t->op->blocking.width, apart = t->op->output.map.channel_stride;
    const dim phases = t->col_phases, count = length(channels), cols = length(b->cols);
    float *corner = (float *)pixel(out, b->samples.begin, 0, 0).data + s->output_offset + channels.begin * apart +
                    b->rows.begin * s->output_row_stride + b->cols.begin * s->output_col_stride;
    for (dim c = 0; c < (apart == 1 ? 1 : count); c++)
        for (dim row = 0; row < min(b->rows.end, s->row.outputs) - b->rows.begin; row++) {
            const float *from = t->planes + c * step + row * t->line;
            float *to = corner + c * apart + row * s->output_row_stride;
            if (apart > 1 && phases == 1)
                copy_run(from, to, cols);
            else if (apart > 1)
                transpose(from, count * step, to, phases, phases, cols);
            else if (out->col_stride == count)
                transpose(from, step, to, s->output_col_stride, phases * count, cols);
            else
                for (dim phase = 0; phase < phases; phase++, from += count * step, to += out->col_stride)
                    transpose(from, step, to, s->output_col_stride, count, cols);
        }
}

static void convolve_planes(const planar_job *t, const box *b, range groups)
{
    const range channels = {groups.begin * t->outputs, groups.end * t->outputs};
    stage_planes(t, b, (range){groups.begin * t->inputs, groups.end * t->inputs});
    planar_sums p = {.input = t->staged,
                     .weight_step = t->op->backward ? TIML_PANEL : 1,
                     .end = t->terms,
                     .out = &t->out,
                     .plane_step = t->op->blocking.width,
                     .count = (length(b->rows) - 1) * t->line + length(b->cols)};
    for (dim first = 0; first < t->phases; first += t->col_phases) {
        for (dim phase = 0; phase < t->col_phases; phase++) {
            const sweep s = phase_of(t, first + phase);
            p.terms = p.end;
            p.end += taps_of(&s) * t->inputs;
            p.planes = t->planes + phase * length(channels) * p.plane_step;
            make_planes(t, groups, p);
        }
        const sweep s = phase_of(t, first);
        write_planes(t, &s, b, channels);
    }
}

KERNEL(planar_conv)
{
    const timl_blocking *most = &op->blocking;
    planar_job t = {.op = op,
                    .in = map_of(&op->input.map, frame),
                    .out = sink_of(&op->output, frame),
                    .activation = ACTIVATION_OF(op, frame),
                    .inputs = op->input.map.channels / op->groups,
                    .outputs = op->output.map.channels / op->groups,
                    .col_phases = op->window.col_stride,
                    .weights = values_of(&op->weights, frame),
                    .terms = scratch(&op->tables, frame),
                    .staged = scratch(&op->staged, frame),
                    .planes = scratch(&op->partial, frame)};
    t.phases = phases_of(&op->window, &t.out.map, op->backward);
    assert(most->samples == 1 && t.out.map.cols % t.col_phases == 0 && !t.out.addend.data && !frame->end_row);
    list_terms(&t);

    /* Shards share out planes by their channels, and pixels by their rows. */
    const bool by_channels = op->input.map.channel_stride > 1 && op->output.map.channel_stride > 1;
    const sweep largest = phase_of(&t, 0);
    const dim boxes = count_boxes(&largest, most, frame->samples), blocks = ceil_div(op->groups, most->depth);
    const range units = shard_of(boxes * blocks, frame);
    for (dim unit = units.begin; unit < units.end; unit++) {
        const box b = box_at(&largest, most, frame->samples, by_channels ? unit % boxes : unit / blocks);
        const dim first = (by_channels ? unit / boxes : unit % blocks) * most->depth;
        convolve_planes(&t, &b, (range){first, min(first + most->depth, op->groups)});
    }
}
