/* Copies what a window covers at a few of its `rows` x `cols` places, which the sample's `seed` chooses.
 * The output is (patch, tap, channel), and starts as zeros, which serve as the padding. */
#include "kernels/kernel.h"

/* One place from each of `count` equal parts. */
INLINE dim place_of(uint32_t seed, dim patch, dim count, dim places)
{
    uint32_t bits = (seed + (uint32_t)patch) * 0x9E3779B1u;
    bits = (bits ^ bits >> 15) * 0x85EBCA6Bu;
    const range part = part_of(places, patch, count);
    return part.begin + (dim)((bits ^ bits >> 13) % (uint32_t)length(part));
}

KERNEL(patches)
{
    const map in = map_of(&op->input, frame);
    const timl_window *window = &op->window;
    const range samples = shard_of(frame->samples, frame), rows = band_of(in.rows, frame);
    const dim taps = window->rows * window->cols;
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        const uint32_t seed = (uint32_t)*copy_of(&op->seed, frame, sample);
        float *out = copy_of(&op->output, frame, sample);
        for (dim patch = 0; patch < op->count; patch++) {
            const dim place = place_of(seed, patch, op->count, op->rows * op->cols);
            const dim top = place / op->cols * window->row_stride - window->top;
            const dim left = place % op->cols * window->col_stride - window->left;
            for (dim tap = 0; tap < taps; tap++, out += in.channels) {
                const dim row = top + tap / window->cols * window->row_dilation;
                const dim col = left + tap % window->cols * window->col_dilation;
                if (row < rows.begin || row >= rows.end || col < 0 || col >= in.cols) continue;
                for (dim c = 0; c < in.channels; c += VEC_LANES)
                    vec_store_n(out + c, load(pixel(&in, sample, row, col), c, in.channels - c), in.channels - c);
            }
        }
    }
}
