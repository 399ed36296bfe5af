/* Cuts a sweep into zones, whose windows have the same taps inside the map. Each is a sweep with no padding. */
#pragma once

#include "sweep.h"

static range taps_inside(const axis *a, dim inputs, dim output)
{
    const dim first = output * a->stride - a->padding;
    const dim begin = min(ceil_div(max(-first, 0), a->dilation), a->taps);
    return (range){begin, max(min(ceil_div(max(inputs - first, 0), a->dilation), a->taps), begin)};
}

/* The zone that starts at output `first`. */
static axis zone_along(const axis *a, dim inputs, dim first)
{
    const range taps = taps_inside(a, inputs, first);
    axis zone = *a;
    for (zone.outputs = 1; first + zone.outputs < a->outputs; zone.outputs++) {
        const range next = taps_inside(a, inputs, first + zone.outputs);
        if (next.begin != taps.begin || next.end != taps.end) break;
    }
    zone.taps = length(taps);
    zone.padding -= first * a->stride + taps.begin * a->dilation;
    zone.first_weight += taps.begin * a->weight_step;
    return zone;
}

INLINE sweep zone_at(sweep s, const map *input, dim row, dim col)
{
    s.row = zone_along(&s.row, input->rows, row);
    s.col = zone_along(&s.col, input->cols, col);
    s.output_offset += row * s.output_row_stride + col * s.output_col_stride;
    return s;
}
