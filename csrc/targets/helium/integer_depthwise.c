/* Integer depthwise convolution for microcontrollers, with weights as [tap][channel]:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of (x[pixel + tap][c] - input_zero) * weights[tap][c])) */
#include "int16.h"
#include "kernels/windows/inside.h"

/* The bytes of one tap's weights. */
INLINE dim tap_bytes(const timl_direct_integer_depthwise_op *op)
{
    return HAS_NIBBLES(op) ? ceil_div(op->output.channels, 8) * 4 : op->output.channels;
}

static void list_taps_inside(const timl_direct_integer_depthwise_op *op, dim rows, dim cols, tap_offsets *tap)
{
    keep_this_call();
    const timl_window *w = &op->window;
    const dim size = is_int16(&op->input) ? 2 : 1;
    for (dim i = 0; i < rows; i++)
        for (dim j = 0; j < cols; j++)
            *tap++ = (tap_offsets){
                (i * w->row_dilation * op->input.row_stride + j * w->col_dilation * op->input.col_stride) * size,
                (i * w->cols + j) * tap_bytes(op)};
}

KERNEL(direct_integer_depthwise)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const requantization r = {start_of(op->biases, frame),
                              start_of(op->multipliers, frame),
                              start_of(op->shifts, frame),
                              !op->same_factors,
                              op->output_zero,
                              op->low,
                              op->high};
    tap_offsets *taps = start_of(op->taps, frame);
    depthwise_job job = {taps, taps, op->input_zero, op->nibbles};
    const dim channels = out->channels, pitch = tap_bytes(op), size = is_int16(in) ? 2 : 1;
    const range rows = band_of(out->rows, frame);
    assert(in->channels == channels);
    for (dim sample = 0; sample < frame->samples; sample++)
        for (dim row = rows.begin; row < rows.end; row++) {
            const inside_taps down = rows_under(w, row, in->rows);
            const int8_t *line =
                (const int8_t *)address(in, frame) + (sample * in->sample_stride + down.input * in->row_stride) * size;
            const int8_t *weights = (const int8_t *)start_of(op->weights, frame) + down.tap * w->cols * pitch;
            int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride + row * out->row_stride) * size;
            for (dim col = 0, listed = -1; col < out->cols; col++) {
                const inside_taps across = cols_under(w, col, in->cols);
                if (across.count != listed) {
                    list_taps_inside(op, down.count, listed = across.count, taps);
                    job.end = taps + down.count * listed;
                }
                const int8_t *x = line + across.input * in->col_stride * size, *taken = weights + across.tap * pitch;
                if (is_int16(in)) {
                    int16_t *to = (int16_t *)(void *)y + col * out->col_stride;
                    depthwise_int16(&job, &r, x, taken, channels, to, op->long_sums);
                    continue;
                }
                for (dim c = 0; c < channels; c += RUN_CHANNELS) {
                    uint32_t sums[RUN_CHANNELS];
                    const dim count = min(channels - c, RUN_CHANNELS);
                    sum_taps(&job, x + c, taken + (c >> HAS_NIBBLES(op)), count, sums);
                    requantize_run(&r, c, count, sums, y + col * out->col_stride + c);
                }
            }
        }
}
