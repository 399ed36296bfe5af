/* Any function of one int16 value, as lines between points. The output may be the input. */
#include "integer.h"

/* Each entry of `table` is for 1,024 inputs: 16 times the index of their first point, plus the logarithm of the
 * distance between their points. */
KERNEL(interpolate)
{
    enum { SEGMENT_BITS = 10 };
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *segments = address(&op->table, frame);
    const int16_t *points = address(&op->points, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int16_t *x = integers_of(true, &in, &s);
        int16_t *y = integers_of(true, &out, &s);
        for (dim c = s.begin; c < s.end; c++) {
            const int32_t place = x[c] - INT16_MIN, segment = segments[place >> SEGMENT_BITS];
            const int32_t bits = segment & 15, gap = 1 << bits;
            const int16_t *before = points + (segment >> 4) + ((place & ((1 << SEGMENT_BITS) - 1)) >> bits);
            y[c] = (int16_t)(before[0] + (((before[1] - before[0]) * (place & (gap - 1)) + (gap >> 1)) >> bits));
        }
    }
}
