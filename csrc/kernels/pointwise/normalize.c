/* LayerNorm and GroupNorm. Over each set of values that share their statistics:
 *
 *   y = (x - mean(x)) * scale, then * weight + bias where those are given
 *
 * with scale = 1 / sqrt(variance(x) + eps). An output may be any map that its op reads. */
#include "normalize.h"

INLINE vec weighted(vec y, const float *weight, const float *bias, dim channel, dim n)
{
    return weight ? vec_fma(y, vec_load_n(weight + channel, n), vec_load_n(bias + channel, n)) : y;
}

/* The set is one pixel's channels. */
KERNEL(layer_norm)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame), scales = map_of(&op->scales, frame);
    const float *weight = address(&op->weight, frame), *bias = address(&op->bias, frame);
    const dim channels = in.channels;
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        /* Distances from one of the values keep their precision where the mean is large. */
        const float origin = vec_lane(load(x, 0, 1), 0);
        vec sum = vec_zero(), squares = vec_zero();
        for (dim c = 0; c < channels; c += VEC_LANES)
            sum += vec_where(ivec_first_n(channels - c), load(x, c, channels - c) - origin);
        const float mean = vec_sum(sum) / (float)channels;
        for (dim c = 0; c < channels; c += VEC_LANES) {
            const vec distance = vec_where(ivec_first_n(channels - c), load(x, c, channels - c) - origin - mean);
            squares = vec_fma(distance, distance, squares);
        }
        const float scale = 1 / sqrtf(vec_sum(squares) / (float)channels + (float)op->eps);
        for (dim c = 0; c < channels; c += VEC_LANES) {
            const dim n = channels - c;
            store(y, c, weighted((load(x, c, n) - origin - mean) * scale, weight, bias, c, n), n);
        }
        if (scales.values.data) *(float *)at(&scales, &s).data = scale;
    }
}

/* The set is a group of channels, over all of a sample's pixels. */
KERNEL(group_norm)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const float *weight = address(&op->weight, frame), *bias = address(&op->bias, frame);
    assert(in.rows == 1 && op->block_channels % op->group_channels == 0 && op->sums.channels >= 3 * op->block_channels);
    float *means = scratch(&op->sums, frame), *spreads = means + op->block_channels;
    float *origins = spreads + op->block_channels;
    const range blocks = blocks_of(&op->input, op->block_channels, frame);
    for (dim index = blocks.begin; index < blocks.end; index++) {
        const group_block b = block_at(&op->input, op->block_channels, index);
        /* As in layer_norm, distances are from the set's first value. */
        for (dim c = 0; c < b.channels; c++)
            origins[c] = vec_lane(load(pixel(&in, b.sample, 0, 0), b.first + c - c % op->group_channels, 1), 0);
        group_means(&in, NULL, origins, NULL, b, op->group_channels, means);
        group_means(&in, &in, origins, means, b, op->group_channels, spreads);
        float *scales = copy_of(&op->scales, frame, b.sample);
        for (dim c = 0; c < b.channels; c += VEC_LANES) {
            const dim n = b.channels - c, channel = b.first + c;
            const vec origin = vec_load_n(origins + c, n), mean = vec_load_n(means + c, n);
            const vec scale = 1.0f / vec_sqrt(vec_load_n(spreads + c, n) + (float)op->eps);
            if (scales) vec_store_n(scales + channel, scale, n);
            for (dim col = 0; col < in.cols; col++) {
                const vec y = (load(pixel(&in, b.sample, 0, col), channel, n) - origin - mean) * scale;
                store(pixel(&out, b.sample, 0, col), channel, weighted(y, weight, bias, channel, n), n);
            }
        }
    }
}
