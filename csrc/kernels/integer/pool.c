/* Integer pooling. */
#include "window_values.h"

#include "bulk.h"

/* The maximum, or the rounded mean of the values, in which counted padding is the zero point.
 * With `scalers`, a mean is clamp(requantize(bias + sum)) instead. Each value of a very large mean first loses
 * `dropped_bits`, so that the sum fits. */
INLINE void pool_integers(bool int16, const timl_integer_pool_op *op, const timl_frame *frame)
{
    const timl_window w = op->window;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const bool mean = op->mean;
    const int dropped = int16 ? (int)op->dropped_bits : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const dim top = s.row * w.row_stride - w.top, left = s.col * w.col_stride - w.left;
        const range rows = within(top, w.rows, in.rows), cols = within(left, w.cols, in.cols);
        const dim inside = length(rows) * length(cols);
        const dim counted =
            op->count_padding ? min(w.rows, in.rows + w.bottom - top) * min(w.cols, in.cols + w.right - left) : inside;
        dim c = s.begin;
        if (!c && length(rows) > 0 && length(cols) > 0) {
            const window_values under = {integers_at(int16, &in, s.sample, rows.begin, cols.begin),
                                         length(rows),
                                         length(cols),
                                         in.row_stride,
                                         in.col_stride,
                                         counted};
            c = pool_in_bulk(int16, op, table, &under, integers_of(int16, &out, &s), s.end);
        }
        for (; c < s.end; c += VEC_LANES) {
            ivec result = ivec_splat(mean ? (int32_t)((counted - inside) * op->input_zero) : INT16_MIN);
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = cols.begin; col < cols.end; col++) {
                    const ivec x = load_integers(int16, integers_at(int16, &in, s.sample, row, col), c, s.end - c);
                    result =
                        mean ? ivec_add(result, (x + ivec_splat(1 << dropped >> 1)) >> dropped) : ivec_max(result, x);
                }
            if (table.first) {
                const fixed_point f = factor_at(table, 0);
                result = requantize(ivec_add(result, ivec_splat(*scaler_row(table, BIAS_ROW, 0))), &f);
            } else if (mean) {
                result = divided(int16, result, counted) * ivec_splat(1 << dropped);
            }
            store_integers(int16, integers_of(int16, &out, &s), c, clamp(result, &l), s.end - c);
        }
    }
}

KERNEL(integer_pool) { IN_ITS_WIDTH(&op->output, pool_integers, op, frame); }
