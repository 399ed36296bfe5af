/* Integer convolution a pixel at a time, for a Linear layer, a recurrent one's step, or the least RAM. It reads each
 * weight once, so it takes eight outputs at a time, and its terms as they are.
 *
 * Weights are stored with an offset that makes them unsigned, so each sum then loses that times the sum of the terms.
 * The input's zero point is in the bias, and is the padding. An int8 input may have an int16 output.
 *
 * Where padding the last block would waste much flash, its outputs are the `rest`, whose weights are plain rows. */
#include "im2col.h"
#include "matvec_tile.h"

enum { RUN_OUTPUTS = 4 * VECTOR_OUTPUTS, LATER_OUTPUTS = 2 * VECTOR_OUTPUTS }; /* whose sums wait on the stack */

typedef struct {
    const int8_t *x;
    dim terms, rest;
    int64_t sum; /* of the terms */
    bool int16, nibbles;
} vector_job;

/* Sums the terms from `first` on, for the blocks of `part`. */
ALWAYS_INLINE void sum_part(const vector_job *job, const int8_t *weights, dim first, dim most, vector_part *part)
{
    const bool int16 = TIML_HAS_INT16 && job->int16, nibbles = TIML_HAS_INT4 && job->nibbles;
    part->x = job->x + (first << int16);
    part->weights = weights + (first * VECTOR_OUTPUTS >> nibbles);
    part->terms = min(job->terms - first, most);
    part->block_bytes = job->terms * VECTOR_OUTPUTS >> nibbles;
    sum_blocks(int16, nibbles, part);
}

/* Adds the terms that the tile could not take at once. */
NOINLINE void add_later_parts(const vector_job *job, const int8_t *weights, dim count, uint32_t *sums)
{
    keep_this_call();
    const dim most = most_terms(TIML_HAS_INT16 && job->int16);
    uint32_t more[LATER_OUTPUTS];
    vector_part part;
    part.start = 0;
    part.sums = more;
    for (dim first = 0; first < count; first += LATER_OUTPUTS) {
        const dim some = min(count - first, LATER_OUTPUTS);
        part.sums_end = more + some;
        for (dim done = most; done < job->terms; done += most) {
            sum_part(job, weights + (first * job->terms >> (TIML_HAS_INT4 && job->nibbles)), done, most, &part);
            for (dim o = 0; o < some; o++) sums[first + o] += more[o];
        }
    }
}

/* A byte has two signed weights, the first in its low half. */
INLINE uint32_t dot_of_nibbles(bool int16, const int8_t *x, const int8_t *weights, dim terms)
{
    const int32_t offset = int16 ? 0 : TERM_OFFSET;
    uint32_t sum = 0;
    for (const int8_t *end = weights + terms / 2; weights != end; weights++, x += 2 << int16) {
        const int32_t first = (int32_t)((uint32_t)*weights << 28) >> 28, second = *weights >> 4;
        sum += (uint32_t)((integer_at(int16, x, 0) + offset) * first + (integer_at(int16, x, 1) + offset) * second);
    }
    return sum;
}

/* For sums that fit 32 bits. */
NOINLINE void multiply_vector(const vector_job *job, const requantization *r, const int8_t *weights, dim outputs,
                              int8_t *y)
{
    const bool int16 = TIML_HAS_INT16 && job->int16, nibbles = TIML_HAS_INT4 && job->nibbles;
    const dim terms = job->terms, most = most_terms(int16), in_blocks = outputs - job->rest;
    uint32_t sums[RUN_OUTPUTS];
    vector_part part;
    part.start = (0 - (uint32_t)job->sum) * offset_of(nibbles, 0);
    part.sums = sums;
    for (dim first = 0; first < in_blocks; first += RUN_OUTPUTS) {
        const dim count = min(in_blocks - first, RUN_OUTPUTS);
        const int8_t *own = weights + (first * terms >> nibbles);
        part.sums_end = sums + count;
        sum_part(job, own, 0, most, &part);
        if (terms > most) add_later_parts(job, own, count, sums);
        store_run(r, first, count, sums, y + (first << r->int16_outputs));
    }
    if (job->rest) {
        for (dim o = 0; o < job->rest; o++) {
            const int8_t *row = weights + ((in_blocks + o) * terms >> nibbles);
            sums[o] = nibbles ? dot_of_nibbles(int16, job->x, row, terms) : dot(int16, job->x, row, terms);
        }
        store_outputs(r, in_blocks, job->rest, sums, y + (in_blocks << r->int16_outputs));
    }
    if (has_limits(r)) apply_limits(r, y, outputs);
}

/* For those of 16-bit terms that may not. */
NOINLINE void multiply_long_vector(const vector_job *job, const requantization *r, const int8_t *weights, dim outputs,
                                   int8_t *y)
{
    const bool nibbles = TIML_HAS_INT4 && job->nibbles;
    uint32_t sums[VECTOR_OUTPUTS];
    vector_part part;
    part.start = 0;
    part.sums = sums;
    part.sums_end = sums + VECTOR_OUTPUTS;
    for (dim first = 0; first < outputs; first += VECTOR_OUTPUTS, weights += job->terms * VECTOR_OUTPUTS >> nibbles) {
        int64_t totals[VECTOR_OUTPUTS];
        for (dim o = 0; o < VECTOR_OUTPUTS; o++) totals[o] = -job->sum * offset_of(nibbles, o);
        for (dim done = 0; done < job->terms; done += SAFE_TERMS) {
            sum_part(job, weights, done, SAFE_TERMS, &part);
            for (dim o = 0; o < VECTOR_OUTPUTS; o++) totals[o] += (int32_t)sums[o];
        }
        for (dim o = first; o < min(first + VECTOR_OUTPUTS, outputs); o++)
            set_integer(true, y, o, output_of(r, o, totals[o - first]));
    }
}

KERNEL(scalar_matvec)
{
    const timl_view *in = &op->input, *out = &op->output;
    const timl_window *w = &op->window;
    const bool int16 = is_int16(in), is_grouped = op->groups > 1; /* some processors can't divide */
    const dim inputs = is_grouped ? in->channels / op->groups : in->channels;
    const dim outputs = is_grouped ? out->channels / op->groups : out->channels,
              padded = round_up(outputs, VECTOR_OUTPUTS);
    const range rows = band_of(out->rows, frame);
    const int8_t *weights = start_of(op->weights, frame);
    int8_t *gathered = start_of(op->gathered, frame);
    requantization r = REQUANTIZATION_OF(op, frame);
    vector_job job = {gathered, 2 * op->steps, op->rest, 0, int16, op->nibbles};
    for (dim group = 0; group < op->groups; group++) {
        for (dim sample = 0; sample < frame->samples; sample++)
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = 0; col < out->cols; col++) {
                    const int8_t *x =
                        (const int8_t *)address(in, frame) + ((sample * in->sample_stride + group * inputs) << int16);
                    const dim to =
                        sample * out->sample_stride + row * out->row_stride + col * out->col_stride + group * outputs;
                    int8_t *y = (int8_t *)address(out, frame) + (to << r.int16_outputs);
                    if (gathered) {
                        put_word(gathered + (job.terms << int16) - 4, 0); /* the sum takes in the terms that only pad */
                        if (int16) put_word(gathered + 2 * job.terms - 8, 0);
                        im2col(in, w, op->input_zero, x, inputs, row, col, gathered);
                    } else {
                        job.x = x + ((row * w->row_stride * in->row_stride + col * w->col_stride * in->col_stride)
                                     << int16);
                    }
                    job.sum = sum_of_terms(int16, job.x, job.terms);
                    if (int16 && !is_regular(&r))
                        multiply_long_vector(&job, &r, weights, outputs, y);
                    else
                        multiply_vector(&job, &r, weights, outputs, y);
                }
        weights += (op->rest ? outputs : padded) * job.terms >> (TIML_HAS_INT4 && op->nibbles);
        pass_outputs(&r, padded);
    }
}
