/* What kernels/integer/no_cells_in_bulk.h describes, for processors that have no vectors. */
#pragma once

#include "kernels/integer/no_cells_in_bulk.h"
#include "kernels/integer/window_values.h"
#include "words.h"

/* The maxima of a word of channels at a time. */
ALWAYS_INLINE dim pool_in_bulk(bool int16, const timl_integer_pool_op *op, scalers table, const window_values *x,
                               void *y, dim count)
{
    const dim bytes = (count << int16) & -4, step = x->col_stride << int16, pitch = x->row_stride << int16;
    const bool is_limited =
        int16 ? op->low > INT16_MIN || op->high < INT16_MAX : op->low > INT8_MIN || op->high < INT8_MAX;
    const int8_t *first = x->first;
    if (op->mean || table.first || op->output_zero || is_limited) return 0;
    if (!takes_words((uintptr_t)first | (uintptr_t)y | (uintptr_t)(step | pitch))) return 0;
    for (dim at = 0; at < bytes; at += 4) {
        uint32_t most = int16 ? 0x80008000 : 0x80808080;
        const int8_t *row = first + at;
        for (dim rows = x->rows; rows > 0; rows--, row += pitch) {
            const int8_t *from = row;
            dim cols = x->cols;
            do {
                most = larger_lanes(int16, most, take_word(from));
                from += step;
            } while (--cols);
        }
        put_word((int8_t *)y + at, most);
    }
    return bytes >> int16;
}

ALWAYS_INLINE dim look_up_in_bulk(const int8_t *table, const int8_t *x, int8_t *y, dim count)
{
    const int8_t *const middle = table + 128;
    for (const int8_t *end = x + (count & -4); x != end; x += 4, y += 4) {
        int32_t four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] = x[i];
        UNROLL for (int i = 0; i < 4; i++) four[i] = (uint8_t)middle[four[i]];
        UNROLL for (int i = 0; i < 4; i++) ((volatile uint8_t *)y)[i] = (uint8_t)four[i];
    }
    return count & -4;
}
