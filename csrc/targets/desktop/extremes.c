/* Widens each sample's output, a least and a largest value, to cover its map and 0. A NaN spoils both. */
#include "kernels/kernel.h"

KERNEL(extremes)
{
    const map in = map_of(&op->input, frame);
    const range samples = shard_of(frame->samples, frame), rows = band_of(in.rows, frame);
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        float *ends = copy_of(&op->output, frame, sample);
        vec below = vec_splat(-ends[0]), above = vec_splat(ends[1]), spoilt = vec_splat(0 * ends[0]);
        for (dim row = rows.begin; row < rows.end; row++)
            for (dim col = 0; col < in.cols; col++)
                for (dim c = 0; c < in.channels; c += VEC_LANES) {
                    const vec x = load(pixel(&in, sample, row, col), c, in.channels - c);
                    below = vec_max(below, -x);
                    above = vec_max(above, x);
                    spoilt += vec_where(x != x, x);
                }
        ends[0] = vec_sum(spoilt) - vec_largest(below, VEC_LANES);
        ends[1] = vec_sum(spoilt) + vec_largest(above, VEC_LANES);
    }
}
