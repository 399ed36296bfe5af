/* Moves and fills bytes. */
#pragma once

#include "vec.h"

INLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    for (; count >= 16; count -= 16, from += 16, to += 16) vstrbq_s8(to, vldrbq_s8(from));
    const mve_pred16_t rest = vctp8q((uint32_t)count);
    if (count) vstrbq_p_s8(to, vldrbq_z_s8(from, rest), rest);
}

INLINE void move_few_bytes(int8_t *to, const int8_t *from, dim count) { move_bytes(to, from, count); }

INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    const int8x16_t repeated = vdupq_n_s8((int8_t)value);
    for (; count > 0; count -= 16, to += 16) vstrbq_p_s8(to, repeated, vctp8q((uint32_t)count));
}
