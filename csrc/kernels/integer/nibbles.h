/* 4-bit weights, which the library's kernels turn into bytes as they go. */
#pragma once

#include "integer.h"

/* Each lane's four weights as a word of bytes. The high nibbles of its two bytes come first. */
INLINE ivec spread_nibbles(const void *p)
{
    const uvec pair = (uvec)ivec_load_int16(p, VEC_LANES) & 0xffff, nibbles = (pair >> 4 | pair << 16) & 0x0f0f0f0f;
    return (ivec)(((nibbles ^ 0x08080808) + 0x78787878) ^ 0x80808080); /* each byte takes its nibble's sign */
}

/* The same, but each is 16 times too large, which takes half the work. */
INLINE ivec raised_nibbles(const void *p)
{
    const uvec pair = (uvec)ivec_load_int16(p, VEC_LANES) & 0xffff;
    return (ivec)((pair | pair << 20) & 0xf0f0f0f0);
}

/* A view's weights. Those of 4 bits, of which a byte's first is its low nibble, are written to `room`. */
INLINE const int8_t *as_bytes(const timl_view *weights, int8_t *restrict room, const timl_frame *frame)
{
    const int8_t *restrict stored = address(weights, frame);
    if (!is_int4(weights)) return stored;
    const dim count = ceil_div(weights->channels, 2);
    for (dim i = 0; i < count; i++) {
        room[2 * i] = (int8_t)(((stored[i] & 15) ^ 8) - 8);
        room[2 * i + 1] = (int8_t)(stored[i] >> 4);
    }
    return room;
}
