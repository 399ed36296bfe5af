/* What the float and the integer front end share: the walk over frames, and the layout of their tables. */
#pragma once

#include "kernels/kernel.h"

/* A run of bins ends its own band, and begins the next one. In integers, its band's sum is then shifted `right`. */
typedef struct {
    uint16_t first, count, right;
} bin_run;

/* Where one channel's frame starts in the input, and its features in the output. */
typedef struct {
    dim from, to, row;
} frame_place;

/* Frames are numbered by sample, row and channel. */
ALWAYS_INLINE frame_place place_of_frame(const map *in, const map *out, dim first, dim hop, dim index)
{
    const dim channel = index % in->channels, line = index / in->channels;
    const dim sample = line / out->rows, row = line % out->rows, start = first + row * hop;
    return (frame_place){offset_in(in, sample, start, 0) + channel,
                         offset_in(out, sample, row, 0) + channel * (out->channels / in->channels), start};
}

/* The index, among 4 * bands cosines of a whole turn, of the next band's factor in a coefficient. */
ALWAYS_INLINE dim next_cosine(dim index, dim coefficient, dim bands)
{
    index += 2 * coefficient;
    return index >= 4 * bands ? index - 4 * bands : index;
}
