/* Convolution with so few outputs in a group that a vector of them would be half empty, or worse.
 *
 * Each output gets several lanes instead, which sum different terms and are added up at the end. A window's terms lie
 * side by side in runs of `blocking.depth`, and `blocking.width` of them are loaded at once. */
#include "sweep.h"

enum { PIXELS = TIML_NARROW_PIXELS };

typedef struct {
    dim inputs, outputs; /* of a group */
    dim lanes;           /* for each output */
    dim run, width;
} narrow_job;

/* A run's last load steps back to stay inside it. */
INLINE dim load_start(const narrow_job *t, dim term) { return min(term, t->run - t->width); }
INLINE dim next_load(const narrow_job *t, dim term) { return term + t->width < t->run ? term + t->width : 0; }

/* Writes a vector of weights for each load. Terms that a load repeats get zeros. */
static void pack_loads(const narrow_job *t, const sweep *s, const filter_bank *bank, bool transposed, float *packed)
{
    for (dim tap = 0; tap < taps_of(s);) {
        dim stored = stored_tap(s, tap), input = 0;
        for (dim first = 0; first < t->run; first += t->width, packed += VEC_LANES) {
            vec_store(packed, vec_zero());
            for (dim term = first; term < min(first + t->width, t->run); term++) {
                for (dim output = 0; output < t->outputs; output++) {
                    const dim at =
                        transposed ? weight_at(bank, stored, output, input) : weight_at(bank, stored, input, output);
                    packed[output * t->lanes + term - load_start(t, first)] =
                        bank->values.half ? vec_lane(load(bank->values, at, 1), 0)
                                          : ((const float *)bank->values.data)[at];
                }
                if (++input == t->inputs) input = 0, stored = stored_tap(s, ++tap);
            }
        }
    }
}

/* Lists the offset of each load from a window's corner, and returns how many there are. */
static dim list_loads(const narrow_job *t, const sweep *s, const patch *under, dim *offsets)
{
    dim count = 0;
    for (dim tap = 0; tap < taps_of(s); tap += t->run / t->inputs) {
        const dim start = tap / s->col.taps * under->row_tap + tap % s->col.taps * under->col_tap;
        for (dim first = 0; first < t->run; first += t->width) offsets[count++] = start + load_start(t, first);
    }
    return count;
}

typedef struct {
    const float *input, *weights;
    const dim *windows, *loads;
    dim pixels, load_count, lanes;
    float *sums; /* gets VEC_LANES / lanes floats for each pixel, and is written up to a vector beyond PIXELS more */
} dots;

INLINE void sum_loads(const dots *d, int width)
{
    float *to = d->sums;
    for (dim first = 0; first < d->pixels; first += PIXELS, to += PIXELS * VEC_LANES / d->lanes) {
        const float *corners[PIXELS];
        vec sums[PIXELS] = {0};
        UNROLL for (int i = 0; i < PIXELS; i++) corners[i] = d->input + d->windows[min(first + i, d->pixels - 1)];
        for (dim k = 0; k < d->load_count; k++) {
            const vec weights = vec_load(d->weights + k * VEC_LANES);
            const dim offset = d->loads[k];
            UNROLL for (int i = 0; i < PIXELS; i++)
                sums[i] = vec_fma(vec_repeat(corners[i] + offset, width), weights, sums[i]);
        }
        UNROLL for (int joined = 2; joined <= VEC_LANES; joined *= 2) {
            const int left = (int)ceil_div(PIXELS, joined);
            UNROLL for (int i = 0; i < left; i++) sums[i] = vec_add_pairs(sums[2 * i], sums[2 * i + 1]);
            if (joined < d->lanes) continue;
            UNROLL for (int i = 0; i < left; i++) vec_store(to + i * VEC_LANES, sums[i]);
            break;
        }
    }
}

NOINLINE void sum_windows(const dots *d, dim width)
{
    if (width == VEC_LANES)
        sum_loads(d, VEC_LANES);
    else if (width == 2)
        sum_loads(d, 2);
    else if (VEC_LANES > 4 && width == 4)
        sum_loads(d, 4);
    else if (VEC_LANES > 8)
        sum_loads(d, 8);
}

/* With one input and one output, and windows side by side, each lane is a pixel. */
static void sum_along_rows(const dots *d, dim cols, const narrow_job *t)
{
    enum { VECTORS = 4 };
    for (dim first = 0; first < d->pixels; first += cols)
        for (dim col = 0; col < cols; col += VECTORS * VEC_LANES) {
            const float *corner = d->input + d->windows[first + col];
            vec sums[VECTORS] = {0};
            dim left[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) left[v] = cols - col - v * VEC_LANES;
            for (dim k = 0, term = 0; k < d->load_count; k++, term = next_load(t, term))
                for (dim i = term - load_start(t, term); i < t->width; i++) {
                    const vec weight = vec_splat(d->weights[k * VEC_LANES + i]);
                    const float *x = corner + d->loads[k] + i;
                    UNROLL for (int v = 0; v < VECTORS; v++)
                        if (left[v] > 0) sums[v] = vec_fma(vec_load_n(x + v * VEC_LANES, left[v]), weight, sums[v]);
                }
            UNROLL for (int v = 0; v < VECTORS; v++)
                if (left[v] > 0) vec_store(d->sums + first + col + v * VEC_LANES, sums[v]);
        }
}

/* An infinite input in a lane whose weight is a padding zero makes a NaN. So each NaN is summed again, term by term. */
static void redo_nans(const dots *d, const narrow_job *t)
{
    const dim apart = VEC_LANES / t->lanes;
    ivec found = {0};
    for (dim i = 0; i < d->pixels * apart; i += VEC_LANES) found |= vec_load(d->sums + i) != vec_load(d->sums + i);
    if (!vec_nonzero_bits(vec_from(found))) return;
    for (dim pixel = 0; pixel < d->pixels; pixel++)
        for (dim output = 0; output < t->outputs; output++) {
            float *sum = d->sums + pixel * apart + output;
            if (!isnan(*sum)) continue;
            *sum = 0;
            for (dim k = 0, term = 0; k < d->load_count; k++, term = next_load(t, term))
                for (dim i = term - load_start(t, term); i < t->width; i++)
                    *sum += d->input[d->windows[pixel] + d->loads[k] + i] *
                            d->weights[k * VEC_LANES + output * t->lanes + i];
        }
}

static void finish_pixels(const narrow_job *t, const dots *d, const dim *pixels, const sink *out, dim channel)
{
    const dim apart = VEC_LANES / t->lanes, count = d->pixels;
    epilogue e = epilogue_at(out, channel, t->outputs);
    if (pixels[count - 1] - pixels[0] != (count - 1) * t->outputs) {
        const float *sums = d->sums;
        for (dim i = 0; i < count; i++) finish(&e, pixels[i], vec_load(sums + i * apart));
        return;
    }
    /* The outputs are one run, so a vector's pixels are closed up and finished together. */
    const ivec pixel = ivec_from((vec_from(ivec_lane_numbers()) + 0.5f) / (float)t->outputs);
    const ivec own = ivec_lane_numbers() - pixel * (int32_t)t->outputs;
    const ivec closed = (pixel * (int32_t)apart + own) & (VEC_LANES - 1);
    const dim outputs = t->outputs, together = t->lanes, first = pixels[0];
    const float *sums = d->sums;
    e.scale = vec_permute(e.scale, own);
    e.shift = vec_permute(e.shift, own);
    for (dim done = 0; done < count; done += together, sums += VEC_LANES) {
        e.n = min(together, count - done) * outputs;
        finish(&e, first + done * outputs, vec_permute(vec_load(sums), closed));
    }
}

KERNEL(narrow_conv)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    narrow_job t = {in.map.channels / op->groups, out.map.channels / op->groups, VEC_LANES, most->depth, most->width};
    while (t.outputs * t.lanes > VEC_LANES) t.lanes /= 2;
    assert(t.width > 1 && t.width <= min(t.lanes, t.run) && t.run % t.inputs == 0);
    const dim most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *loads = pixels + most_pixels;
    float *packed = scratch(&op->packed, frame);
    dots d = {
        .weights = packed, .windows = windows, .loads = loads, .lanes = t.lanes, .sums = scratch(&op->partial, frame)};

    for (dim phase = 0; phase < phases_of(&op->window, &out.map, op->backward); phase++) {
        const sweep s = within_band(sweep_of(&op->window, &out.map, op->backward, phase), frame);
        const dim boxes = count_boxes(&s, most, frame->samples);
        const range units = shard_of(op->groups * boxes, frame);
        for (dim unit = units.begin; unit < units.end; unit++) {
            const dim group = unit / boxes;
            if (unit == units.begin || unit % boxes == 0) {
                const filter_bank bank =
                    bank_of(values_of(&op->weights, frame), s.kernel_rows * s.kernel_cols,
                            op->backward ? t.outputs : t.inputs, op->backward ? t.inputs : t.outputs, group);
                pack_loads(&t, &s, &bank, op->backward, packed);
            }
            const box b = box_at(&s, most, frame->samples, unit % boxes);
            const range channels = {group * t.inputs, (group + 1) * t.inputs};
            const patch under = input_under(&s, &b, &in, channels, NULL, scratch(&op->staged, frame), most->pitch);
            list_windows(&b, &under, windows);
            list_outputs(&s, &b, &out.map, pixels);
            d.input = under.data;
            d.pixels = pixels_of(&b);
            d.load_count = list_loads(&t, &s, &under, loads);
            if (t.inputs * t.outputs * under.col_stride == 1 && t.width < VEC_LANES) {
                sum_along_rows(&d, length(b.cols), &t);
            } else {
                sum_windows(&d, t.width);
                redo_nans(&d, &t);
            }
            finish_pixels(&t, &d, pixels, &out, group * t.outputs);
        }
    }
}
