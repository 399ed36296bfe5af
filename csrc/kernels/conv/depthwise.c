/* Depthwise convolution, whose weights are [tap][output channel]. Channels go in blocks of `blocking.depth`.
 *
 * It also serves groups of a few outputs. Staging then repeats an input for each of its group's outputs, so that they
 * meet lane for lane, and makes a plane for each of the group's inputs. With several, the weights are in panels. */
#include "depthwise_row.h"
#include "sweep.h"
#include "totals.h"

enum { FEW_COLS = 4 };

/* Writes [plane][tap][channel] as floats in whole vectors. Groups of several inputs have their weights in panels. */
static void pack_filters(values weights, dim taps, dim planes, dim multiplier, dim filters, range channels, float *packed, dim pitch)
{
    for (dim plane = 0; plane < planes; plane++)
        for (dim tap = 0; tap < taps; tap++, packed += pitch) {
            if (planes == 1) {
                EACH_VECTOR(0, length(channels)) vec_store(packed + c, load(weights, tap * filters + channels.begin + c, n));
                continue;
            }
            memset(packed, 0, sizeof(float) * (size_t)pitch);
            for (dim first = channels.begin, group = first / multiplier; first < channels.end; first += multiplier, group++) {
                const filter_bank bank = bank_of(weights, taps, planes, multiplier, group);
                vec_store_n(packed + first - channels.begin, load(bank.values, weight_at(&bank, tap, plane, 0), multiplier), multiplier);
            }
        }
}

/* A staged box has its padding, so all of its inputs count. */
static course course_of(const axis *a, range outputs, dim inputs, bool is_staged)
{
    return (course){.outputs = length(outputs), .taps = a->taps, .stride = a->stride, .dilation = a->dilation,
                    .first = is_staged ? 0 : outputs.begin * a->stride - a->padding,
                    .size = is_staged ? length(outputs) * a->stride + a->taps * a->dilation : inputs};
}

/* Backward with a multiplier, each input channel's gradient is the sum of its outputs'. */
static void filter_and_fold(filtering f, dim multiplier, float *partial, dim pitch)
{
    const sink unfolded = {.map.values = {partial, false}, .low = -INFINITY, .high = INFINITY};
    const filtering given = f;
    f.output = &unfolded;
    f.output_offset = f.output_channel = 0;
    f.across.output_step = pitch;
    f.down.output_step = f.across.outputs * pitch;
    filter_box(&f);
    EACH_VECTOR(0, f.channels / multiplier) {
        const epilogue e = epilogue_at(given.output, given.output_channel / multiplier + c, n);
        for (dim row = 0; row < f.down.outputs; row++)
            for (dim col = 0; col < f.across.outputs; col++) {
                const float *terms = partial + row * f.down.output_step + col * pitch + c * multiplier;
                vec sum = vec_zero();
                for (dim lane = 0; lane < min(n, VEC_LANES); lane++)
                    for (dim j = 0; j < multiplier; j++) sum[lane] += terms[lane * multiplier + j];
                finish(&e, given.output_offset + row * given.down.output_step + col * given.across.output_step, sum);
            }
    }
}

/* `f` has the weights and the channels, and `weight_pitch` separates its stored taps. */
static void convolve_box(const timl_depthwise_op *op, const timl_frame *frame, const source *in, const sweep *s, const box *b,
                         filtering f, dim weight_pitch, dim multiplier)
{
    float *staged = scratch(&op->staged, frame), *partial = scratch(&op->partial, frame);
    const map *m = &in->map;
    const range channels = {f.output_channel, f.output_channel + f.channels};
    f.down = course_of(&s->row, b->rows, m->rows, staged);
    f.across = course_of(&s->col, b->cols, m->cols, staged);
    patch under = {m->values.data, m->sample_stride, s->row.stride * m->row_stride, s->col.stride * m->col_stride,
                   s->row.dilation * m->row_stride, s->col.dilation * m->col_stride};
    for (dim plane = staged ? f.planes - 1 : -1; plane >= 0; plane--) {
        const fan fanned = {multiplier, f.planes, plane};
        const bool is_fanned = !op->backward && multiplier * f.planes > 1;
        under = input_under(s, b, in, channels, is_fanned ? &fanned : NULL, staged + plane * f.input_plane, op->blocking.pitch);
    }
    f.input = under.data;
    f.input_offset = staged ? 0 : offset_in(m, b->samples.begin, f.down.first, f.across.first) + channels.begin;
    f.output_offset = s->output_offset + b->samples.begin * f.output->map.sample_stride +
                      b->rows.begin * s->output_row_stride + b->cols.begin * s->output_col_stride;
    if (taps_of(s)) f.weights += stored_tap(s, 0) * weight_pitch;
    f.down.window_step = under.row_stride, f.across.window_step = under.col_stride;
    f.down.tap_step = under.row_tap, f.across.tap_step = under.col_tap;
    f.down.output_step = s->output_row_stride, f.across.output_step = s->output_col_stride;
    f.down.weight_step = s->row.weight_step * s->kernel_cols * weight_pitch, f.across.weight_step = s->col.weight_step * weight_pitch;
    if (f.across.outputs < min(f.down.outputs, FEW_COLS)) { /* as in a sequence, which is one column */
        const course across = f.across;
        f.across = f.down, f.down = across;
    }
    const stretch upcoming = f.upcoming;
    for (dim sample = 0; sample < length(b->samples); sample++) {
        f.upcoming = part_of_stretch(upcoming, sample, length(b->samples));
        if (partial)
            filter_and_fold(f, multiplier, partial, op->blocking.pitch);
        else
            filter_box(&f);
        f.input_offset += under.sample_stride;
        f.output_offset += f.output->map.sample_stride;
    }
}

KERNEL(depthwise)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const values weights = map_of(&op->weights, frame).values;
    const dim filters = op->backward ? in.map.channels : out.map.channels, multiplier = filters / op->groups;
    const dim planes = op->backward ? 1 : in.map.channels / op->groups;
    const dim blocks = ceil_div(filters, most->depth), taps = op->window.rows * op->window.cols;
    float *packed = scratch(&op->packed, frame);
    assert(most->depth % multiplier == 0 && most->pitch % VEC_LANES == 0 && (most->pitch || (blocks == 1 && !packed)));

    begin_totals(&op->totals, frame);
    /* Phases are innermost: together they fill the same lines of the output. */
    const dim phases = phases_of(&op->window, &out.map, op->backward);
    const sweep largest = within_band(sweep_of(&op->window, &out.map, op->backward, 0), frame);
    const range units = shard_of(count_boxes(&largest, most, frame->samples) * blocks, frame);
    for (dim unit = units.begin; unit < units.end; unit++) {
        const range channels = {unit % blocks * most->depth, min((unit % blocks + 1) * most->depth, filters)};
        if (packed && (blocks > 1 || unit == units.begin)) pack_filters(weights, taps, planes, multiplier, filters, channels, packed, most->pitch);
        const bool fetches = most->pitch && phases == 1;
        const stretch next = fetches ? input_of_box(&largest, most, frame->samples, unit / blocks + 1, &in.map) : (stretch){0};
        const filtering f = {
            .upcoming = part_of_stretch(next, unit % blocks, blocks),
            .activation = ACTIVATION_OF(op, frame),
            .weights = packed ? packed : (const float *)weights.data + channels.begin,
            .planes = planes, .input_plane = op->staged.channels / planes, .weight_plane = taps * most->pitch,
            .channels = length(channels), .readable = packed ? most->pitch : length(channels),
            .output = &out, .output_channel = channels.begin,
        };
        for (dim phase = 0; phase < phases; phase++) {
            const sweep s = phase ? sweep_of(&op->window, &out.map, true, phase) : largest;
            box b = box_at(&largest, most, frame->samples, unit / blocks);
            b.rows.end = min(b.rows.end, s.row.outputs);
            b.cols.end = min(b.cols.end, s.col.outputs);
            if (length(b.rows) <= 0 || length(b.cols) <= 0) continue;
            convolve_box(op, frame, &in, &s, &b, f, packed ? most->pitch : filters, multiplier);
            const dim folded = op->backward ? multiplier : 1;
            total_up(&op->totals, frame, &out.map, outputs_of(&s, &b, &out.map), (range){channels.begin / folded, channels.end / folded});
        }
    }
}
