/* A word as four signed bytes, or two halves. */
#pragma once

#include "bytes.h"

ALWAYS_INLINE uint32_t larger_lanes(bool int16, uint32_t a, uint32_t b)
{
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
    uint32_t larger;
    if (int16)
        __asm__("ssub16 %0, %1, %2\n sel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    else
        __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
#else
    /* With their signs out of the way, no lane's difference borrows from the next. */
    const uint32_t signs = int16 ? 0x80008000 : 0x80808080, unlike = a ^ b, rest = (a | signs) - (b & ~signs);
    const uint32_t wins = ((unlike & b) | (~unlike & rest)) & signs;
    return b ^ (unlike & (wins | (wins - (wins >> (int16 ? 15 : 7)))));
#endif
}
