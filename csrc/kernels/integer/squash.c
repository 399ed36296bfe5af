/* The sigmoid or the tanh of int16 values. The output may be the input. */
#include "sigmoid.h"

/* x * multiplier / 2^shift is three times the real value, with 12 fraction bits. */
KERNEL(integer_squash)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *table = address(&op->table, frame), multiplier = (int32_t)op->multiplier;
    const int shift = (int)op->shift;
    const int32_t rounding = (int32_t)(UINT32_C(1) << shift >> 1);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int16_t *x = integers_of(true, &in, &s);
        int16_t *y = integers_of(true, &out, &s);
        EACH_VECTOR(s.begin, s.end)
        {
            const ivec tripled = ivec_add(ivec_load_int16(x + c, n) * multiplier, ivec_splat(rounding)) >> shift;
            ivec_store_int16(y + c, op->function == TIML_TANH ? tanh_of(table, tripled) : sigmoid_of(table, tripled),
                             n);
        }
    }
}
