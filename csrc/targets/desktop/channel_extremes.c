/* Widens each sample's output to cover its map: how far each channel goes below 0, and then how far above. */
#include "kernels/kernel.h"

KERNEL(channel_extremes)
{
    const map in = map_of(&op->input, frame);
    const range samples = shard_of(frame->samples, frame), rows = band_of(in.rows, frame);
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        float *below = copy_of(&op->output, frame, sample);
        float *above = below + in.channels;
        for (dim row = rows.begin; row < rows.end; row++)
            for (dim c = 0; c < in.channels; c += VEC_LANES) {
                const dim n = in.channels - c;
                vec least = vec_load_n(below + c, n), most = vec_load_n(above + c, n);
                for (dim col = 0; col < in.cols; col++) {
                    const vec x = load(pixel(&in, sample, row, col), c, n);
                    least = vec_max(least, -x);
                    most = vec_max(most, x);
                }
                vec_store_n(below + c, least, n);
                vec_store_n(above + c, most, n);
            }
    }
}
