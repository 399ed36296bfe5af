/* Integer depthwise convolution for processors that have no vectors:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of x[pixel + tap][c / multiplier] * weights[tap][c]))
 *
 * The input's zero point is in the bias, and is the padding. Each row is staged before any output that reads it is
 * written, so an output of the input's shape may be the input. */
#include "depthwise_staging.h"
#include "digits.h"

/* For sums of 16-bit terms that may not fit 32 bits. */
NOINLINE void store_long_window(const plane_job *job, const requantization *r, dim index, dim count, const int8_t *x,
                                int8_t *y)
{
    for (dim c = 0; c < count; c++) {
        int64_t sum = 0;
        for (dim tap = 0; tap < job->tap_count; tap++)
            sum += integer_at(true, x + job->taps[tap], c) * depthwise_weight(BLOCK_OUTPUTS, job->weights, tap, c);
        set_integer(true, y, c, output_of(r, index + c, sum));
    }
}

/* For any layer and any count of channels. */
NOINLINE void convolve_windows_slowly(const plane_job *job, const requantization *r, dim index, dim count)
{
    const bool int16 = TIML_HAS_INT16 && r->int16_terms;
    const int8_t *x = job->x;
    int8_t *y = job->y;
    for (dim row = 0; row < job->rows; row++, x += job->x_extra, y += job->y_extra)
        for (const int8_t *end = x + job->row_bytes; x != end; x += job->x_step, y += job->y_step) {
            uint32_t sums[BLOCK_OUTPUTS];
            if (int16 && !is_regular(r)) {
                store_long_window(job, r, index, count, x, y);
                continue;
            }
            int16 ? sum_window(true, job, x, sums) : sum_window(false, job, x, sums);
            store_outputs(r, index, count, sums, y);
        }
}

ALWAYS_INLINE void convolve_windows_of(bool int16, const plane_job *job, const requantization *r)
{
    const int32_t relu = relu_of(r);
    const int8_t *x = job->x;
    int8_t *y = job->y;
    for (dim row = job->rows; row > 0; row--, x += job->x_extra, y += job->y_extra)
        for (const int8_t *end = x + job->row_bytes; x != end; x += job->x_step, y += job->y_step) {
            uint32_t sums[BLOCK_OUTPUTS];
            int32_t doubled[BLOCK_OUTPUTS];
            sum_window(int16, job, x, sums);
            UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++)
                doubled[c] = doubled_output(int16, (int32_t)(sums[c] + (uint32_t)job->biases[c]), job->multipliers[c],
                                            job->shifts[c], job->rounding);
            UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) store_halved(int16, relu, y, c, doubled[c]);
        }
}

/* For a whole block of a regular layer. */
NOINLINE void convolve_windows(const plane_job *job, const requantization *r)
{
    keep_this_call();
    if (TIML_HAS_INT16 && r->int16_terms)
        convolve_windows_of(true, job, r);
    else
        convolve_windows_of(false, job, r);
}

/* All blocks of one sample, whose first output is `y`. */
NOINLINE void convolve_blocks(const timl_scalar_depthwise_op *op, const timl_frame *frame, plane_source *from,
                              plane_job *job, const requantization *r, int8_t *y)
{
    keep_this_call();
    const bool int16 = TIML_HAS_INT16 && from->int16, nibbles = TIML_HAS_INT4 && op->nibbles;
    const dim block = HAS_PLANES_OF_TWO ? op->block : BLOCK_OUTPUTS, channels = op->output.channels;
    const window_axis *down = &from->down;
    const int8_t *weights = start_of(op->weights, frame);
    job->biases = r->biases;
    job->multipliers = r->multipliers;
    job->shifts = r->shifts;
    for (dim c = 0; c < channels; c += block, weights += op->block_weights >> nibbles) {
        const dim count = min(channels - c, block);
        job->weights = nibbles ? start_of(op->unpacked, frame) : weights;
        if (nibbles) unpack_nibbles(start_of(op->unpacked, frame), weights, op->block_weights / 4, false);
        for (dim row = down->first; row < down->end; row += op->rows) {
            job->rows = min(down->end - row, op->rows);
            job->x = plane_of(from, c, count, row, job->rows);
            job->y = y + row * down->out_step + (c << int16);
            if (has_a_plane_tile(op, r, count))
                convolve_plane(job, count, start_of(op->prepared, frame));
            else if (is_regular(r) && count == BLOCK_OUTPUTS)
                convolve_windows(job, r);
            else
                convolve_windows_slowly(job, r, c, count);
        }
        job->biases += block;
        job->multipliers += block * r->step;
        job->shifts += block * r->step;
    }
}

KERNEL(scalar_depthwise)
{
    const timl_view *in = &op->input, *out = &op->output;
    const bool int16 = is_int16(in);
    const requantization r = REQUANTIZATION_OF(op, frame);
    const range band = band_of(out->rows, frame);
    plane_source from;
    const window_axis *down = &from.down, *across = &from.across;
    find_axes(in, out, &op->window, op->turned, band, &from.down, &from.across);
    open_plane(op, start_of(op->staged, frame), &from);

    const dim cols = across->end - across->first;
    dim *taps = start_of(op->taps, frame);
    plane_job job;
    job.pitch = from.pitch;
    job.x_step = across->stride * from.pixel_step;
    job.y_step = across->out_step;
    job.row_bytes = cols * job.x_step;
    job.x_extra = down->stride * job.pitch - job.row_bytes;
    job.y_extra = down->out_step - cols * job.y_step;
    job.rounding = 2 * r.zero + 1;
    job.taps = taps;
    job.tap_count = down->taps * across->taps;
    for (dim i = 0; i < down->taps; i++)
        for (dim j = 0; j < across->taps; j++)
            *taps++ = i * down->dilation * job.pitch + j * across->dilation * from.pixel_step;
    *taps = 0;
    job.cols = across->taps;
    open_tile(&job, start_of(op->prepared, frame));

    for (dim sample = 0; sample < frame->samples; sample++) {
        int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride << int16);
        from.x = (const int8_t *)address(in, frame) + (sample * in->sample_stride << int16) + from.first_pixel;
        convolve_blocks(op, frame, &from, &job, &r, y + across->first * across->out_step);
        for (dim row = band.begin; has_limits(&r) && row < band.end; row++)
            for (dim col = 0; col < out->cols; col++)
                apply_limits(&r, y + ((row * out->row_stride + col * out->col_stride) << int16), out->channels);
    }
}
