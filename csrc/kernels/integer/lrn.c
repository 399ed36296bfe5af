/* Integer local response normalisation. */
#include "integer.h"

/* A function of `x`, with 20 fraction bits, between its values at 0 to 63 and then at 32 points in each octave. */
INLINE int64_t interpolated(const int32_t *table, uint64_t x)
{
    const int bits = (int)max(64 - leading_zeros(x | 1) - 6, 0);
    const int32_t *lower = table + 32 * bits + (x >> bits);
    return lower[0] +
           ((lower[1] - (int64_t)lower[0]) * (int64_t)((x & ((UINT64_C(1) << bits) - 1)) << 16 >> bits) >> 16);
}

/* y = round(x * table(the window's sum of squares)) + output_zero, with x less its zero point. y is not x. */
INLINE void integer_lrn(bool int16, const timl_integer_lrn_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *table = address(&op->table, frame), zero = (int32_t)op->input_zero;
    const dim high = int16 ? INT16_MAX : INT8_MAX;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const range rows = within(s.row - op->row_radius, 2 * op->row_radius + 1, in.rows);
        const range cols = within(s.col - op->col_radius, 2 * op->col_radius + 1, in.cols);
        for (dim c = s.begin; c < s.end; c++) {
            const range channels = within(c - op->channel_radius, 2 * op->channel_radius + 1, in.channels);
            uint64_t squares = 0;
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = cols.begin; col < cols.end; col++) {
                    const void *pixel = integers_at(int16, &in, s.sample, row, col);
                    for (dim i = channels.begin; i < channels.end; i++) {
                        const int32_t x = integer_at(int16, pixel, i) - zero;
                        squares += (uint32_t)(x * x);
                    }
                }
            const int64_t y = (integer_at(int16, integers_of(int16, &in, &s), c) - zero) * interpolated(table, squares);
            const dim steps = (dim)((y + (1 << 19) - (y < 0)) >> 20) + op->output_zero;
            set_integer(int16, integers_of(int16, &out, &s), c, (int32_t)max(min(steps, high), -high - 1));
        }
    }
}

KERNEL(integer_lrn) { IN_ITS_WIDTH(&op->output, integer_lrn, op, frame); }
