/* Initial weights, drawn straight into their storage. */
#include <assert.h>
#include <string.h>

#include "timl.h"

/* An odd multiple of 2^-24 in (-1, 1): exact in a float, so every machine draws the same bits. */
static float draw(uint64_t key, uint64_t index)
{
    const int32_t odd = (int32_t)(timl_keyed_hash(key, index) >> 39) | 1;
    return (float)(odd - (1 << 24)) * 0x1p-24f;
}

/* A half has 10 fraction bits to a float's 23, and an exponent biased by 15 to its 127. */
enum { DROPPED_BITS = 13, REBIAS = (127 - 15) << 23, SMALLEST_NORMAL = REBIAS + (1 << 23), HALF_SIGN = 0x8000 };

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Rounds to the nearest half, ties to even. The value is within [-1, 1]. */
static uint16_t to_half(float value)
{
    const uint32_t sign = bits_of(value) >> 16 & HALF_SIGN, magnitude = bits_of(value) & INT32_MAX;
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding. */
    if (magnitude < SMALLEST_NORMAL)
        return (uint16_t)(sign | (bits_of(0.5f + (sign ? -value : value)) - bits_of(0.5f)));
    const uint32_t rounding = (1 << (DROPPED_BITS - 1)) - 1 + (magnitude >> DROPPED_BITS & 1);
    return (uint16_t)(sign | (magnitude - REBIAS + rounding) >> DROPPED_BITS);
}

static float from_half(uint16_t half)
{
    const uint32_t magnitude = half & (HALF_SIGN - 1), bits = (magnitude << DROPPED_BITS) + REBIAS;
    float value = (float)magnitude * 0x1p-24f;
    if (bits >= SMALLEST_NORMAL)
        memcpy(&value, &bits, sizeof value);
    return half & HALF_SIGN ? -value : value;
}

static void store(void *storage, size_t at, timl_fill_format format, float value)
{
    if (format == TIML_FILL_HALF)
        ((uint16_t *)storage)[at] = to_half(value);
    else
        ((float *)storage)[at] = format == TIML_FILL_ROUNDED_FLOAT ? from_half(to_half(value)) : value;
}

void timl_fill_uniform(void *storage, timl_packing packing, timl_fill_format format, uint64_t key,
                       float bound)
{
    assert(packing.lanes > 0 && bound <= 1);
    const uint64_t row_size = (uint64_t)packing.inner * packing.taps;
    size_t at = 0;
    for (size_t group = 0; group < packing.groups; group++)
        for (size_t row = 0; row < packing.rows; row += packing.lanes) {
            const size_t used = packing.rows - row < packing.lanes ? packing.rows - row : packing.lanes;
            const uint64_t panel = (group * packing.rows + row) * row_size;
            for (size_t tap = 0; tap < packing.taps; tap++)
                for (size_t i = 0; i < packing.inner; i++, at += packing.lanes)
                    for (size_t lane = 0; lane < used; lane++) {
                        const uint64_t index = panel + lane * row_size + i * packing.taps + tap;
                        store(storage, at + lane, format, bound * draw(key, index));
                    }
        }
}
