/* Integer LayerNorm. */
#include "normalize.h"

INLINE void normalize_integer_pixels(bool int16, const timl_integer_layer_norm_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const void *x = integers_of(int16, &in, &s);
        void *y = integers_of(int16, &out, &s);
        int64_t sum = 0, squares = 0;
        for (dim c = 0; c < in.channels; c++) {
            const int32_t value = integer_at(int16, x, c);
            sum += value;
            squares += value * value;
        }
        const standardiser by =
            standardiser_of(sum, squares, in.channels, mean_fraction_bits(int16), (int64_t)op->eps << op->eps_shift);
        const fixed_point inverse = factor_from(ivec_splat(by.multiplier), ivec_splat(by.shift));
        EACH_VECTOR(0, in.channels)
        {
            const ivec result =
                normalized(int16, load_integers(int16, x, c, n), ivec_splat(by.mean), &inverse, table, c);
            store_integers(int16, y, c, clamp(result, &l), n);
        }
    }
}

KERNEL(integer_layer_norm) { IN_ITS_WIDTH(&op->input, normalize_integer_pixels, op, frame); }
