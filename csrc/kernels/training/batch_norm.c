/* BatchNorm's per-channel arithmetic in training. No op here writes a map. */
#include "moments.h"

KERNEL(moments)
{
    const map in = map_of(&op->input, frame);
    const range pixels = shard_of(frame->samples * in.cols, frame);
    float *means = scratch(&op->means, frame), *squares = scratch(&op->squares, frame);
    for (dim first = pixels.begin; first < pixels.end;) {
        const chunk x = chunk_at(&in, first, pixels.end);
        const vec before = vec_splat((float)(first - pixels.begin)), count = vec_splat((float)x.count);
        EACH_VECTOR(0, in.channels) {
            moments m = moments_of(&x, c, n);
            if (first > pixels.begin) m = merged((moments){vec_load_n(means + c, n), vec_load_n(squares + c, n)}, before, m, count);
            vec_store_n(means + c, m.mean, n);
            vec_store_n(squares + c, m.squares, n);
        }
        first += x.count;
    }
}

/* Without `counts`, the copies have even shares of the pixels. */
KERNEL(statistics)
{
    const dim total = frame->samples * op->pixels;
    float *mean = address(&op->mean, frame), *variance = address(&op->variance, frame), *unbiased = address(&op->unbiased, frame);
    EACH_VECTOR(0, op->mean.channels) {
        moments all = {vec_zero(), vec_zero()};
        vec before = vec_zero();
        for (dim copy = 0; copy < op->copies; copy++) {
            const float *counts = copy_of(&op->counts, frame, copy);
            const dim share = length(part_of(total, copy, op->copies));
            if (!counts && !share) continue;
            const vec count = counts ? vec_from(bits_of(vec_load_n(counts + c, n))) : vec_splat((float)share);
            const moments m = {vec_load_n(copy_of(&op->means, frame, copy) + c, n), vec_load_n(copy_of(&op->squares, frame, copy) + c, n)};
            all = merged(all, before, m, count);
            before += count;
        }
        const vec squares = vec_max(vec_zero(), all.squares);
        vec_store_n(mean + c, all.mean, n);
        vec_store_n(variance + c, squares / (float)total, n);
        vec_store_n(unbiased + c, squares / (float)max(total - 1, 1), n);
    }
}

/* From the sums of g and of g * (x - mean): the gradients of weight and bias, and the slope and offset that
 * affine_backward needs. Nothing divides by the weight, so it may be zero. */
KERNEL(batch_norm_backward)
{
    const float share = 1.0f / (float)(frame->samples * op->pixels);
    const float *scales = address(&op->scale, frame), *variance = address(&op->variance, frame);
    float *slope = address(&op->slope, frame), *offset = address(&op->offset, frame);
    float *weight_gradient = address(&op->weight_gradient, frame), *bias_gradient = address(&op->bias_gradient, frame);
    EACH_VECTOR(0, op->scale.channels) {
        vec sum = vec_zero(), moment = vec_zero();
        for (dim copy = 0; copy < op->copies; copy++) {
            sum += vec_load_n(copy_of(&op->sums, frame, copy) + c, n);
            moment += vec_load_n(copy_of(&op->products, frame, copy) + c, n);
        }
        const vec spread = vec_load_n(variance + c, n) + (float)op->eps, scale = vec_load_n(scales + c, n);
        accumulate(weight_gradient + c, moment / vec_sqrt(spread), n);
        accumulate(bias_gradient + c, sum, n);
        vec_store_n(slope + c, scale * moment / spread * -share, n);
        vec_store_n(offset + c, scale * sum * -share, n);
    }
}

/* Moves a running statistic toward the batch's. */
KERNEL(blend)
{
    const float *batch = address(&op->input, frame), fresh = (float)op->momentum, kept = (float)(1 - op->momentum);
    float *running = address(&op->running, frame);
    EACH_VECTOR(0, op->input.channels)
        vec_store_n(running + c, kept * vec_load_n(running + c, n) + fresh * vec_load_n(batch + c, n), n);
}
