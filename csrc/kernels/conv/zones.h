/* Cuts a sweep into zones, whose windows have the same taps inside the map. Each is a sweep with no padding. */
#pragma once

#include "kernels/windows/inside.h"
#include "sweep.h"

INLINE inside_taps taps_at(const axis *a, dim inputs, dim output)
{
    return taps_inside(output * a->stride - a->padding, a->taps, a->dilation, inputs);
}

/* The zone that starts at output `first`. */
static axis zone_along(const axis *a, dim inputs, dim first)
{
    const inside_taps taps = taps_at(a, inputs, first);
    axis zone = *a;
    for (zone.outputs = 1; first + zone.outputs < a->outputs; zone.outputs++) {
        const inside_taps next = taps_at(a, inputs, first + zone.outputs);
        if (next.tap != taps.tap || next.count != taps.count) break;
    }
    zone.taps = taps.count;
    zone.padding -= first * a->stride + taps.tap * a->dilation;
    zone.first_weight += taps.tap * a->weight_step;
    return zone;
}

INLINE sweep zone_at(sweep s, const map *input, dim row, dim col)
{
    s.row = zone_along(&s.row, input->rows, row);
    s.col = zone_along(&s.col, input->cols, col);
    s.output_offset += row * s.output_row_stride + col * s.output_col_stride;
    return s;
}
