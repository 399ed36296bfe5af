/* Quantises 16-bit samples with no float, to the very integers that `quantized` gives. The output may be the input. */
#include "kernels/integer/integer.h"

/* How far below k + 1/2 a quotient may be, for a float division to round it up to that. It counts as `excess` does. */
INLINE int32_t rounding_slack(int32_t k, int32_t mantissa)
{
    int shift = 24;
    for (; k; k >>= 1) shift--;
    return mantissa >> shift;
}

/* round((float)x / scale), for a magnitude x. The scale is 2 * mantissa / unit, and `reciprocal` guesses a little low.
 */
INLINE int32_t steps_in(const timl_quantize_int16_op *op, uint32_t x)
{
    if (x > (uint32_t)op->largest) return UINT16_MAX;
    const int32_t mantissa = op->mantissa;
    int32_t k = (int32_t)(x * (uint32_t)op->reciprocal >> op->shift);
    /* (x / scale - k - 1/2) * 2 * mantissa is small, so the products may wrap. */
    int32_t excess = (int32_t)(x * (uint32_t)op->unit - (uint32_t)(2 * k + 1) * (uint32_t)mantissa);
    for (; excess >= 0; excess -= 2 * mantissa) k++;
    const bool is_near = excess + (mantissa >> 8) >= 0;
    return is_near && excess + rounding_slack(k, mantissa) >= 0 ? k + 1 : k;
}

KERNEL(quantize_int16)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const bool int16 = is_int16(&op->output);
    const dim high = int16 ? INT16_MAX : INT8_MAX;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int16_t *x = integers_of(true, &in, &s);
        void *y = integers_of(int16, &out, &s);
        for (dim c = s.begin; c < s.end; c++) {
            const int32_t steps = steps_in(op, (uint32_t)max(x[c], -x[c]));
            set_integer(int16, y, c, min(max(op->output_zero + (x[c] < 0 ? -steps : steps), -high - 1), high));
        }
    }
}
