/* The sums that BatchNorm needs of a map or a gradient, added up by the op that writes it. */
#pragma once

#include "kernels/pixels.h"

/* A shard calls this first, even if it has nothing to write. */
#define begin_totals FOR_ISA(timl_begin_totals)
SHARED void begin_totals(const timl_totals *totals, const timl_frame *frame);

#define add_up FOR_ISA(timl_add_up)
SHARED void add_up(const timl_totals *totals, const timl_frame *frame, const float *output, pixel_block pixels,
                   range channels);

/* Takes in what the shard has just written. */
INLINE void total_up(const timl_totals *totals, const timl_frame *frame, const map *output, pixel_block pixels,
                     range channels)
{
    if (totals->counts.base >= 0 || totals->products.base >= 0)
        add_up(totals, frame, output->values.data, pixels, channels);
}
