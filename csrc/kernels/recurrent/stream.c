/* The start of a stream, where rows that the whole sequence does not have must not count. */
#include "kernels/kernel.h"

/* A run without state has no clock, and starts at 0. */
INLINE dim time_of(const timl_view *clock, const timl_frame *frame, dim sample)
{
    const float *time = copy_of(clock, frame, sample);
    return time ? (dim)*time : 0;
}

/* Gives one pixel of integers the op's `value`, or unless that is NULL those of the pixel at `model`. */
static void replace_integers(const timl_warm_up_op *op, char *start, dim at, const dim *model)
{
    keep_this_call();
    for (dim c = 0; c < op->output.channels; c++)
        if (op->output.element == TIML_INT16)
            ((int16_t *)(void *)start)[at + c] = model ? ((int16_t *)(void *)start)[*model + c] : (int16_t)op->value;
        else
            ((int8_t *)start)[at + c] = model ? ((int8_t *)start)[*model + c] : (int8_t)op->value;
}

/* Row r of the output, at turn t of a time loop, is replaced while clock + t + r < until: by `value`, or with EDGE by
 * the first row that is not, once the output has that. */
KERNEL(warm_up)
{
    const map out = map_of(&op->output, frame);
    const range samples = shard_of(frame->samples, frame);
    const bool holds_integers = op->output.element == TIML_INT8 || op->output.element == TIML_INT16;
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        const dim early = op->until - time_of(&op->clock, frame, sample) - frame->time;
        const bool repeats = op->mode == TIML_EDGE && early < out.rows;
        for (dim row = 0; row < min(early, out.rows); row++)
            for (dim col = 0; col < out.cols; col++) {
                const dim at = offset_in(&out, sample, row, col), model = offset_in(&out, sample, early, col);
                if (holds_integers) replace_integers(op, out.values.data, at, repeats ? &model : NULL);
                for (dim c = 0; !holds_integers && c < out.channels; c += VEC_LANES) {
                    const dim n = out.channels - c;
                    store(out.values, at + c, repeats ? load(out.values, model + c, n) : vec_splat((float)op->value),
                          n);
                }
            }
    }
}

/* output = min(clock + rows, until). It stops there so that a float always holds it exactly. */
KERNEL(tick)
{
    assert(frame->shards == 1 && op->until <= 1 << 24);
    for (dim sample = 0; sample < frame->samples; sample++) {
        float *output = copy_of(&op->output, frame, sample);
        if (output) *output = (float)min(time_of(&op->clock, frame, sample) + op->rows, op->until);
    }
}
