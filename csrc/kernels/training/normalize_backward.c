/* Backward through LayerNorm and GroupNorm, whose `input` is y. An output may be any map that its op reads.
 *
 *   dx = (dy - mean(dy) - y * mean(dy * y)) * scale */
#include "kernels/pointwise/normalize.h"

KERNEL(layer_norm_backward)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    const map out = map_of(&op->output, frame), scales = map_of(&op->scales, frame);
    const dim channels = in.channels;
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values y = at(&in, &s), dy = at(&gradient, &s), dx = at(&out, &s);
        vec sum = vec_zero(), products = vec_zero();
        for (dim c = 0; c < channels; c += VEC_LANES) {
            sum += load(dy, c, channels - c);
            products = vec_fma(load(dy, c, channels - c), load(y, c, channels - c), products);
        }
        const float mean = vec_sum(sum) / (float)channels, slope = vec_sum(products) / (float)channels;
        const float scale = *(const float *)at(&scales, &s).data;
        for (dim c = 0; c < channels; c += VEC_LANES)
            store(dx, c, (load(dy, c, channels - c) - mean - load(y, c, channels - c) * slope) * scale, channels - c);
    }
}

KERNEL(group_norm_backward)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    assert(in.rows == 1 && op->block_channels % op->group_channels == 0 && op->sums.channels >= 2 * op->block_channels);
    float *means = scratch(&op->sums, frame), *slopes = means + op->block_channels;
    const range blocks = blocks_of(&op->input, op->block_channels, frame);
    for (dim index = blocks.begin; index < blocks.end; index++) {
        const group_block b = block_at(&op->input, op->block_channels, index);
        group_means(&gradient, NULL, NULL, NULL, b, op->group_channels, means);
        group_means(&gradient, &in, NULL, NULL, b, op->group_channels, slopes);
        for (dim c = 0; c < b.channels; c += VEC_LANES) {
            const dim n = b.channels - c, channel = b.first + c;
            const vec mean = vec_load_n(means + c, n), slope = vec_load_n(slopes + c, n);
            const vec scale = vec_load_n(copy_of(&op->scales, frame, b.sample) + channel, n);
            for (dim col = 0; col < in.cols; col++) {
                const vec y = load(pixel(&in, b.sample, 0, col), channel, n);
                const vec dy = load(pixel(&gradient, b.sample, 0, col), channel, n);
                store(pixel(&out, b.sample, 0, col), channel, (dy - mean - y * slope) * scale, n);
            }
        }
    }
}
