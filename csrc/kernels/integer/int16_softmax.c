/* int16 softmax. The output may be the input. */
#include "fractions.h"

enum { CURVE_POINTS = 513 };

/* `place` is from 0 to 65,535, and the points are 128 apart. */
INLINE int32_t along_curve(const int16_t *points, int32_t place)
{
    const int16_t *before = points + (place >> 7);
    return before[0] + (((before[1] - before[0]) * (place & 127) + 64) >> 7);
}

/* y = 2^15 * e / sum(e). `table` has two curves: e^x from -10 to 0, and 1 / x from 1 to 2. The factor of `scalers`
 * turns a distance from the largest value into one along the first. */
KERNEL(int16_softmax)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int16_t *exponentials = address(&op->table, frame), *reciprocals = exponentials + CURVE_POINTS;
    const fixed_point f = factor_at(scalers_of(&op->scalers, frame), 0);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const int16_t *x = integers_of(true, &in, &s);
        int16_t *y = integers_of(true, &out, &s);
        const int32_t largest = largest_of(true, x, in.channels);
        EACH_VECTOR(0, in.channels)
        {
            const ivec below = requantize_saturating(ivec_load_int16(x + c, n) - largest, &f);
            ivec_store_int16(y + c, ivec_clamp(below + INT16_MAX, ivec_splat(INT16_MIN), ivec_splat(INT16_MAX)), n);
        }
        uint64_t sum = 0;
        for (dim c = 0; c < in.channels; c++) {
            y[c] = (int16_t)along_curve(exponentials, y[c] - INT16_MIN);
            sum += (uint64_t)y[c];
        }
        const int bits = 63 - leading_zeros(sum);
        const int32_t fraction = (int32_t)(((sum << 17 >> bits) + 1) >> 1) - (1 << 16);
        const int32_t share = along_curve(reciprocals, (int32_t)min(fraction, UINT16_MAX));
        for (dim c = 0; c < in.channels; c++) y[c] = (int16_t)min(rounded_shift(y[c] * share, bits), INT16_MAX);
    }
}
