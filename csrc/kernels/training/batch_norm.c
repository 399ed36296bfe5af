/* BatchNorm's per-channel arithmetic in training. No op here writes a map. */
#include "chunks.h"

/* A mean, and the sum of squared distances from it. Merging these never subtracts large sums. */
typedef struct {
    vec mean, squares;
} moments;

INLINE moments merged(moments a, dim a_count, moments b, dim b_count)
{
    const float share = (float)b_count / (float)(a_count + b_count);
    const vec distance = b.mean - a.mean;
    return (moments){a.mean + distance * share, a.squares + b.squares + distance * distance * (share * (float)a_count)};
}

KERNEL(moments)
{
    const map in = map_of(&op->input, frame);
    const range pixels = shard_of(frame->samples * in.cols, frame);
    float *means = scratch(&op->means, frame), *squares = scratch(&op->squares, frame);
    for (dim first = pixels.begin; first < pixels.end;) {
        const chunk x = chunk_at(&in, first, pixels.end);
        const float share = 1.0f / (float)x.count;
        EACH_VECTOR(0, in.channels) {
            /* Distances from the chunk's first pixel are small, so one pass over them is accurate. */
            const vec origin = read_chunk(&x, 0, c, n);
            vec sum = vec_zero(), square = vec_zero();
            for (dim i = 1; i < x.count; i++) {
                const vec distance = read_chunk(&x, i, c, n) - origin;
                sum += distance;
                square = vec_fma(distance, distance, square);
            }
            moments m = {origin + sum * share, square - sum * sum * share};
            if (first > pixels.begin)
                m = merged((moments){vec_load_n(means + c, n), vec_load_n(squares + c, n)}, first - pixels.begin, m, x.count);
            vec_store_n(means + c, m.mean, n);
            vec_store_n(squares + c, m.squares, n);
        }
        first += x.count;
    }
}

KERNEL(statistics)
{
    const dim total = frame->samples * op->pixels;
    float *mean = address(&op->mean, frame), *variance = address(&op->variance, frame), *unbiased = address(&op->unbiased, frame);
    EACH_VECTOR(0, op->mean.channels) {
        moments all = {vec_zero(), vec_zero()};
        for (dim copy = 0; copy < op->copies; copy++) {
            const range part = part_of(total, copy, op->copies);
            if (!length(part)) continue;
            const moments m = {vec_load_n(copy_of(&op->means, frame, copy) + c, n), vec_load_n(copy_of(&op->squares, frame, copy) + c, n)};
            all = part.begin ? merged(all, part.begin, m, length(part)) : m;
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
