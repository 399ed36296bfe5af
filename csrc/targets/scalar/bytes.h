/* Moves and fills bytes. */
#pragma once

#include "vec.h"

/* A word at a time: the C libraries of small processors often move single bytes. */
INLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    for (uint32_t word; count >= 4; count -= 4, from += 4, to += 4) {
        memcpy(&word, from, sizeof word);
        memcpy(to, &word, sizeof word);
    }
    while (count-- > 0) *to++ = *from++;
}

INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    const uint32_t word = (uint8_t)value * UINT32_C(0x01010101);
    for (; count >= 4; count -= 4, to += 4) memcpy(to, &word, sizeof word);
    while (count-- > 0) *to++ = (int8_t)value;
}
