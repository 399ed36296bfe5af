/* An int8 Resize, or a Pad that repeats values. */
#include "integer.h"
#include "kernels/windows/taps.h"

/* As `resample`, with whole weights. The sum has `fraction_bits`, and halves round away from zero. */
KERNEL(integer_resample)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *row_table = address(&op->row_taps, frame), *col_table = address(&op->col_taps, frame);
    const int bits = (int)op->fraction_bits;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const tap_list rows = taps_for(row_table, out.rows, s.row), cols = taps_for(col_table, out.cols, s.col);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            ivec sum = ivec_splat(0);
            for (const weighted_tap *row = rows.first; row < rows.first + rows.count; row++)
                for (const weighted_tap *col = cols.first; col < cols.first + cols.count; col++)
                    sum += (int32_t)(row->weight * col->weight) *
                           ivec_load_int8(bytes_at(&in, s.sample, row->index, col->index) + c, s.end - c);
            if (bits) sum = (sum + ivec_splat(1 << (bits - 1)) + (sum >> 31)) >> bits;
            ivec_store_int8(bytes_at(&out, s.sample, s.row, s.col) + c, sum, s.end - c);
        }
    }
}
