/* The start of a stream, where rows that the whole sequence does not have must not count. */
#include "kernel.h"

/* A run without state has no clock, and starts at 0. */
INLINE dim time_of(const timl_view *clock, const timl_frame *frame, dim sample)
{
    const float *time = copy_of(clock, frame, sample);
    return time ? (dim)*time : 0;
}

/* Row r of the output, at turn t of a time loop, is replaced while clock + t + r < until: by `value`, or with EDGE by
 * the first row that is not, once the output has that. */
KERNEL(warm_up)
{
    const map out = map_of(&op->output, frame);
    const range samples = shard_of(frame->samples, frame);
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        const dim early = op->until - time_of(&op->clock, frame, sample) - frame->time;
        const bool repeats = op->mode == TIML_EDGE && early < out.rows;
        for (dim row = 0; row < min(early, out.rows); row++)
            for (dim col = 0; col < out.cols; col++)
                for (dim c = 0; c < out.channels; c += VEC_LANES) {
                    const dim n = out.channels - c;
                    const vec x = repeats ? load(pixel(&out, sample, early, col), c, n) : vec_splat((float)op->value);
                    store(pixel(&out, sample, row, col), c, x, n);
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
