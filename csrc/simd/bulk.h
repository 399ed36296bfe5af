/* These targets pool four vectors of int8 channels side by side, and leave tables and recurrent cells to the kernels.
 * kernels/integer/no_cells_in_bulk.h has the contract. */
#pragma once

#include "kernels/integer/no_cells_in_bulk.h"
#include "kernels/integer/requantizer.h"
#include "kernels/integer/window_values.h"

INLINE void pool_four(bool mean, const timl_integer_pool_op *op, const window_values *x, dim channel, int8_t *y)
{
    const int32_t padding = (int32_t)((x->counted - x->rows * x->cols) * op->input_zero);
    ivec results[4];
    UNROLL for (int v = 0; v < 4; v++) results[v] = ivec_splat(mean ? padding : INT8_MIN);
    for (dim row = 0; row < x->rows; row++)
        for (dim col = 0; col < x->cols; col++) {
            const int8_t *pixel = (const int8_t *)x->first + row * x->row_stride + col * x->col_stride + channel;
            UNROLL for (int v = 0; v < 4; v++) {
                const ivec next = ivec_load_int8(pixel + v * VEC_LANES, VEC_LANES);
                results[v] = mean ? ivec_add(results[v], next) : ivec_max(results[v], next);
            }
        }
    UNROLL for (int v = 0; v < 4; v++)
        if (mean) results[v] = divided(false, results[v], x->counted);
    ivec_store(y + channel, ivec_in_order(ivec_packed(results, byte_limits_of(op->output_zero, op->low, op->high))));
}

INLINE dim pool_in_bulk(bool int16, const timl_integer_pool_op *op, scalers table, const window_values *x, void *y,
                        dim count)
{
    dim c = 0;
    for (; !int16 && !table.first && c + 4 * VEC_LANES <= count; c += 4 * VEC_LANES)
        if (op->mean)
            pool_four(true, op, x, c, y);
        else
            pool_four(false, op, x, c, y);
    return c;
}

INLINE dim look_up_in_bulk(const int8_t *table, const int8_t *x, int8_t *y, dim count)
{
    return (void)table, (void)x, (void)y, (void)count, 0;
}
