/* An integer Resize, or a Pad that repeats values. */
#include "integer.h"
#include "kernels/windows/taps.h"

/* As `resample`, with whole weights. The sum has `fraction_bits`, and halves round away from zero.
 * That of 16-bit values would overflow, so their low bytes have a sum of their own. */
INLINE void resample_integers(bool int16, const timl_integer_resample_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *row_table = address(&op->row_taps, frame), *col_table = address(&op->col_taps, frame);
    const int bits = (int)op->fraction_bits, split = int16 && bits ? 8 : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const tap_list rows = taps_for(row_table, out.rows, s.row), cols = taps_for(col_table, out.cols, s.col);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            ivec sum = ivec_splat(0), low = sum;
            for (const weighted_tap *row = rows.first; row < rows.first + rows.count; row++)
                for (const weighted_tap *col = cols.first; col < cols.first + cols.count; col++) {
                    const int32_t weight = row->whole_weight * col->whole_weight;
                    const void *pixel = integers_at(int16, &in, s.sample, row->index, col->index);
                    const ivec x = load_integers(int16, pixel, c, s.end - c);
                    sum += weight * (x >> split);
                    low += weight * (x & ivec_splat((1 << split) - 1));
                }
            if (bits) {
                const ivec negative = (sum + (low >> split)) >> 31;
                sum = (sum + ((low + ivec_splat(1 << (bits - 1)) + negative) >> split)) >> (bits - split);
            }
            store_integers(int16, integers_of(int16, &out, &s), c, sum, s.end - c);
        }
    }
}

KERNEL(integer_resample) { IN_ITS_WIDTH(&op->output, resample_integers, op, frame); }
