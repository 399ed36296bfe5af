/* What GroupNorm's kernels share. */
#pragma once

#include "kernels/sums.h"

/* A shard takes a block of whole groups in one sample at a time. Its maps are one row of pixels. */
typedef struct {
    dim sample, first, channels;
} group_block;

INLINE range blocks_of(const timl_view *input, dim block_channels, const timl_frame *frame)
{
    return shard_of(frame->samples * ceil_div(input->channels, block_channels), frame);
}

INLINE group_block block_at(const timl_view *input, dim block_channels, dim index)
{
    const dim across = ceil_div(input->channels, block_channels), first = index % across * block_channels;
    return (group_block){index / across, first, min(block_channels, input->channels - first)};
}

/* means[c] = the mean, over the pixels and over c's group, of x - origin - center, times the same of y where there is
 * a y. `origins` and `centers` may be NULL. The arrays start at the block's first channel. */
static MAYBE_UNUSED void group_means(const map *x, const map *y, const float *origins, const float *centers,
                                     group_block b, dim group_channels, float *means)
{
    keep_this_call();
    for (dim c = 0; c < b.channels; c += VEC_LANES) {
        const dim n = b.channels - c;
        const vec origin = load_or(origins, c, n, 0), center = load_or(centers, c, n, 0);
        cascade sum = {0};
        for (dim col = 0; col < x->cols; col++) {
            const vec term = load(pixel(x, b.sample, 0, col), b.first + c, n) - origin - center;
            add_to(&sum, y ? term * (load(pixel(y, b.sample, 0, col), b.first + c, n) - origin - center) : term);
        }
        vec_store_n(means + c, total_of(&sum), n);
    }
    for (float *group = means; group < means + b.channels; group += group_channels) {
        timl_real sum = 0;
        for (dim c = 0; c < group_channels; c++) sum += group[c];
        const float mean = (float)(sum / (timl_real)(group_channels * x->cols));
        for (dim c = 0; c < group_channels; c++) group[c] = mean;
    }
}
