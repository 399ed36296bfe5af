/* int8 depthwise convolution, with weights as [tap][output channel]:
 *
 *   y[pixel][c] = limited(scaled(bias[c] + sum over taps of (x[pixel + tap][c / multiplier] - input_zero) *
 * weights[tap][c]))
 *
 * The products are summed as floats, which is exact and takes one instruction where integers take three. */
#include "integer.h"

#include "sweep.h"

/* So many products of up to 255 * 128 stay below 2^24. */
enum { PIXELS = 8, EXACT_TAPS = 512 };

INLINE vec centred(const int8_t *p, dim n, int32_t zero)
{
    return __builtin_convertvector(ivec_load_int8(p, n) - zero, vec);
}

static void stage_repeated(const int8_t *from, range channels, dim repeat, int32_t zero, float *to)
{
    for (dim c = channels.begin; c < channels.end; c++) to[c - channels.begin] = (float)(from[c / repeat] - zero);
}

/* Copies the pixels in `under`, `pitch` apart, with zeros outside the map. Each is written in whole vectors. */
static void stage_box(const map *input, const box *under, range channels, dim repeat, int32_t zero, dim pitch,
                      float *to)
{
    const map in = *input;
    const dim width = length(channels), cols = length(under->cols), before = min(max(-under->cols.begin, 0), cols);
    const dim inside = max(min(under->cols.end, in.cols) - max(under->cols.begin, 0), 0);
    for (dim sample = under->samples.begin; sample < under->samples.end; sample++)
        for (dim row = under->rows.begin; row < under->rows.end; row++, to += cols * pitch) {
            const dim count = row < 0 || row >= in.rows ? 0 : inside;
            for (dim i = 0; i < before * pitch; i += VEC_LANES) vec_store(to + i, vec_zero());
            const int8_t *from = count ? bytes_at(&in, sample, row, under->cols.begin + before) : NULL;
            float *line = to + before * pitch;
            if (count && repeat == 1 && in.col_stride == pitch && width == pitch) {
                for (dim i = 0; i < count * pitch; i += VEC_LANES)
                    vec_store(line + i, centred(from + channels.begin + i, count * pitch - i, zero));
            } else {
                for (dim i = 0; i < count; i++, line += pitch)
                    if (repeat > 1)
                        stage_repeated(from + i * in.col_stride, channels, repeat, zero, line);
                    else
                        for (dim c = 0; c < width; c += VEC_LANES)
                            vec_store(line + c,
                                      centred(from + i * in.col_stride + channels.begin + c, width - c, zero));
            }
            for (dim i = (before + count) * pitch; i < cols * pitch; i += VEC_LANES) vec_store(to + i, vec_zero());
        }
}

typedef struct {
    const float *staged, *weights; /* the weights are [tap][pitch] */
    const dim *windows, *taps, *pixels;
    dim pixel_count, tap_count, pitch;
} task;

INLINE void convolve_vector(const task *t, dim tap_count, dim c, dim n, ivec bias, const factor *f, const limits *l,
                            int8_t *output)
{
    for (dim first = 0; first < t->pixel_count; first += PIXELS) {
        const dim count = min(PIXELS, t->pixel_count - first);
        const float *corners[PIXELS];
        ivec totals[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) {
            corners[i] = t->staged + t->windows[first + (i < count ? i : 0)] + c;
            totals[i] = bias;
        }
        for (dim begin = 0; begin < tap_count; begin += EXACT_TAPS) {
            vec sums[PIXELS] = {0};
            for (dim tap = begin; tap < min(begin + EXACT_TAPS, tap_count); tap++) {
                const vec weight = vec_load(t->weights + tap * t->pitch + c);
                const dim offset = t->taps[tap];
                UNROLL for (int i = 0; i < PIXELS; i++)
                    sums[i] = vec_fma(vec_load(corners[i] + offset), weight, sums[i]);
            }
            UNROLL for (int i = 0; i < PIXELS; i++)
                totals[i] = ivec_add(totals[i], __builtin_convertvector(sums[i], ivec));
        }
        UNROLL for (int i = 0; i < PIXELS; i++)
            if (i < count) ivec_store_int8(output + t->pixels[first + i], limited(scaled(totals[i], f), l), n);
    }
}

static __attribute__((noinline)) void convolve(const task *job, const timl_integer_depthwise_op *op, scalers table,
                                               range channels, int8_t *output)
{
    const task t = *job;
    const limits l = limits_of(op->output_zero, op->low, op->high);
    for (dim channel = channels.begin; channel < channels.end; channel += VEC_LANES) {
        const factor f = factors_at(table, channel);
        const ivec bias = ivec_load(scaler_row(table, BIAS_ROW, channel));
        const dim c = channel - channels.begin, n = channels.end - channel;
        if (n >= VEC_LANES && t.tap_count == 9)
            convolve_vector(&t, 9, c, VEC_LANES, bias, &f, &l, output + channel);
        else
            convolve_vector(&t, t.tap_count, c, n, bias, &f, &l, output + channel);
    }
}

KERNEL(integer_depthwise)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const sweep s = within_band(sweep_of(&op->window, &out, false, 0), frame);
    const dim blocks = ceil_div(out.channels, most->depth), pitch = most->pitch,
              most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *taps = pixels + most_pixels;
    float *staged = scratch(&op->staged, frame), *floats = scratch(&op->packed, frame);
    const int8_t *weights = address(&op->weights, frame);
    assert(pitch % VEC_LANES == 0 && pitch >= most->depth && op->packed.channels >= taps_of(&s) * pitch);

    task t = {staged, floats, windows, taps, pixels, 0, taps_of(&s), pitch};
    const range units = shard_of(count_boxes(&s, most, frame->samples) * blocks, frame);
    for (dim unit = units.begin; unit < units.end;) {
        const box b = box_at(&s, most, frame->samples, unit / blocks), under = box_under(&s, &b);
        const dim line = length(under.cols) * pitch, sample = length(under.rows) * line;
        const patch p = {
            staged, sample, s.row.stride * line, s.col.stride * pitch, s.row.dilation * line, s.col.dilation * pitch};
        assert(length(under.samples) * sample <= op->staged.channels);
        list_windows(&b, &p, windows);
        list_taps(&s, &p, 1, taps);
        list_outputs(&s, &b, &out, pixels);
        t.pixel_count = pixels_of(&b);
        for (dim first = unit % blocks * most->depth; first < out.channels && unit < units.end;
             first += most->depth, unit++) {
            const range channels = {first, min(first + most->depth, out.channels)};
            for (dim tap = 0; tap < t.tap_count; tap++)
                for (dim c = 0; c < length(channels); c += VEC_LANES)
                    vec_store(floats + tap * pitch + c,
                              centred(weights + tap * out.channels + first + c, length(channels) - c, 0));
            stage_box(&in, &under, channels, out.channels / in.channels, (int32_t)op->input_zero, pitch, staged);
            convolve(&t, op, scalers_of(&op->scalers, frame), channels, out.values.data);
        }
    }
}
