/* An int8 scale and shift for each channel. The output may be the input. */
#include "integer.h"

/* y[c] = clamp(requantize(bias[c] + weight[c] * x[c])). With `biases`, each pixel has its own. */
KERNEL(integer_scale)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const int32_t *biases = address(&op->biases, frame);
    if (!biases) biases = scaler_row(table, BIAS_ROW, 0);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out))
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const int32_t *bias = biases + s.row * op->biases.row_stride + s.col * op->biases.col_stride + c;
            const fixed_point f = factors_at(table, c);
            const ivec weighted_input =
                ivec_load_int8(bytes_of(&in, &s) + c, s.end - c) * ivec_load(scaler_row(table, WEIGHT_ROW, c));
            const ivec sum = ivec_add(ivec_load(bias), weighted_input);
            ivec_store_int8(bytes_of(&out, &s) + c, clamp(requantize(sum, &f), &l), s.end - c);
        }
}
