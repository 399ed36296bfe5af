/* Depthwise convolution. Weights are [tap][output channel]; with a multiplier, staging repeats each input
 * channel, so that inputs and outputs meet lane for lane. Channels go in blocks of `blocking.depth`. */
#include "sweep.h"

enum { PIXELS = 8, TAPS = 9 };

typedef struct {
    const float *input;
    const dim *windows, *taps, *weight_rows, *pixels;
    dim pixel_count, tap_count;
} task;

INLINE void convolve_box(const task *t, values weights, range channels, const sink *output)
{
    const sink out = *output;
    for (dim first = 0; first < t->pixel_count; first += PIXELS) {
        const dim count = min(PIXELS, t->pixel_count - first);
        const float *corners[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) corners[i] = t->input + t->windows[first + (i < count ? i : 0)];
        EACH_VECTOR(0, length(channels)) {
            vec sums[PIXELS] = {0};
            if (c % TIML_PANEL == 0 && first + 2 * PIXELS <= t->pixel_count)
                UNROLL for (int i = 0; i < PIXELS; i++)
                    __builtin_prefetch(advance(out.map.values, t->pixels[first + PIXELS + i] + channels.begin + c).data, 1);
            for (dim tap = 0; tap < t->tap_count; tap++) {
                const vec weight = load(weights, t->weight_rows[tap] + channels.begin + c, n);
                const dim offset = t->taps[tap] + c;
                UNROLL for (int i = 0; i < PIXELS; i++) sums[i] = vec_fma(vec_load(corners[i] + offset), weight, sums[i]);
            }
            epilogue e = epilogue_at(&out, channels.begin + c, n);
            if (n >= VEC_LANES && count == PIXELS && !e.output.half && !e.addend.data) {
                /* The common case, spelled out so that `finish` has no branch left. */
                e.n = VEC_LANES;
                UNROLL for (int i = 0; i < PIXELS; i++) finish(&e, t->pixels[first + i], sums[i]);
            } else {
                UNROLL for (int i = 0; i < PIXELS; i++)
                    if (i < count) finish(&e, t->pixels[first + i], sums[i]);
            }
        }
    }
}

static __attribute__((noinline)) void convolve(const task *t, values weights, range channels, const sink *out)
{
    if (weights.half)
        convolve_box(t, (values){weights.data, true}, channels, out);
    else
        convolve_box(t, (values){weights.data, false}, channels, out);
}

/* Backward with a multiplier, each input channel's gradient is the sum of its outputs'. */
static void convolve_and_fold(task t, values weights, range channels, dim multiplier, const sink *out, float *partial, dim *rows, dim pitch)
{
    const sink unfolded = {.map.values = {partial, false}, .low = -INFINITY, .high = INFINITY};
    const dim *pixels = t.pixels;
    for (dim i = 0; i < t.pixel_count; i++) rows[i] = i * pitch;
    t.pixels = rows;
    convolve(&t, advance(weights, channels.begin), (range){0, length(channels)}, &unfolded);
    EACH_VECTOR(0, length(channels) / multiplier) {
        const epilogue e = epilogue_at(out, channels.begin / multiplier + c, n);
        for (dim i = 0; i < t.pixel_count; i++) {
            vec sum = vec_zero();
            for (dim lane = 0; lane < min(n, VEC_LANES); lane++)
                for (dim j = 0; j < multiplier; j++) sum[lane] += partial[rows[i] + (c + lane) * multiplier + j];
            finish(&e, pixels[i], sum);
        }
    }
}

KERNEL(depthwise)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const values weights = map_of(&op->weights, frame).values;
    const dim filters = max(in.map.channels, out.map.channels), multiplier = filters / op->groups;
    const dim blocks = ceil_div(filters, most->depth), most_pixels = most->samples * most->rows * most->cols;
    const dim most_taps = op->window.rows * op->window.cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *rows = pixels + most_pixels;
    dim *taps = rows + most_pixels, *weight_rows = taps + most_taps;
    float *partial = scratch(&op->partial, frame);
    assert(most->depth % multiplier == 0 && most->pitch % VEC_LANES == 0);

    /* Phases are innermost: together they fill the same lines of the output. */
    const dim phases = phases_of(&op->window, &out.map, op->backward);
    const sweep largest = within_band(sweep_of(&op->window, &out.map, op->backward, 0), frame);
    const range units = shard_of(count_boxes(&largest, most, frame->samples) * blocks, frame);
    for (dim unit = units.begin; unit < units.end; unit++)
        for (dim phase = 0; phase < phases; phase++) {
            const sweep s = phase ? sweep_of(&op->window, &out.map, true, phase) : largest;
            box b = box_at(&largest, most, frame->samples, unit / blocks);
            b.rows.end = min(b.rows.end, s.row.outputs);
            b.cols.end = min(b.cols.end, s.col.outputs);
            if (length(b.rows) <= 0 || length(b.cols) <= 0) continue;
            const range channels = {unit % blocks * most->depth, min((unit % blocks + 1) * most->depth, filters)};
            const patch under = input_under(&s, &b, &in, channels, op->backward ? 1 : multiplier, scratch(&op->staged, frame), most->pitch);
            list_windows(&b, &under, windows);
            list_outputs(&s, &b, &out.map, pixels);
            list_taps(&s, &under, 1, taps);
            for (dim tap = 0; tap < taps_of(&s); tap++) weight_rows[tap] = stored_tap(&s, tap) * filters;
            const task t = {under.data, windows, taps, weight_rows, pixels, pixels_of(&b), taps_of(&s)};
            if (partial)
                convolve_and_fold(t, weights, channels, multiplier, &out, partial, rows, most->pitch);
            else
                convolve(&t, weights, channels, &out);
        }
}

static void sum_box(const task *t, const float *gradient, dim pitch, dim channels, float *sums, dim filters)
{
    for (dim first = 0; first < t->tap_count; first += TAPS) {
        const dim count = min(TAPS, t->tap_count - first);
        EACH_VECTOR(0, channels) {
            const float *taps[TAPS];
            vec totals[TAPS] = {0};
            UNROLL for (int i = 0; i < TAPS; i++) taps[i] = t->input + t->taps[first + (i < count ? i : 0)] + c;
            for (dim p = 0; p < t->pixel_count; p++) {
                const vec g = vec_load(gradient + p * pitch + c);
                const dim window = t->windows[p];
                UNROLL for (int i = 0; i < TAPS; i++) totals[i] = vec_fma(vec_load(taps[i] + window), g, totals[i]);
            }
            UNROLL for (int i = 0; i < TAPS; i++)
                if (i < count) accumulate(sums + (first + i) * filters + c, totals[i], n);
        }
    }
}

KERNEL(depthwise_gradient)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const source gradient = {.map = map_of(&op->gradient, frame), .plain = true};
    const sweep s = sweep_of(&op->window, &gradient.map, false, 0);
    const dim filters = gradient.map.channels, copy = frame->shard % most->copies;
    dim *windows = scratch(&op->tables, frame), *taps = windows + most->samples * most->rows * most->cols;
    float *packed = scratch(&op->packed, frame), *sums = copy_of(&op->sums, frame, copy);
    const range boxes = part_of(count_boxes(&s, most, frame->samples), copy, most->copies);
    const range blocks = part_of(ceil_div(filters, most->depth), frame->shard / most->copies, frame->shards / most->copies);
    for (dim index = boxes.begin; index < boxes.end; index++)
        for (dim block = blocks.begin; block < blocks.end; block++) {
            const box b = box_at(&s, most, frame->samples, index);
            const range channels = {block * most->depth, min((block + 1) * most->depth, filters)};
            const patch under = input_under(&s, &b, &in, channels, filters / op->groups, scratch(&op->staged, frame), most->pitch);
            stage(&gradient, &b, channels, 1, packed, most->pitch);
            list_windows(&b, &under, windows);
            list_taps(&s, &under, 1, taps);
            const task t = {.input = under.data, .windows = windows, .taps = taps, .pixel_count = pixels_of(&b), .tap_count = taps_of(&s)};
            sum_box(&t, packed, most->pitch, length(channels), sums + channels.begin, filters);
        }
}
