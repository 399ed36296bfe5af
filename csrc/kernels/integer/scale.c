/* An integer scale and shift for each channel. The output may be the input. */
#include "long_sums.h"

/* y[c] = clamp(requantize(bias[c] + weight[c] * x[c])). With `biases`, each pixel has its own.
 * In 16 bits it rounds as a convolution does, unless it is to round `as_multiply`. */
INLINE void scale_integers(bool int16, const timl_integer_scale_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const bool rounds_once = int16 && !op->as_multiply;
    const int32_t *biases = address(&op->biases, frame);
    if (!biases) biases = scaler_row(table, BIAS_ROW, 0);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out))
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const int32_t *bias = biases + s.row * op->biases.row_stride + s.col * op->biases.col_stride + c;
            const fixed_point f = factors_at(table, c);
            const ivec x = load_integers(int16, integers_of(int16, &in, &s), c, s.end - c);
            const ivec weighted_input = (ivec)((uvec)x * (uvec)ivec_load(scaler_row(table, WEIGHT_ROW, c)));
            const ivec sum = ivec_add(ivec_load(bias), weighted_input);
            int64_t totals[VEC_LANES] = {0};
            add_to_totals(totals, sum);
            const ivec y = rounds_once ? requantize_totals(totals, table, c, true) : requantize(sum, &f);
            store_integers(int16, integers_of(int16, &out, &s), c, clamp(y, &l), s.end - c);
        }
}

KERNEL(integer_scale) { IN_ITS_WIDTH(&op->output, scale_integers, op, frame); }
