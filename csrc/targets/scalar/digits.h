/* 4-bit weights in flash. A word holds the digits of two words of weights, the first in the low halves of its bytes.
 * A digit is its weight plus 8. */
#pragma once

#include "bytes.h"

#define LOW_DIGITS UINT32_C(0x0f0f0f0f)

/* Writes `count` words of weights. If they `borrow`, each half of a word is 256 times one weight plus another. */
NOINLINE void unpack_nibbles(uint32_t *to, const int8_t *from, dim count, bool borrow)
{
    keep_this_call();
    const uint32_t signs = borrow ? 0x80008000 : 0x80808080, offsets = signs - 0x08080808;
    for (const uint32_t *end = to + count; to != end; to += 2, from += 4) {
        const uint32_t digits = aligned_word(from);
        to[0] = ((digits & LOW_DIGITS) + offsets) ^ signs;
        to[1] = ((digits >> 4 & LOW_DIGITS) + offsets) ^ signs;
    }
}
