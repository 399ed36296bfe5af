/* The index of the first largest value along an axis, of floats, halves or integers. */
#include "float_order.h"
#include "integer/integer.h"

#if defined(__SOFTFP__) || defined(__riscv_float_abi_soft)
/* From its bits, so that a file of integer layers links no float routine. */
INLINE float index_as_float(dim index)
{
    if (!index) return 0;
    uint32_t bits = (uint32_t)index, exponent = 149;
    for (; bits >> 24; bits >>= 1) exponent++;
    for (; !(bits >> 23); bits <<= 1) exponent--;
    bits += exponent << 23;
    float real;
    memcpy(&real, &bits, sizeof real);
    return real;
}
#else
INLINE float index_as_float(dim index) { return (float)index; }
#endif

INLINE float index_among_integers(bool int16, const void *x, dim first, dim count, dim step)
{
    dim best = 0;
    int32_t largest = integer_at(int16, x, first);
    for (dim i = 1; i < count; i++)
        if (integer_at(int16, x, first + i * step) > largest) {
            largest = integer_at(int16, x, first + i * step);
            best = i;
        }
    return index_as_float(best);
}

static float index_among_floats(values x, dim count, dim step)
{
    dim best = 0;
    int32_t largest = INT32_MIN;
    for (dim i = 0; i < count; i++) {
        const float value = x.half ? vec_lane(load(x, i * step, 1), 0) : ((const float *)x.data)[i * step];
        const int32_t rank = float_rank(value);
        if (rank > RANK_OF_INFINITY || rank < -RANK_OF_INFINITY) return value;
        if (rank > largest) {
            largest = rank;
            best = i;
        }
    }
    return index_as_float(best);
}

KERNEL(arg_max)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const dim from = offset_in(&in, s.sample, s.row, s.col);
        float *indices = pixel(&out, s.sample, s.row, s.col).data;
        for (dim c = s.begin; c < s.end; c++)
            indices[c] =
                op->input.element == TIML_INT8 || is_int16(&op->input)
                    ? IN_ITS_WIDTH(&op->input, index_among_integers, in.values.data, from + c, op->count, op->step)
                    : index_among_floats(advance(in.values, from + c), op->count, op->step);
    }
}
