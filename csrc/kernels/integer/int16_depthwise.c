/* int16 depthwise convolution, with weights as [tap][output channel]. It reads its input where it lies. */
#include "long_sums.h"
#include "nibbles.h"

#include "kernels/windows/inside.h"

/* The inputs of a vector of outputs, where each input makes `repeat` of them. */
INLINE ivec repeated_inputs(const int16_t *pixel, dim channel, dim repeat, dim n)
{
    if (repeat == 1) return ivec_load_int16(pixel + channel, n);
    int32_t lanes[VEC_LANES] = {0};
    for (dim lane = 0; lane < min(n, VEC_LANES); lane++) lanes[lane] = pixel[(channel + lane) / repeat];
    return ivec_load(lanes);
}

/* `x` and `weights` are those of the first tap inside the map. */
INLINE void add_window(const timl_int16_depthwise_op *op, const int16_t *x, const int8_t *weights, dim rows, dim cols,
                       dim channel, dim repeat, dim n, int64_t *totals)
{
    const timl_window *w = &op->window;
    const dim filters = op->output.channels, row_step = w->row_dilation * op->input.row_stride;
    const dim col_step = w->col_dilation * op->input.col_stride;
    ivec sums = ivec_splat(0);
    dim terms = 0;
    for (dim i = 0; i < rows; i++)
        for (dim j = 0; j < cols; j++) {
            sums += repeated_inputs(x + i * row_step + j * col_step, channel, repeat, n) *
                    ivec_load_int8(weights + (i * w->cols + j) * filters + channel, n);
            if (++terms % SAFE_TERMS) continue;
            add_to_totals(totals, sums);
            sums = ivec_splat(0);
        }
    add_to_totals(totals, sums);
}

KERNEL(int16_depthwise)
{
    const timl_window *w = &op->window;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(0, op->low, op->high);
    const int8_t *stored = as_bytes(&op->weights, scratch(&op->unpacked, frame), frame);
    const dim repeat = out.channels / in.channels;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const inside_taps down = rows_under(w, s.row, in.rows), across = cols_under(w, s.col, in.cols);
        const int16_t *x = integers_at(true, &in, s.sample, down.input, across.input);
        const int8_t *weights = stored + (down.tap * w->cols + across.tap) * out.channels;
        int16_t *y = integers_of(true, &out, &s);
        EACH_VECTOR(s.begin, s.end)
        {
            int64_t totals[VEC_LANES];
            start_totals(totals, table, c);
            if (repeat == 1 && n >= VEC_LANES)
                add_window(op, x, weights, down.count, across.count, c, 1, VEC_LANES, totals);
            else
                add_window(op, x, weights, down.count, across.count, c, repeat, n, totals);
            ivec_store_int16(y + c, clamp(requantize_totals(totals, table, c, op->long_sums), &l), n);
        }
    }
}
