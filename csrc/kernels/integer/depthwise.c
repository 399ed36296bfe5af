/* int8 depthwise convolution, with weights as [tap][output channel]:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of (x[pixel + tap][c / multiplier] - input_zero) *
 * weights[tap][c]))
 *
 * Each staged word holds a value, and above it those of the taps over it in the window's column, as far as they fit.
 * One dot product then takes up to four taps: a 3x3 window is three products. */
#include "nibbles.h"

#include "kernels/conv/sweep.h"

/* The bits of one term. Without an instruction for them, bytes would cost more than whole words. */
typedef enum { BYTE_TERMS = 8, HALF_TERMS = 16, WHOLE_TERMS = 32 } term_bits;

/* The word's terms move up, and `x` comes in below them. */
INLINE ivec with_term(term_bits bits, ivec word, ivec x)
{
    if (bits == WHOLE_TERMS) return x;
    return (ivec)((uvec)word << (bits % 32)) | (x & (bits == BYTE_TERMS ? 0xff : 0xffff));
}

/* The same for an input's `bytes`, as numbers to 255. Unless the dot product takes signed ones, each gets 128 added. */
INLINE ivec with_input(term_bits bits, ivec word, ivec bytes)
{
    const ivec moved = bits == WHOLE_TERMS ? ivec_splat(0) : (ivec)((uvec)word << (bits % 32));
    return moved ^ bytes ^ (bits == BYTE_TERMS ? BYTE_OFFSET : 128);
}

INLINE ivec plus_terms(term_bits bits, ivec sums, ivec weights, ivec terms)
{
#if HAS_DOT_EXTENSION
    if (bits == BYTE_TERMS) return ivec_dot_extended(sums, weights, terms);
#endif
    return bits == HALF_TERMS ? ivec_dot(sums, weights, terms) : ivec_add(sums, weights * terms);
}

/* One block of channels, over one box. `pitch` words separate the staged pixels. */
typedef struct {
    const timl_integer_depthwise_op *op;
    map in, out;
    sweep sweep;
    box box, under;
    range channels;
    scalers scalers;
    const int8_t *stored; /* the layer's weights */
    dim pitch, weight_pitch;
    int32_t *staged,
        *weights;          /* the weights are [word of taps][weight_pitch], and then what they give on padding alone */
    dim *taps, tap_count;  /* each word's offset from a window's corner */
    dim *windows, *pixels; /* each pixel's offset in `staged`, and in the output */
} depthwise_task;

/* A column's taps go into words from the last one up, so the first word may reach above the window. */
INLINE void pack_taps(term_bits bits, depthwise_task *t)
{
    const dim rows = t->sweep.row.taps, cols = t->sweep.col.taps, terms = 32 / (dim)bits, filters = t->out.channels;
    const dim line = length(t->under.cols) * t->pitch;
    ivec padding = ivec_splat(0);
    for (dim i = 0; i < terms; i++) padding = with_input(bits, padding, ivec_splat((uint8_t)t->op->input_zero));
    for (dim c = 0; c < length(t->channels); c += VEC_LANES) {
        ivec on_padding = ivec_splat(0);
        t->tap_count = 0;
        for (dim last = rows - 1; last >= 0; last -= terms)
            for (dim col = 0; col < cols; col++) {
                ivec word = ivec_splat(0);
                for (dim row = max(last - terms + 1, 0); row <= last; row++) {
                    const int8_t *weight = t->stored + (row * cols + col) * filters + t->channels.begin + c;
                    word = with_term(bits, word, ivec_load_int8(weight, length(t->channels) - c));
                }
                on_padding = plus_terms(bits, on_padding, word, padding);
                ivec_store(t->weights + t->tap_count * t->weight_pitch + c, word);
                t->taps[t->tap_count++] = last * t->sweep.row.dilation * line + col * t->sweep.col.dilation * t->pitch;
            }
        ivec_store(t->weights + t->tap_count * t->weight_pitch + c, on_padding);
    }
}

/* `count` words from their values, or without `from` from the zero point. `above` has the words one tap up. */
INLINE void stage_run(term_bits bits, const int8_t *from, ivec zero, const int32_t *above, int32_t *to, dim count)
{
    dim i = 0;
    for (; from && i + VEC_LANES <= count; i += VEC_LANES)
        ivec_store(to + i, with_input(bits, ivec_load(above + i), ivec_load_bytes((const uint8_t *)from + i)));
    for (; i < count; i += VEC_LANES)
        ivec_store(to + i,
                   with_input(bits, ivec_load(above + i), from ? ivec_load_int8(from + i, count - i) & 0xff : zero));
}

INLINE void stage_repeated(term_bits bits, const int8_t *from, range channels, dim repeat, const int32_t *above,
                           int32_t *to)
{
    for (dim first = 0; first < length(channels); first += VEC_LANES) {
        int8_t lanes[VEC_LANES] = {0};
        for (dim i = 0; i < min(length(channels) - first, VEC_LANES); i++)
            lanes[i] = from[(channels.begin + first + i) / repeat];
        ivec_store(to + first, with_input(bits, ivec_load(above + first), ivec_load_bytes((const uint8_t *)lanes)));
    }
}

/* Runs are written in whole vectors and in order, so each mends what the one before wrote past its end. */
INLINE void stage_words(term_bits bits, const depthwise_task *t)
{
    const map *in = &t->in;
    const dim width = length(t->channels), pitch = t->pitch, cols = length(t->under.cols),
              repeat = t->out.channels / in->channels;
    const dim before = min(max(-t->under.cols.begin, 0), cols), up = t->sweep.row.dilation;
    const dim inside = max(min(t->under.cols.end, in->cols) - max(t->under.cols.begin, 0), 0);
    const ivec zero = ivec_splat((uint8_t)t->op->input_zero);
    int32_t *to = t->staged;
    for (dim sample = t->under.samples.begin; sample < t->under.samples.end; sample++)
        for (dim row = t->under.rows.begin; row < t->under.rows.end; row++, to += cols * pitch) {
            /* What lies above the first rows has no weight, so anything will do. */
            const int32_t *above = row - t->under.rows.begin < up ? to : to - up * cols * pitch;
            const dim count = row < 0 || row >= in->rows ? 0 : inside;
            const int8_t *from = count ? bytes_at(in, sample, row, t->under.cols.begin + before) : NULL;
            dim at = before * pitch;
            stage_run(bits, NULL, zero, above, to, at);
            if (count && repeat == 1 && in->col_stride == pitch && width == pitch)
                stage_run(bits, from + t->channels.begin, zero, above + at, to + at, count * pitch);
            else
                for (dim i = 0; i < count; i++, from += in->col_stride, at += pitch)
                    if (repeat > 1)
                        stage_repeated(bits, from, t->channels, repeat, above + at, to + at);
                    else
                        stage_run(bits, from + t->channels.begin, zero, above + at, to + at, width);
            at = (before + count) * pitch;
            stage_run(bits, NULL, zero, above + at, to + at, cols * pitch - at);
        }
}

enum { HELD_WORDS = 6 };

/* Up to HELD_WORDS of weights stay in registers, where their count is a constant. */
typedef struct {
    ivec bias, weights[HELD_WORDS];
    const int32_t *inputs[HELD_WORDS];
} held_taps;

INLINE ivec window_sum(term_bits bits, const depthwise_task *t, dim held, const held_taps *h, dim c, dim window)
{
    ivec sums = h->bias;
    UNROLL for (int i = 0; i < held; i++)
        sums = plus_terms(bits, sums, h->weights[i], ivec_load(h->inputs[i] + window));
    for (dim i = 0; !held && i < t->tap_count; i++)
        sums = plus_terms(bits, sums, ivec_load(t->weights + i * t->weight_pitch + c),
                          ivec_load(t->staged + t->taps[i] + c + window));
    return sums;
}

/* One vector of the block's channels, from `c` on. */
INLINE void convolve_vector(term_bits bits, const depthwise_task *t, dim held, dim c)
{
    const dim channel = t->channels.begin + c, n = t->channels.end - channel, count = pixels_of(&t->box);
    const dim *windows = t->windows, *pixels = t->pixels;
    const requantizer r = requantizer_of(factors_at(t->scalers, channel), t->op->output_zero, t->op->low, t->op->high);
    int8_t *output = (int8_t *)t->out.values.data + channel;
    held_taps h;
    h.bias = (ivec)((uvec)ivec_load(scaler_row(t->scalers, BIAS_ROW, channel)) -
                    (uvec)ivec_load(t->weights + t->tap_count * t->weight_pitch + c));
    UNROLL for (int i = 0; i < held; i++) {
        h.weights[i] = ivec_load(t->weights + i * t->weight_pitch + c);
        h.inputs[i] = t->staged + t->taps[i] + c;
    }
    dim first = 0;
    for (; n >= VEC_LANES && first + 4 <= count; first += 4) {
        int8_t *to[4];
        ivec sums[4];
        UNROLL for (int i = 0; i < 4; i++) sums[i] = window_sum(bits, t, held, &h, c, windows[first + i]);
        UNROLL for (int i = 0; i < 4; i++) to[i] = output + pixels[first + i];
        store_four_requantized(to, sums, &r);
    }
    for (; first < count; first++)
        store_requantized(output + pixels[first], window_sum(bits, t, held, &h, c, windows[first]), &r, n);
}

INLINE void run_task(term_bits bits, depthwise_task *t, bool has_weights)
{
    const dim of_3x3 = bits == BYTE_TERMS ? 3 : HELD_WORDS;
    if (!has_weights) pack_taps(bits, t);
    stage_words(bits, t);
    for (dim c = 0; c < length(t->channels); c += VEC_LANES)
        if (t->tap_count == of_3x3)
            convolve_vector(bits, t, of_3x3, c);
        else
            convolve_vector(bits, t, 0, c);
}

KERNEL(integer_depthwise)
{
    const timl_blocking *most = &op->blocking;
    depthwise_task t = {
        .op = op, .in = map_of(&op->input, frame), .out = map_of(&op->output, frame), .pitch = most->pitch};
    t.sweep = within_band(sweep_of(&op->window, &t.out, false, 0), frame);
    t.scalers = scalers_of(&op->scalers, frame);
    t.stored = as_bytes(&op->weights, scratch(&op->unpacked, frame), frame);
    t.weight_pitch = round_up(t.pitch, VEC_LANES);
    t.staged = scratch(&op->staged, frame);
    t.weights = scratch(&op->packed, frame);
    t.taps = scratch(&op->tables, frame);
    t.windows = t.taps + taps_of(&t.sweep);
    t.pixels = t.windows + most->samples * most->rows * most->cols;
    assert(t.pitch >= most->depth && op->packed.channels >= (taps_of(&t.sweep) + 1) * t.weight_pitch);

    const dim blocks = ceil_div(t.out.channels, most->depth);
    const range units = shard_of(count_boxes(&t.sweep, most, frame->samples) * blocks, frame);
    for (dim unit = units.begin, last_line = -1; unit < units.end;) {
        t.box = box_at(&t.sweep, most, frame->samples, unit / blocks);
        t.under = box_under(&t.sweep, &t.box);
        const dim line = length(t.under.cols) * t.pitch;
        assert(pixels_of(&t.under) * t.pitch + VEC_LANES <= op->staged.channels);
        list_windows(
            &t.box,
            &(patch){NULL, length(t.under.rows) * line, t.sweep.row.stride * line, t.sweep.col.stride * t.pitch, 0, 0},
            t.windows);
        list_outputs(&t.sweep, &t.box, &t.out, t.pixels);
        for (dim first = unit % blocks * most->depth; first < t.out.channels && unit < units.end;
             first += most->depth, unit++) {
            const bool has_weights = blocks == 1 && line == last_line;
            t.channels = (range){first, min(first + most->depth, t.out.channels)};
            if (HAS_DOT_EXTENSION && timl_has_dot_extension())
                run_task(BYTE_TERMS, &t, has_weights);
            else
                run_task(DOT_TERMS == 2 ? HALF_TERMS : WHOLE_TERMS, &t, has_weights);
            last_line = line;
        }
    }
}
