/* Integer convolution, which a Linear layer and a recurrent one's products are too:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * Windows are gathered into `lines` a few pixels at a time, unless each is one run of the input. The input's zero point
 * is in the bias, and is the padding. */
#include "lines.h"
#include "long_tiles.h"

KERNEL(helium_conv)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const bool int16 = is_int16(in), is_long = int16 && op->long_sums && !op->regular;
    const dim term_size = int16 ? 2 : 1, size = out->element == TIML_INT16 ? 2 : 1;
    const dim inputs = in->channels / op->groups, outputs = out->channels / op->groups;
    const dim terms = w->rows * w->cols * inputs, passed = (terms * term_size + 15) & -16;
    const dim blocks = (outputs + BLOCK_OUTPUTS - 1) / BLOCK_OUTPUTS, output_step = out->col_stride * size;
    const dim block_bytes = BLOCK_OUTPUTS * ((is_long ? 8 : 4) + (passed >> int16 >> op->nibbles));
    int8_t *lines = start_of(op->lines, frame);
    const line_job gathering = {in,
                                w,
                                out->cols,
                                inputs * term_size,
                                (terms * term_size + 3) & -4,
                                in->row_stride * term_size,
                                in->col_stride * term_size,
                                op->input_zero};
    /* A run of pixels goes on into the next row if that lies in step. */
    const dim input_row_step = w->row_stride * gathering.row_step, output_row_step = out->row_stride * size;
    const bool is_column = out->cols == 1;
    const dim line_step = lines ? gathering.line_step : is_column ? input_row_step : w->col_stride * gathering.col_step;
    const dim pixel_step = is_column ? output_row_step : output_step;
    const bool in_step =
        output_row_step == out->cols * pixel_step && (lines || input_row_step == out->cols * line_step);
    const range rows = band_of(out->rows, frame);
    conv_job job;
    job.terms = terms;
    job.line_skip = line_step - passed;
    job.stage = output_stage_of(op->regular, op->long_sums, op->output_zero, op->low, op->high);
    job.nibbles = op->nibbles;
    job.int16_terms = int16;
    job.int16_outputs = size == 2;
    for (dim group = 0; group < op->groups; group++)
        for (dim sample = 0; sample < frame->samples; sample++) {
            const int8_t *x = (const int8_t *)address(in, frame);
            int8_t *y = (int8_t *)address(out, frame) + (sample * out->sample_stride + group * outputs) * size;
            x += (sample * in->sample_stride + group * inputs) * term_size;
            for (dim first = rows.begin * out->cols, count; first < rows.end * out->cols; first += count) {
                const dim row = first / out->cols, col = first % out->cols;
                const int8_t *line = lines;
                int8_t *to = y + row * output_row_step + col * output_step;
                count = (in_step ? rows.end : row + 1) * out->cols - first;
                if (lines) {
                    count = min(count, op->pixels);
                    gather_lines(&gathering, x, first, count, lines);
                } else {
                    line = x + row * input_row_step + col * line_step;
                }
                /* The pixels share so many blocks at a time, which stay in the cache. */
                for (dim block = 0; block < blocks; block += op->blocks) {
                    const dim index = group * blocks + block;
                    job.line = line;
                    job.weights = (const int8_t *)start_of(op->weights, frame) + index * block_bytes;
                    job.stored = (const stored_factors *)start_of(op->factors, frame) + (op->same_factors ? 0 : index);
                    job.blocks = min(blocks - block, op->blocks);
                    job.last_outputs = min(outputs - (block + job.blocks - 1) * BLOCK_OUTPUTS, BLOCK_OUTPUTS);
                    job.output_skip = pixel_step - (job.blocks - 1) * BLOCK_OUTPUTS * size;
                    if (is_long)
                        long_conv_tile(&job, to + block * BLOCK_OUTPUTS * size, count);
                    else
                        conv_tile(&job, to + block * BLOCK_OUTPUTS * size, count);
                }
            }
        }
}
