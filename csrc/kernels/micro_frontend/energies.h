/* From a frame of 480 counts to the energy at each frequency, by a real FFT of 512 points in 16 bits.
 * The order of the butterflies and each rounding are those that TFLite Micro's results depend on. */
#pragma once

#include "complex16.h"

enum { MICRO_FRAME = 480, MICRO_POINTS = 256, MICRO_FIRST_BIN = 5 };
enum { MICRO_QUARTER = INT16_MAX / 4, MICRO_HALF = INT16_MAX / 2 };

INLINE int micro_bit_length(uint32_t x)
{
#if defined(__GNUC__) && (!defined(__arm__) || defined(__ARM_FEATURE_CLZ)) && !defined(__riscv)
    return x ? 32 - __builtin_clz(x) : 0;
#else
    int bits = 0;
    UNROLL
    for (int step = 16; step > 0; step /= 2)
        if (x >> step) {
            x >>= step;
            bits += step;
        }
    return bits + (int)x;
#endif
}

/* Stores each pair of weighted samples where the butterflies want it: at its index with the digits of base 4 reversed.
 * It returns the bitwise or of their magnitudes. */
ALWAYS_INLINE uint32_t micro_apply_window(const int16_t *x, dim step, const uint32_t *window, uint32_t *points)
{
    uint32_t magnitudes = 0;
    for (dim i = 0; i < MICRO_FRAME / 8; i++) {
        uint32_t *place = points + (i & 3) * 16 + (i & 12) + (i >> 4);
        UNROLL
        for (int j = 0; j < 4; j++) {
            const complex16 pair = c16_weighted(c16_load(x + 2 * j * step, step), c16_of(window[j]));
            magnitudes |= c16_magnitudes(pair);
            place[64 * j] = c16_word(pair);
        }
        x += 8 * step;
        window += 4;
    }
    for (dim i = 15; i < MICRO_POINTS; i += 16) points[i] = 0;
    return (magnitudes | magnitudes >> 16) & 0xFFFF;
}

/* The peak as micro_speech finds it, in 16 bits: the magnitude of -32768 wraps, and the search starts anew there.
 * If it then finds nothing, the frame is not shifted. */
NOINLINE uint32_t micro_wrapping_peak(const int16_t *x, dim step, const uint32_t *window)
{
    int16_t peak = 0;
    for (dim i = 0; i < MICRO_FRAME; i++) {
        const int32_t value = x[i * step] * (int16_t)(window[i / 2] >> i % 2 * 16) >> 12;
        if (value > peak)
            peak = (int16_t)value;
        else if (-value > peak)
            peak = (int16_t)-value;
    }
    return peak ? (uint32_t)peak : INT16_MAX;
}

ALWAYS_INLINE complex16 micro_quarter(uint32_t word) { return c16_scale(c16_of(word), MICRO_QUARTER); }

ALWAYS_INLINE void micro_butterfly(uint32_t *p, dim gap, complex16 a, complex16 b, complex16 c, complex16 d)
{
    const complex16 sum = c16_add(a, c), difference = c16_subtract(a, c);
    const complex16 odd_sum = c16_add(b, d), odd_difference = c16_subtract(b, d);
    p[0] = c16_word(c16_add(sum, odd_sum));
    p[gap] = c16_word(c16_subtract_turned(difference, odd_difference));
    p[2 * gap] = c16_word(c16_subtract(sum, odd_sum));
    p[3 * gap] = c16_word(c16_add_turned(difference, odd_difference));
}

/* Its twiddles are all 32767, which leaves a quarter of any value as it is. */
NOINLINE void micro_first_pass(uint32_t *points, int shift)
{
    keep_this_call();
    const uint32_t parts = UINT32_C(0xFFFF0000) << shift | 0xFFFF;
    for (uint32_t *p = points; p < points + MICRO_POINTS; p += 4)
        micro_butterfly(p, 1, micro_quarter(p[0] << shift & parts), micro_quarter(p[1] << shift & parts),
                        micro_quarter(p[2] << shift & parts), micro_quarter(p[3] << shift & parts));
}

ALWAYS_INLINE void micro_pass(uint32_t *points, dim gap, const uint32_t *twiddles)
{
    for (dim k = 0; k < gap; k++) {
        const uint32_t *w = twiddles + 3 * k * (MICRO_POINTS / 4 / gap);
        ROLLED
        for (uint32_t *p = points + k; p < points + MICRO_POINTS; p += 4 * gap) {
            const complex16 b = c16_multiply(micro_quarter(p[gap]), c16_of(w[0]));
            const complex16 d = c16_multiply(micro_quarter(p[3 * gap]), c16_of(w[2]));
            const complex16 c = c16_multiply(micro_quarter(p[2 * gap]), c16_of(w[1]));
            micro_butterfly(p, gap, micro_quarter(p[0]), b, c, d);
            if (gap == MICRO_POINTS / 4) break;
        }
    }
}

/* `twiddles` has the first three powers of each of the first 64 roots of unity. */
NOINLINE void micro_later_passes(uint32_t *points, const uint32_t *twiddles)
{
    keep_this_call();
    micro_pass(points, 4, twiddles);
    micro_pass(points, 16, twiddles);
    micro_pass(points, 64, twiddles);
}

/* Parts the transforms of the even and the odd samples, and leaves each bin's energy in its place. */
NOINLINE void micro_split(uint32_t *points, const uint32_t *twiddles)
{
    keep_this_call();
    uint32_t *low = points + MICRO_FIRST_BIN, *high = points + MICRO_POINTS - MICRO_FIRST_BIN;
    for (; low <= high; low++, high--) {
        const complex16 a = c16_scale(c16_of(*low), MICRO_HALF);
        const complex16 b = c16_scale(c16_conjugate(c16_of(*high)), MICRO_HALF);
        const complex16 even = c16_add(a, b), odd = c16_multiply(c16_subtract(a, b), c16_of(*twiddles++));
        *low = c16_energy(c16_mean(even, odd));
        *high = c16_energy(c16_mirrored(even, odd));
    }
}
