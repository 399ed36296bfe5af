/* `bulk.h` for the targets that leave all channels to the kernels' own loops. Each of its functions may do the first of
 * `count` channels just as its kernel would, and says how many those were. */
#pragma once

#include "no_cells_in_bulk.h"
#include "window_values.h"

ALWAYS_INLINE dim pool_in_bulk(bool int16, const timl_integer_pool_op *op, scalers table, const window_values *x,
                               void *y, dim count)
{
    return (void)int16, (void)op, (void)table, (void)x, (void)y, (void)count, 0;
}

ALWAYS_INLINE dim look_up_in_bulk(const int8_t *table, const int8_t *x, int8_t *y, dim count)
{
    return (void)table, (void)x, (void)y, (void)count, 0;
}
