/* Backward through the layers that join maps value by value. */
#include "kernels/sums.h"

INLINE vec operand(const timl_view *view, values at, dim channel, dim n)
{
    return view->channel_stride ? load(at, channel, n) : vec_splat(vec_lane(load(at, 0, 1), 0));
}

/* output = gradient where input > other, and half of it where they are equal. Operands broadcast as in `combine`,
 * and the output may be the gradient. */
KERNEL(maximum_backward)
{
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const map own = map_of(&op->input, frame), other = map_of(&op->other, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out))
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec a = operand(&op->input, at(&own, &s), c, n), b = operand(&op->other, at(&other, &s), c, n);
            const vec g = load(at(&gradient, &s), c, n);
            store(at(&out, &s), c, vec_select(a == b, 0.5f * g, vec_where(ivec_not(a < b), g)), n);
        }
}

/* The pixels along one axis that an output pixel stands for. */
INLINE range covered(dim index, dim outputs, dim inputs)
{
    return outputs == inputs ? (range){index, index + 1} : (range){0, inputs};
}

/* output = the sum of gradient along each axis that is 1 long in the output. */
KERNEL(broadcast_sums)
{
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const bool across_channels = out.channels < gradient.channels;
    assert(!across_channels || out.channels == 1);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const range rows = covered(s.row, out.rows, gradient.rows), cols = covered(s.col, out.cols, gradient.cols);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim end = across_channels ? gradient.channels : min(c + VEC_LANES, s.end);
            cascade sum = {0};
            for (dim row = rows.begin; row < rows.end; row++)
                for (dim col = cols.begin; col < cols.end; col++)
                    for (dim from = c; from < end; from += VEC_LANES)
                        add_to(&sum, load(pixel(&gradient, s.sample, row, col), from, end - from));
            store(at(&out, &s), c, across_channels ? vec_splat(vec_sum(total_of(&sum))) : total_of(&sum), s.end - c);
        }
    }
}
