/* Vectors for the kernels that otherwise take one channel at a time. kernels/integer/no_cells_in_bulk.h has the
 * contract. */
#pragma once

#include "cells_in_bulk.h"
#include "pool_in_bulk.h"

/* A gather takes about a cycle a byte, and a loop of single bytes over three. */
ALWAYS_INLINE dim look_up_in_bulk(const int8_t *table, const int8_t *x, int8_t *y, dim count)
{
    for (dim left = count / 16; left > 0; left--, x += 16, y += 16) {
        const uint8x16_t places = vaddq_n_u8(vreinterpretq_u8_s8(vldrbq_s8(x)), 128);
        vstrbq_s8(y, vldrbq_gather_offset_s8(table, places));
    }
    return count / 16 * 16;
}
