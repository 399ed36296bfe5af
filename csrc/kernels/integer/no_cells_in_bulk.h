/* The part of `bulk.h` for targets that leave recurrent cells to the kernels. no_bulk.h has the contract. */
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
