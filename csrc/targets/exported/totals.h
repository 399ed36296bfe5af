/* An exported file adds up its channels in passes of their own. */
#pragma once

#include "kernels/pixels.h"

INLINE void begin_totals(const timl_totals *totals, const timl_frame *frame) { (void)totals, (void)frame; }

INLINE void total_up(const timl_totals *totals, const timl_frame *frame, const map *output, pixel_block pixels,
                     range channels)
{
    (void)totals, (void)frame, (void)output, (void)pixels, (void)channels;
}
