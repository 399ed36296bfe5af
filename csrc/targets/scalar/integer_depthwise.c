/* Integer depthwise convolution for processors that have no vectors:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of x[pixel + tap][c / multiplier] * weights[tap][c]))
 *
 * The input's zero point is in the bias, and is the padding. Each row is staged before any output that reads it is
 * written, so an output of the input's shape may be the input. */
#include "depthwise_tile.h"
#include "digits.h"

/* The outputs from `first` to `end`, whose windows start `padding` before the input. Steps are in bytes. */
typedef struct {
    dim first, end, taps, stride, dilation, padding, size, in_step, out_step;
} plane_axis;

INLINE dim inputs_under(const plane_axis *a, dim outputs)
{
    return (outputs - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

/* Four channels, of which `count` are real, and how their rows are staged. */
typedef struct {
    const int8_t *x;
    dim channel, count, multiplier;
    dim before, inside, after; /* a row's pixels */
    dim step;
    uint32_t padding;
    bool int16;
} plane_source;

ALWAYS_INLINE uint32_t *repeat_word(uint32_t *to, uint32_t word, dim count)
{
    for (; count > 0; count--) *to++ = word;
    return to;
}

NOINLINE void stage_odd_pixels(const plane_source *s, const int8_t *from, uint32_t *to)
{
    keep_this_call();
    const bool int16 = TIML_HAS_INT16 && s->int16;
    for (dim c = 0; c < s->count; c++) {
        const dim channel = s->multiplier > 1 ? (s->channel + c) / s->multiplier : s->channel + c;
        for (dim i = 0; i < s->inside; i++)
            set_integer(int16, to, BLOCK_OUTPUTS * i + c,
                        integer_at(int16, from + i * s->step, channel) ^ (int16 ? 0 : STAGED_OFFSET));
    }
}

ALWAYS_INLINE void stage_pixels_of(bool int16, const int8_t *from, dim step, dim count, uint32_t *to)
{
    const uint32_t offsets = int16 ? 0 : STAGED_OFFSET * UINT32_C(0x01010101);
    if (int16) {
        for (; count > 0; count--, from += step, to += 2)
            UNROLL for (int i = 0; i < 2; i++) to[i] = take_word(from + 4 * i);
        return;
    }
    for (; count >= 4; count -= 4, from += 4 * step, to += 4) {
        uint32_t words[4];
        UNROLL for (int i = 0; i < 4; i++) words[i] = take_word(from + i * step);
        UNROLL for (int i = 0; i < 4; i++) to[i] = words[i] ^ offsets;
    }
    for (; count > 0; count--, from += step) *to++ = take_word(from) ^ offsets;
}

/* Some rows of the input, which may lie outside it. */
NOINLINE void stage_rows(const plane_source *s, const plane_axis *down, range rows, uint32_t *to)
{
    keep_this_call();
    const bool int16 = TIML_HAS_INT16 && s->int16;
    const dim inside = s->inside, step = s->step, before = s->before << int16, after = s->after << int16;
    const uint32_t padding = s->padding;
    const bool by_words = s->count == BLOCK_OUTPUTS && s->multiplier == 1 &&
                          takes_words((uintptr_t)s->x | (uintptr_t)(step | down->in_step));
    for (dim row = rows.begin; row < rows.end; row++) {
        if (row < 0 || row >= down->size) {
            to = repeat_word(to, padding, before + (inside << int16) + after);
            continue;
        }
        const int8_t *from = s->x + row * down->in_step;
        to = repeat_word(to, padding, before);
        if (!by_words)
            stage_odd_pixels(s, from, to);
        else if (int16)
            stage_pixels_of(true, from + 2 * s->channel, step, inside, to);
        else
            stage_pixels_of(false, from + s->channel, step, inside, to);
        to = repeat_word(to + (inside << int16), padding, after);
    }
}

/* For sums of 16-bit terms that may not fit 32 bits. */
NOINLINE void store_long_window(const plane_job *job, const requantization *r, dim index, dim count, const int8_t *x,
                                int8_t *y)
{
    for (dim c = 0; c < count; c++) {
        int64_t sum = 0;
        for (dim tap = 0; tap < job->tap_count; tap++)
            sum += integer_at(true, x + job->taps[tap], c) * depthwise_weight(job->weights, tap, c);
        set_integer(true, y, c, output_of(r, index + c, sum));
    }
}

/* For any layer and any count of channels. */
NOINLINE void convolve_plane_slowly(const plane_job *job, const requantization *r, dim index, dim count)
{
    const bool int16 = TIML_HAS_INT16 && r->int16_terms;
    const int8_t *x = job->x;
    int8_t *y = job->y;
    for (dim row = 0; row < job->rows; row++, x += job->x_extra, y += job->y_extra)
        for (const int8_t *end = x + job->row_bytes; x != end; x += job->x_step, y += job->y_step) {
            uint32_t sums[BLOCK_OUTPUTS];
            if (int16 && !r->regular) {
                store_long_window(job, r, index, count, x, y);
                continue;
            }
            int16 ? sum_window(true, job, x, sums) : sum_window(false, job, x, sums);
            if (int16 && count == BLOCK_OUTPUTS)
                store_regular(true, true, r, index, BLOCK_OUTPUTS, sums, y);
            else
                store_outputs(r, index, count, sums, y);
        }
}

/* A sequence is taken as one row. */
INLINE void find_axes(const timl_scalar_depthwise_op *op, range rows, plane_axis *down, plane_axis *across)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const dim size = is_int16(in) ? 2 : 1;
    const bool turns = out->cols == 1 && w->cols == 1;
    *(turns ? across : down) = (plane_axis){rows.begin,
                                            rows.end,
                                            w->rows,
                                            w->row_stride,
                                            w->row_dilation,
                                            w->top,
                                            in->rows,
                                            in->row_stride * size,
                                            out->row_stride * size};
    *(turns ? down : across) = (plane_axis){0,
                                            out->cols,
                                            w->cols,
                                            w->col_stride,
                                            w->col_dilation,
                                            w->left,
                                            in->cols,
                                            in->col_stride * size,
                                            out->col_stride * size};
}

KERNEL(scalar_depthwise)
{
    const timl_view *in = &op->input, *out = &op->output;
    const bool int16 = is_int16(in), nibbles = TIML_HAS_INT4 && op->nibbles;
    const requantization r = REQUANTIZATION_OF(op, frame);
    const range band = band_of(out->rows, frame);
    plane_axis down, across;
    find_axes(op, band, &down, &across);
    const dim cols = across.end - across.first, width = inputs_under(&across, cols),
              pixel_bytes = BLOCK_OUTPUTS << int16;
    const dim left = across.first * across.stride - across.padding;
    int8_t *staged = start_of(op->staged, frame);
    dim *taps = start_of(op->taps, frame);

    plane_source from;
    from.multiplier = out->channels > in->channels ? out->channels / in->channels : 1;
    from.before = min(max(-left, 0), width);
    from.inside = max(min(left + width, across.size) - max(left, 0), 0);
    from.after = width - from.before - from.inside;
    from.step = across.in_step;
    from.padding = int16 ? 0 : (uint8_t)(op->input_zero ^ STAGED_OFFSET) * UINT32_C(0x01010101);
    from.int16 = int16;

    plane_job job;
    job.x = staged;
    job.pitch = width * pixel_bytes;
    job.x_step = across.stride * pixel_bytes;
    job.y_step = across.out_step;
    job.row_bytes = cols * job.x_step;
    job.x_extra = down.stride * job.pitch - job.row_bytes;
    job.y_extra = down.out_step - cols * job.y_step;
    job.rounding = 2 * r.zero + 1;
    job.taps = taps;
    job.tap_count = down.taps * across.taps;
    for (dim i = 0; i < down.taps; i++)
        for (dim j = 0; j < across.taps; j++)
            *taps++ = i * down.dilation * job.pitch + j * across.dilation * pixel_bytes;
    *taps = 0;

    const dim block_bytes = round_up(job.tap_count, 2) * BLOCK_OUTPUTS, kept = inputs_under(&down, 1) - down.stride;
    const bool is_fast = r.regular && has_a_plane_tile(int16, &op->window);
    for (dim sample = 0; sample < frame->samples; sample++) {
        const int8_t *weights = start_of(op->weights, frame);
        int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride << int16);
        from.x =
            (const int8_t *)address(in, frame) + (sample * in->sample_stride << int16) + max(left, 0) * across.in_step;
        for (dim c = 0; c < out->channels; c += BLOCK_OUTPUTS, weights += block_bytes >> nibbles) {
            from.channel = c;
            from.count = min(out->channels - c, BLOCK_OUTPUTS);
            job.weights = nibbles ? start_of(op->block, frame) : weights;
            if (nibbles) unpack_nibbles(start_of(op->block, frame), weights, block_bytes / 4, false);
            job.biases = r.biases + c;
            job.multipliers = r.multipliers + c * r.step;
            job.shifts = r.shifts + c * r.step;
            for (dim row = down.first; row < down.end; row += job.rows) {
                const dim top = row * down.stride - down.padding, held = row > down.first ? max(kept, 0) : 0;
                if (held) move_bytes(staged, staged + op->rows * down.stride * job.pitch, held * job.pitch);
                job.rows = min(down.end - row, op->rows);
                stage_rows(&from, &down, (range){top + held, top + inputs_under(&down, job.rows)},
                           (uint32_t *)(void *)(staged + held * job.pitch));
                job.y = y + row * down.out_step + across.first * across.out_step + (c << int16);
                if (is_fast && from.count == BLOCK_OUTPUTS)
                    convolve_plane(&job, start_of(op->prepared, frame));
                else
                    convolve_plane_slowly(&job, &r, c, from.count);
            }
        }
        for (dim row = band.begin; has_limits(&r) && row < band.end; row++)
            for (dim col = 0; col < out->cols; col++)
                apply_limits(&r, y + ((row * out->row_stride + col * out->col_stride) << int16), out->channels);
    }
}
