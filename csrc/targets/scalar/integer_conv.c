/* Integer convolution for processors that have no vectors:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * It stages the windows of some pixels, and then takes each block of outputs through all of them. The input's zero
 * point is in the bias, and is the padding. A 1x1 kernel's output may be its input.
 *
 * Where the outputs do not fill the last block, that overlaps the one before. */
#include "conv_staging.h"
#include "digits.h"

ALWAYS_INLINE bool weights_borrow(const blocks_job *job, const requantization *r)
{
    return BORROWS && is_regular(r) && !is_general(job) && !(TIML_HAS_INT16 && r->int16_terms);
}

/* For any layer. The sums of 16-bit terms are taken a few at a time, so that each part fits 32 bits. */
NOINLINE void multiply_slowly(const blocks_job *job, const requantization *r, dim index, dim count)
{
    const bool int16 = TIML_HAS_INT16 && r->int16_terms, borrows = weights_borrow(job, r);
    const dim steps = job->steps, most = int16 && !is_regular(r) ? SAFE_TERMS / 2 : steps;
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

/* For when a tile can't take all blocks at once. 4-bit weights are unpacked to `room`. */
NOINLINE void multiply_each_block(const blocks_job *all, const requantization *r, bool nibbles, dim outputs)
{
    keep_this_call();
    const bool int16 = TIML_HAS_INT16 && r->int16_terms;
    const dim bytes = all->steps * STEP_BYTES, last = max(outputs - BLOCK_OUTPUTS, 0);
    const int8_t *weights = all->weights;
    blocks_job job;
    move_few_bytes((int8_t *)&job, (const int8_t *)all, sizeof job);
    job.room = NULL;
    for (dim c = 0; c < outputs; c += BLOCK_OUTPUTS, weights += bytes >> (TIML_HAS_INT4 && nibbles)) {
        job.weights = weights;
        if (TIML_HAS_INT4 && nibbles) {
            unpack_nibbles(all->room, weights, bytes / 4, weights_borrow(all, r));
            job.weights = (const int8_t *)all->room;
        }
        job.output = job.last_output = all->output + (min(c, last) << int16);
        if (is_regular(r) && has_a_tile(int16))
            multiply_blocks(int16, &job);
        else
            multiply_slowly(&job, r, c, min(outputs, BLOCK_OUTPUTS));
        job.biases += BLOCK_OUTPUTS;
        job.multipliers += job.factor_step;
        job.shifts += job.factor_step;
    }
}

KERNEL(scalar_conv)
{
    const timl_view *in = &op->input, *out = &op->output;
    const bool int16 = is_int16(in), nibbles = TIML_HAS_INT4 && op->nibbles;
    const bool is_grouped = op->groups > 1; /* some processors can't divide */
    const dim inputs = is_grouped ? in->channels / op->groups : in->channels;
    const dim outputs = is_grouped ? out->channels / op->groups : out->channels,
              padded = round_up(outputs, BLOCK_OUTPUTS);
    const dim terms = 2 * op->steps;
    const range rows = band_of(out->rows, frame);
    requantization r = REQUANTIZATION_OF(op, frame);
    const bool at_once = is_regular(&r) && has_a_tile(int16) && !nibbles, is_limited = has_limits(&r);

    stager s;
    find_axes(in, out, &op->window, op->turned, rows, &s.down, &s.across);
    s.gathered = start_of(op->gathered, frame);
    s.zero = op->input_zero;
    open_stager(&s, int16, inputs, terms);

    uint32_t *lines = start_of(op->staged, frame);
    blocks_job job;
    job.weights = start_of(op->weights, frame);
    job.factor_step = r.step * BLOCK_OUTPUTS;
    job.steps = op->steps;
    job.room = start_of(op->block, frame);
    job.lines = lines;
    job.rounding = 2 * r.zero + 1;
    job.is_signed = r.low < r.zero;
    if (TIML_HAS_GENERAL_TILE) {
        job.general = op->general;
        job.outputs = (int8_t)min(outputs, BLOCK_OUTPUTS);
    }
    for (dim group = 0; group < op->groups; group++) {
        job.biases = r.biases;
        job.multipliers = r.multipliers;
        job.shifts = r.shifts;
        for (dim sample = 0; sample < frame->samples; sample++) {
            s.x = (const int8_t *)address(in, frame) + ((sample * in->sample_stride + group * inputs) << int16);
            s.next = (position){s.down.first, s.across.first};
            job.output = (int8_t *)address(out, frame) + ((sample * out->sample_stride + group * outputs) << int16);
            job.last_output = job.output + (max(outputs - BLOCK_OUTPUTS, 0) << int16);
            for (dim left = length(rows) * out->cols; left > 0; left -= op->pixels) {
                const dim count = min(left, op->pixels);
                job.lines_end = stage_pixels(&s, count, lines);
                job.has_odd_lines = (count + 1) & 2;
                if (at_once)
                    multiply_blocks(int16, &job);
                else
                    multiply_each_block(&job, &r, nibbles, outputs);
                for (const uint32_t *line = lines; is_limited && line != job.lines_end; line += terms + 2)
                    for (dim pixel = 0; pixel < 2; pixel++)
                        apply_limits(&r, job.output + (int32_t)line[terms + pixel], outputs);
            }
        }
        job.weights += padded * terms >> nibbles;
        pass_outputs(&r, padded);
    }
}
