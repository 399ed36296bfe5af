/* The stretches of a convolution that is turned round. Its outputs are the usual inputs, and those of a stretch lie a
 * stride apart. */
#pragma once

#include "stretches.h"

/* Those of an output's taps, `spacing` apart, that lie over an input. */
INLINE inside_taps turned_taps(const conv_axis *axis, dim output, dim spacing)
{
    inside_taps inside = {0, 0, 0};
    for (dim tap = 0; tap < axis->taps; tap += inside.count ? spacing : 1) {
        const dim place = output + axis->padding - tap * axis->dilation;
        if (place < 0) break;
        if (inside.count)
            inside.count++;
        else if (place % axis->stride == 0 && place < axis->inputs * axis->stride)
            inside = (inside_taps){tap, 1, place / axis->stride};
    }
    return inside;
}

NOINLINE bool next_turned_stretch(const conv_axis *axis, stretch *s)
{
    const dim stride = axis->stride, begin = axis->outputs.begin, end = axis->outputs.end;
    dim first = s->count ? s->first + s->count * stride : begin;
    if (first >= end) {
        const dim phase = (first - begin) % stride + 1;
        first = begin + phase;
        if (phase == stride || first >= end) return false;
    }
    dim spacing = 1;
    while (spacing * axis->dilation % stride) spacing++;
    const inside_taps inside = turned_taps(axis, first, spacing);
    dim count = 1;
    for (; first + count * stride < end; count++) {
        const inside_taps next = turned_taps(axis, first + count * stride, spacing);
        if (next.tap != inside.tap || next.count != inside.count) break;
    }
    s->first = first;
    s->count = count;
    s->spacing = stride;
    s->tap = inside.tap;
    s->taps = inside.count;
    s->tap_spacing = spacing;
    s->input = inside.input;
    s->input_by_tap = -(spacing * axis->dilation / stride);
    s->input_by_output = inside.count ? 1 : 0;
    return true;
}
