/* The index of the first largest value along an axis, of floats, halves or integers. */
#include "integer/integer.h"

INLINE float index_among_integers(bool int16, const void *x, dim first, dim count, dim step)
{
    dim best = 0;
    int32_t largest = integer_at(int16, x, first);
    for (dim i = 1; i < count; i++)
        if (integer_at(int16, x, first + i * step) > largest) {
            largest = integer_at(int16, x, first + i * step);
            best = i;
        }
    return (float)best;
}

static float index_among_floats(values x, dim count, dim step)
{
    dim best = 0;
    float largest = 0;
    for (dim i = 0; i < count; i++) {
        const float value = x.half ? vec_lane(load(x, i * step, 1), 0) : ((const float *)x.data)[i * step];
        if (value != value) return value;
        if (i == 0 || value > largest) {
            largest = value;
            best = i;
        }
    }
    return (float)best;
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
