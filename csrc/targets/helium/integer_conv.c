/* Integer convolution for microcontrollers, which a Linear layer and a recurrent one's products are too:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * A window's terms are gathered into a line, a few pixels at a time. A 1x1 kernel may read its pixels where they lie.
 * The input's zero point is in the bias, and is the padding. */
#include "im2col.h"
#include "int16.h"

KERNEL(direct_integer_conv)
{
    const timl_view *in = &op->input, *out = &op->output;
    const dim inputs = in->channels / op->groups, outputs = out->channels / op->groups;
    const dim terms = round_up(op->window.rows * op->window.cols * inputs, BLOCK_TERMS);
    const dim size = out->element == TIML_INT16 ? 2 : 1, padded = round_up(outputs, BLOCK_OUTPUTS);
    const dim term_size = is_int16(in) ? 2 : 1;
    int8_t *lines = start_of(op->im2col, frame);
    assert(lines || terms == inputs);
    product_job job = {start_of(op->weights, frame),
                       terms,
                       outputs,
                       (lines ? terms : in->col_stride * op->window.col_stride) * term_size,
                       out->col_stride * size,
                       size > term_size,
                       op->nibbles,
                       {start_of(op->biases, frame), start_of(op->multipliers, frame), start_of(op->shifts, frame),
                        !op->same_factors, op->output_zero, op->low, op->high},
                       start_of(op->widened, frame)};
    /* A run of pixels goes on into the next row if that lies in step. */
    const bool in_step = out->row_stride == out->cols * out->col_stride &&
                         (lines || in->row_stride * op->window.row_stride * term_size == out->cols * job.line_step);
    const range rows = band_of(out->rows, frame);
    for (dim group = 0; group < op->groups; group++) {
        for (dim sample = 0; sample < frame->samples; sample++) {
            const int8_t *x =
                (const int8_t *)address(in, frame) + (sample * in->sample_stride + group * inputs) * term_size;
            int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride + group * outputs) * size;
            for (dim first = rows.begin * out->cols, count; first < rows.end * out->cols; first += count) {
                const dim row = first / out->cols, col = first % out->cols;
                count = job.wide ? 1 : (in_step ? rows.end : row + 1) * out->cols - first;
                if (lines) count = min(count, op->pixels);
                for (dim i = first; lines && i < first + count; i++)
                    im2col(in, &op->window, op->input_zero, x, inputs, i / out->cols, i % out->cols,
                           lines + (i - first) * job.line_step);
                const dim corner = row * op->window.row_stride * in->row_stride * term_size + col * job.line_step;
                int8_t *to = y + (row * out->row_stride + col * out->col_stride) * size;
                if (is_int16(in))
                    gemm_int16(&job, lines ? lines : x + corner, count, to, op->long_sums);
                else
                    gemm(&job, lines ? lines : x + corner, count, to);
            }
        }
        job.weights = weights_from(&job, padded);
        job.requantization.biases += padded * term_size;
        job.requantization.multipliers += padded * job.requantization.step;
        job.requantization.shifts += padded * job.requantization.step;
    }
}
