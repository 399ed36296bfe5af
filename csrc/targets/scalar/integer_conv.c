/* Integer convolution for processors that have no vectors:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * It stages the windows of some pixels, and then takes each block of outputs through all of them. The input's zero
 * point is in the bias, and is the padding. A 1x1 kernel's output may be its input.
 *
 * Where the outputs do not fill the last block, that overlaps the one before. */
#include "conv_tile.h"
#include "digits.h"
#include "im2col.h"

/* The next pixel to stage. */
typedef struct {
    dim row, col;
} position;

/* Where a run of terms would not start a word, the window is gathered into `gathered` first. */
ALWAYS_INLINE void stage_window(bool int16, const timl_scalar_conv_op *op, const int8_t *x, dim inputs, position p,
                                int8_t *gathered, uint32_t *line, dim second)
{
    const timl_view *in = &op->input;
    const timl_window *w = &op->window;
    const dim size = int16 ? 2 : 1, top = p.row * w->row_stride - w->top, left = p.col * w->col_stride - w->left;
    if (STAGED_TERMS > 1 && gathered) {
        im2col(in, w, op->input_zero, x, inputs, p.row, p.col, gathered);
        stage_terms(int16, line, second, gathered, round_up(w->rows * w->cols * inputs, STAGED_TERMS));
        return;
    }
    const bool is_one_run = w->col_dilation == 1 && in->col_stride == inputs && left >= 0 && left + w->cols <= in->cols;
    const dim runs = is_one_run ? 1 : w->cols, count = is_one_run ? w->cols * inputs : inputs;
    for (dim i = 0, row = top; i < w->rows; i++, row += w->row_dilation)
        for (dim j = 0, col = left; j < runs; j++, col += w->col_dilation, line += count)
            if (is_within(row, in->rows) && is_within(col, in->cols))
                stage_terms(int16, line, second, x + (row * in->row_stride + col * in->col_stride) * size, count);
            else
                stage_padding(line, second, op->input_zero, count);
}

/* Stages `count` pixels from `next` on, and the last one again until they fill whole tiles. Returns their end. */
ALWAYS_INLINE uint32_t *stage_windows(bool int16, const timl_scalar_conv_op *op, const int8_t *x, dim inputs,
                                      position *next, dim count, dim terms, int8_t *gathered, uint32_t *line)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const dim size = int16 ? 2 : 1, whole = round_up(count, TILE_PIXELS);
    const bool is_a_point = w->rows * w->cols == 1 && !(w->top | w->left | w->bottom | w->right) && !gathered;
    position p = *next;
    for (dim i = 0; i < whole; i++) {
        const dim second = i & 1;
        if (is_a_point) {
            const dim corner = p.row * w->row_stride * in->row_stride + p.col * w->col_stride * in->col_stride;
            stage_terms(int16, line, second, x + corner * size, inputs);
        } else {
            stage_window(int16, op, x, inputs, p, gathered, line, second);
        }
        line[terms + second] = (uint32_t)((p.row * out->row_stride + p.col * out->col_stride) * size);
        if (second) line += terms + 2;
        if (i + 1 < count && ++p.col == out->cols) p = (position){p.row + 1, 0};
    }
    *next = p.col + 1 < out->cols ? (position){p.row, p.col + 1} : (position){p.row + 1, 0};
    return line;
}

NOINLINE uint32_t *stage_pixels(const timl_scalar_conv_op *op, const int8_t *x, dim inputs, position *next, dim count,
                                dim terms, int8_t *gathered, uint32_t *line)
{
    keep_this_call();
    return IN_ITS_WIDTH(&op->input, stage_windows, op, x, inputs, next, count, terms, gathered, line);
}

/* For any layer. The sums of 16-bit terms are taken a few at a time, so that each part fits 32 bits. */
NOINLINE void multiply_slowly(const block_job *job, const requantization *r, dim index, dim count)
{
    const bool int16 = TIML_HAS_INT16 && r->int16_terms, borrows = BORROWS && r->regular && !int16;
    const dim steps = job->steps, most = int16 && !r->regular ? SAFE_TERMS / 2 : steps;
    for (const uint32_t *line = job->lines; line != job->lines_end; line += 2 * steps + 2) {
        uint32_t sums[2][BLOCK_OUTPUTS];
        int64_t totals[2][BLOCK_OUTPUTS];
        for (dim done = 0; done < steps; done += most) {
            sum_line(borrows, line + 2 * done, job->weights + done * STEP_BYTES, min(most, steps - done), sums);
            for (dim pixel = 0; most < steps && pixel < 2; pixel++)
                for (dim o = 0; o < BLOCK_OUTPUTS; o++)
                    totals[pixel][o] = (done ? totals[pixel][o] : 0) + (int32_t)sums[pixel][o];
        }
        for (dim pixel = 0; pixel < 2; pixel++) {
            int8_t *y = job->output + (int32_t)line[2 * steps + pixel];
            if (most >= steps) store_outputs(r, index, count, sums[pixel], y);
            for (dim o = 0; most < steps && o < count; o++)
                set_integer(true, y, o, output_of(r, index + o, totals[pixel][o]));
        }
    }
}

/* All blocks of outputs. Reading weights from flash takes long, so for many pixels each block is copied to `room`. */
ALWAYS_INLINE void multiply_blocks(const timl_scalar_conv_op *op, block_job *job, const requantization *r,
                                   const int8_t *weights, dim outputs, uint32_t *room, int8_t *y)
{
    const bool int16 = is_int16(&op->input), nibbles = TIML_HAS_INT4 && op->nibbles;
    const dim bytes = job->steps * STEP_BYTES, last = max(outputs - BLOCK_OUTPUTS, 0);
    for (dim c = 0; c < outputs; c += BLOCK_OUTPUTS, weights += bytes >> nibbles) {
        job->weights = room ? (const int8_t *)room : weights;
        if (nibbles)
            unpack_nibbles(room, weights, bytes / 4, BORROWS && r->regular && !int16);
        else if (room)
            move_bytes((int8_t *)room, weights, bytes);
        job->output = y + (min(c, last) << int16);
        job->biases = r->biases + c;
        job->multipliers = r->multipliers + c * r->step;
        job->shifts = r->shifts + c * r->step;
        if (r->regular && has_a_tile(int16))
            multiply_block(int16, job);
        else
            multiply_slowly(job, r, c, min(outputs, BLOCK_OUTPUTS));
    }
}

KERNEL(scalar_conv)
{
    const timl_view *in = &op->input, *out = &op->output;
    const bool int16 = is_int16(in), is_grouped = op->groups > 1; /* some processors can't divide */
    const dim inputs = is_grouped ? in->channels / op->groups : in->channels;
    const dim outputs = is_grouped ? out->channels / op->groups : out->channels,
              padded = round_up(outputs, BLOCK_OUTPUTS);
    const dim terms = 2 * op->steps;
    const range rows = band_of(out->rows, frame);
    const int8_t *weights = start_of(op->weights, frame);
    uint32_t *lines = start_of(op->staged, frame);
    requantization r = REQUANTIZATION_OF(op, frame);
    block_job job;
    job.steps = op->steps;
    job.lines = lines;
    job.rounding = 2 * r.zero + 1;
    job.skipped = steps_to_skip(int16, op->steps);
    for (dim group = 0; group < op->groups; group++) {
        for (dim sample = 0; sample < frame->samples; sample++) {
            const int8_t *x =
                (const int8_t *)address(in, frame) + ((sample * in->sample_stride + group * inputs) << int16);
            int8_t *y = (int8_t *)address(out, frame) + ((sample * out->sample_stride + group * outputs) << int16);
            position next = {rows.begin, 0};
            for (dim left = length(rows) * out->cols; left > 0; left -= op->pixels) {
                job.lines_end = stage_pixels(op, x, inputs, &next, min(left, op->pixels), terms,
                                             start_of(op->gathered, frame), lines);
                multiply_blocks(op, &job, &r, weights, outputs, start_of(op->block, frame), y);
                for (const uint32_t *line = lines; has_limits(&r) && line != job.lines_end; line += terms + 2)
                    for (dim pixel = 0; pixel < 2; pixel++) apply_limits(&r, y + (int32_t)line[terms + pixel], outputs);
            }
        }
        weights += padded * terms >> (TIML_HAS_INT4 && op->nibbles);
        pass_outputs(&r, padded);
    }
}
