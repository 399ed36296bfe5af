/* The part of `bulk.h` for targets that leave recurrent cells to the kernels. Each function of `bulk.h` may do
 * the first of `count` channels just as its kernel would, and says how many those were. */
#pragma once

#include "integer.h"

ALWAYS_INLINE dim lstm_in_bulk(const timl_integer_lstm_cell_op *op, const timl_frame *frame, dim sample, dim count)
{
    return (void)op, (void)frame, (void)sample, (void)count, 0;
}

ALWAYS_INLINE dim gru_in_bulk(const timl_integer_gru_cell_op *op, const timl_frame *frame, dim sample, dim count)
{
    return (void)op, (void)frame, (void)sample, (void)count, 0;
}
