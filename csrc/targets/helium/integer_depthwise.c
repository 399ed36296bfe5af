/* Integer depthwise convolution, over the taps that lie inside the map:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of (x[pixel + tap][c] - input_zero) * weights[tap][c])) */
#include "kernels/windows/inside.h"
#include "long_tiles.h"

/* `count` pixels of a row: the whole blocks, and then the channels that are left. */
ALWAYS_INLINE void depthwise_pixels(const timl_helium_depthwise_op *op, const timl_frame *frame, depthwise_job *job,
                                    const int8_t *weights, const int8_t *x, int8_t *y, dim count)
{
    const bool int16 = is_int16(&op->input), is_long = int16 && op->long_sums && !op->regular;
    const dim size = int16 ? 2 : 1, output_step = op->output.col_stride * size;
    const dim block_bytes = op->window.rows * op->window.cols * BLOCK_CHANNELS >> op->nibbles;
    const dim block_words = BLOCK_CHANNELS * (is_long ? 2 : 1) + (dim)(2 * sizeof(stored_factors) / sizeof(int32_t));
    job->weights = weights;
    job->numbers = start_of(op->factors, frame);
    for (dim left = op->output.channels; left > 0; left -= job->blocks * BLOCK_CHANNELS) {
        job->blocks = max(left / BLOCK_CHANNELS, 1);
        job->channels = min(left, BLOCK_CHANNELS);
        const dim passed = job->blocks * BLOCK_CHANNELS * size;
        job->input_pixel_skip = op->window.col_stride * op->input.col_stride * size - passed;
        job->output_pixel_skip = output_step - passed;
        job->end = y + count * output_step;
        if (is_long)
            long_depthwise_tile(job, x, y);
        else
            depthwise_tile(job, x, y);
        job->weights += job->blocks * block_bytes;
        job->numbers += job->blocks * block_words;
        x += passed;
        y += passed;
    }
}

KERNEL(helium_depthwise)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const dim size = is_int16(in) ? 2 : 1, tap_bytes = BLOCK_CHANNELS >> op->nibbles;
    const dim row_step = w->row_dilation * in->row_stride * size;
    const dim last_left = in->cols - 1 - (w->cols - 1) * w->col_dilation;
    const bool is_column = w->cols == 1; /* its taps are then taken as one row */
    const range rows = band_of(out->rows, frame);
    depthwise_job job;
    job.tap_step = is_column ? row_step : w->col_dilation * in->col_stride * size;
    job.input_zero = op->input_zero;
    job.stage = output_stage_of(op->regular, op->long_sums, op->output_zero, op->low, op->high);
    job.nibbles = op->nibbles;
    job.int16 = size == 2;
    assert(in->channels == out->channels);
    for (dim sample = 0; sample < frame->samples; sample++)
        for (dim row = rows.begin; row < rows.end; row++) {
            const inside_taps down = rows_under(w, row, in->rows);
            const int8_t *x =
                (const int8_t *)address(in, frame) + (sample * in->sample_stride + down.input * in->row_stride) * size;
            const int8_t *weights = (const int8_t *)start_of(op->weights, frame) + down.tap * w->cols * tap_bytes;
            int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride + row * out->row_stride) * size;
            for (dim col = 0, count; col < out->cols; col += count) {
                const inside_taps across = cols_under(w, col, in->cols);
                count = 1;
                if (across.count == w->cols)
                    count = min(out->cols - col, (last_left - across.input) / w->col_stride + 1);
                const bool is_one_row = is_column || !down.count;
                job.rows = is_one_row ? 1 : down.count;
                job.cols = is_one_row ? down.count * across.count : across.count;
                job.input_row_skip = row_step - job.cols * job.tap_step;
                job.weight_row_skip = is_one_row ? 0 : (w->cols - job.cols) * tap_bytes;
                job.input_block_skip = BLOCK_CHANNELS * size - job.rows * row_step;
                job.weight_block_skip = (w->rows * w->cols - (is_one_row ? job.cols : job.rows * w->cols)) * tap_bytes;
                depthwise_pixels(op, frame, &job, weights + across.tap * tap_bytes,
                                 x + across.input * in->col_stride * size, y + col * out->col_stride * size, count);
            }
        }
}
