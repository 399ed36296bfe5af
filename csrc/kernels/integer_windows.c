/* int8 ops that read a neighbourhood and have no weights: pooling, LRN and resampling. */
#include "integer.h"

#include "taps.h"

/* The part of [begin, begin + count) that lies within [0, size). */
INLINE range within(dim begin, dim count, dim size) { return (range){max(begin, 0), min(begin + count, size)}; }

/* Halves round away from zero. Up to 2^23, the float quotient's whole part is exact. */
INLINE ivec divided(ivec sum, dim count)
{
    const ivec negative = sum < 0, size = ivec_select(negative, -sum, sum) + (int32_t)(count / 2);
    const ivec quotient =
        VEC_LANES == 1 || count > 1 << 15 ? size / (int32_t)count : ivec_from(vec_from(size) / (float)count);
    return ivec_select(negative, -quotient, quotient);
}

/* The maximum, or the rounded mean of the int8 values, in which counted padding is the zero point.
 * With `scalers`, a mean is limited(scaled(bias + sum)) instead. */
KERNEL(integer_pool)
{
    const timl_window w = op->window;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const bool mean = op->mean;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const dim top = s.row * w.row_stride - w.top, left = s.col * w.col_stride - w.left;
        const range rows = within(top, w.rows, in.rows), cols = within(left, w.cols, in.cols);
        const dim inside = length(rows) * length(cols);
        const dim counted =
            op->count_padding ? min(w.rows, in.rows + w.bottom - top) * min(w.cols, in.cols + w.right - left) : inside;
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            ivec result = ivec_splat(mean ? (int32_t)((counted - inside) * op->input_zero) : INT8_MIN);
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = cols.begin; col < cols.end; col++) {
                    const ivec x = ivec_load_int8(bytes_at(&in, s.sample, row, col) + c, s.end - c);
                    result = mean ? ivec_add(result, x) : ivec_max(result, x);
                }
            if (table.first) {
                const factor f = factor_at(table, 0);
                result = scaled(ivec_add(result, ivec_splat(*scaler_row(table, BIAS_ROW, 0))), &f);
            } else if (mean) {
                result = divided(result, counted);
            }
            ivec_store_int8(bytes_at(&out, s.sample, s.row, s.col) + c, limited(result, &l), s.end - c);
        }
    }
}

/* A function of `x`, with 20 fraction bits, between its values at 0 to 63 and then at 32 points in each octave. */
INLINE int64_t interpolated(const int32_t *table, uint64_t x)
{
    const int bits = (int)max(64 - leading_zeros(x | 1) - 6, 0);
    const int32_t *lower = table + 32 * bits + (x >> bits);
    return lower[0] +
           ((lower[1] - (int64_t)lower[0]) * (int64_t)((x & ((UINT64_C(1) << bits) - 1)) << 16 >> bits) >> 16);
}

/* y = round(x * table(the window's sum of squares)) + output_zero, with x less its zero point. y is not x. */
KERNEL(integer_lrn)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *table = address(&op->table, frame), zero = (int32_t)op->input_zero;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const range rows = within(s.row - op->row_radius, 2 * op->row_radius + 1, in.rows);
        const range cols = within(s.col - op->col_radius, 2 * op->col_radius + 1, in.cols);
        for (dim c = s.begin; c < s.end; c++) {
            const range channels = within(c - op->channel_radius, 2 * op->channel_radius + 1, in.channels);
            uint64_t squares = 0;
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = cols.begin; col < cols.end; col++) {
                    const int8_t *x = bytes_at(&in, s.sample, row, col);
                    for (dim i = channels.begin; i < channels.end; i++)
                        squares += (uint32_t)((x[i] - zero) * (x[i] - zero));
                }
            const int64_t y = (bytes_at(&in, s.sample, s.row, s.col)[c] - zero) * interpolated(table, squares);
            bytes_at(&out, s.sample, s.row, s.col)[c] =
                (int8_t)max(min((dim)((y + (1 << 19) - (y < 0)) >> 20) + op->output_zero, INT8_MAX), INT8_MIN);
        }
    }
}

/* As `resample`, with whole weights. The sum has `fraction_bits`, and halves round away from zero. */
KERNEL(integer_resample)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *row_table = address(&op->row_taps, frame), *col_table = address(&op->col_taps, frame);
    const int bits = (int)op->fraction_bits;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const taps rows = taps_for(row_table, out.rows, s.row), cols = taps_for(col_table, out.cols, s.col);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            ivec sum = ivec_splat(0);
            for (const tap *row = rows.first; row < rows.first + rows.count; row++)
                for (const tap *col = cols.first; col < cols.first + cols.count; col++)
                    sum += (int32_t)(row->weight * col->weight) *
                           ivec_load_int8(bytes_at(&in, s.sample, row->index, col->index) + c, s.end - c);
            if (bits) sum = (sum + (1 << (bits - 1)) + (sum >> 31)) >> bits;
            ivec_store_int8(bytes_at(&out, s.sample, s.row, s.col) + c, sum, s.end - c);
        }
    }
}
