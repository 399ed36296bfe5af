/* Integer sums, products and maxima. The output may be an input. */
#include "integer.h"

#include "add_in_bulk.h"

INLINE ivec integer_operand(bool int16, const void *pixel, bool one_channel, dim channel, dim n)
{
    return one_channel ? ivec_splat(integer_at(int16, pixel, 0)) : load_integers(int16, pixel, channel, n);
}

/* With a and b less their zero points, and the three factors of `scalers`:
 *   ADD       clamp(requantize_2(requantize_0(a << 20) + requantize_1(b << 20))), or in 16 bits with 15 for 20
 *   MULTIPLY  clamp(requantize_2(a * b))
 *   MAXIMUM   clamp(max(a, b)), where all three maps have one scale */
INLINE void combine_integers(bool int16, const timl_integer_combine_op *op, const timl_frame *frame)
{
    const int32_t headroom = int16 ? 1 << 15 : 1 << 20;
    const map in = map_of(&op->input, frame), other = map_of(&op->other, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const fixed_point of_input = factor_at(table, 0), of_other = factor_at(table, 1), of_result = factor_at(table, 2);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const int32_t input_zero = (int32_t)op->input_zero, other_zero = (int32_t)op->other_zero;
    const bool narrow_input = !op->input.channel_stride, narrow_other = !op->other.channel_stride;
    const bool pixels_adjoin = !narrow_input && !narrow_other && op->input.col_stride == out.channels &&
                               op->other.col_stride == out.channels && op->output.col_stride == out.channels;
    const dim operation = op->operation;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int8_t *first = integers_of(int16, &in, &s), *second = integers_of(int16, &other, &s);
        int8_t *y = integers_of(int16, &out, &s);
        /* Pixels that adjoin are one run. */
        const dim pixels = pixels_adjoin ? pixels_ahead(&s, &out) : 1, end = s.end + (pixels - 1) * out.channels;
        pass_over(&s, &out, pixels);
        dim c = s.begin;
        if (!int16 && operation == TIML_ADD && !narrow_input && !narrow_other)
            c += add_in_bulk(op, table, first + c, second + c, y + c, end - c);
        for (; c < end; c += VEC_LANES) {
            const dim n = end - c;
            const ivec a = integer_operand(int16, first, narrow_input, c, n) - input_zero,
                       b = integer_operand(int16, second, narrow_other, c, n) - other_zero;
            const ivec result =
                operation == TIML_ADD
                    ? requantize(requantize(a * headroom, &of_input) + requantize(b * headroom, &of_other), &of_result)
                : operation == TIML_MULTIPLY
                    ? (int16 ? requantize_saturating(a * b, &of_result) : requantize(a * b, &of_result))
                    : ivec_max(a, b);
            store_integers(int16, y, c, clamp(result, &l), n);
        }
    }
}

KERNEL(integer_combine) { IN_ITS_WIDTH(&op->output, combine_integers, op, frame); }
