/* int8 ops that keep pixels apart. An output may be an input. */
#include "integer.h"

INLINE int8_t *bytes_of(const map *m, const span *s) { return bytes_at(m, s->sample, s->row, s->col); }

/* y[c] = limited(scaled(bias[c] + weight[c] * x[c])). With `biases`, each pixel has its own. */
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
            const factor f = factors_at(table, c);
            const ivec product =
                ivec_load_int8(bytes_of(&in, &s) + c, s.end - c) * ivec_load(scaler_row(table, WEIGHT_ROW, c));
            const ivec sum = ivec_add(ivec_load(bias), product);
            ivec_store_int8(bytes_of(&out, &s) + c, limited(scaled(sum, &f), &l), s.end - c);
        }
}

INLINE ivec operand(const int8_t *pixel, bool one_channel, dim channel, dim n)
{
    return one_channel ? ivec_splat(*pixel) : ivec_load_int8(pixel + channel, n);
}

/* Adds fours of vectors from the start of two runs, and says how many values those were.
 *
 * The input with the larger scale has a factor of exactly a half. The other's product, of 9 bits with 31, is made in
 * two parts. */
INLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                       dim count)
{
    enum { LOW_BITS = 11 };
    const int32_t *multipliers = scaler_row(table, MULTIPLIER_ROW, 0), *shifts = scaler_row(table, SHIFT_ROW, 0);
    const bool other_is_larger = multipliers[1] == 1 << 30 && shifts[1] == 0;
    const int8_t *larger = other_is_larger ? b : a, *smaller = other_is_larger ? a : b;
    const int32_t larger_zero = (int32_t)(other_is_larger ? op->other_zero : op->input_zero);
    const int32_t smaller_zero = (int32_t)(other_is_larger ? op->input_zero : op->other_zero);
    const factor f = factor_at(table, !other_is_larger);
    const ivec upper = f.multiplier >> LOW_BITS, lower = f.multiplier & ((1 << LOW_BITS) - 1);
    const rescaler r = rescaler_of(factor_at(table, 2), op->output_zero, op->low, op->high);
    assert(multipliers[other_is_larger] == 1 << 30 && shifts[other_is_larger] == 0 && shifts[!other_is_larger] <= 0);
    dim c = 0;
    for (; c + 4 * VEC_LANES <= count; c += 4 * VEC_LANES) {
        int8_t *to[4];
        ivec sums[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const ivec x = ivec_load_int8(smaller + c + i * VEC_LANES, VEC_LANES) - smaller_zero;
            const ivec high = x * upper + ((x * lower + (1 << (LOW_BITS - 1))) >> LOW_BITS);
            sums[i] = (high + f.half + (high >> 31 & f.rounds)) >> f.right;
            sums[i] += (ivec_load_int8(larger + c + i * VEC_LANES, VEC_LANES) - larger_zero) * (1 << 19);
            to[i] = y + c + i * VEC_LANES;
        }
        store_four_rescaled(to, sums, &r);
    }
    return c;
}

/* With a and b less their zero points, and the three factors of `scalers`:
 *   ADD       limited(scaled_2(scaled_0(a << 20) + scaled_1(b << 20)))
 *   MULTIPLY  limited(scaled_2(a * b))
 *   MAXIMUM   limited(max(a, b)), where all three maps have one scale */
KERNEL(integer_combine)
{
    enum { HEADROOM = 1 << 20 };
    const map in = map_of(&op->input, frame), other = map_of(&op->other, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const factor of_input = factor_at(table, 0), of_other = factor_at(table, 1), of_result = factor_at(table, 2);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const int32_t input_zero = (int32_t)op->input_zero, other_zero = (int32_t)op->other_zero;
    const bool narrow_input = !op->input.channel_stride, narrow_other = !op->other.channel_stride;
    const dim operation = op->operation;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int8_t *first = bytes_of(&in, &s), *second = bytes_of(&other, &s);
        int8_t *y = bytes_of(&out, &s);
        dim c = s.begin;
        if (operation == TIML_ADD && !narrow_input && !narrow_other)
            c += add_in_bulk(op, table, first + c, second + c, y + c, s.end - c);
        for (; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const ivec a = operand(first, narrow_input, c, n) - input_zero,
                       b = operand(second, narrow_other, c, n) - other_zero;
            const ivec result =
                operation == TIML_ADD
                    ? scaled(scaled(a * HEADROOM, &of_input) + scaled(b * HEADROOM, &of_other), &of_result)
                : operation == TIML_MULTIPLY ? scaled(a * b, &of_result)
                                             : ivec_max(a, b);
            ivec_store_int8(y + c, limited(result, &l), n);
        }
    }
}

/* y = table[x + 128]; `by_channel`, each channel has its own 256. */
KERNEL(lookup)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int8_t *table = (const int8_t *)address(&op->table, frame) + 128;
    const dim step = op->by_channel ? 256 : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int8_t *x = bytes_of(&in, &s);
        int8_t *y = bytes_of(&out, &s);
        for (dim c = s.begin; c < s.end; c++) y[c] = table[c * step + x[c]];
    }
}

INLINE int32_t high_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31); }
INLINE int32_t saturated(int64_t x) { return x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : (int32_t)x; }

/* 1 / (1 + x) for x in [0, 1), both with 31 fraction bits: three steps of Newton's method from 48/17 - 32/17 d,
 * where d = (1 + x) / 2. The estimate has 29 fraction bits. */
static int32_t reciprocal_of_one_plus(int32_t x)
{
    const int32_t d = (int32_t)(((int64_t)x + INT32_MAX + 1) / 2), one = 1 << 29;
    int32_t estimate = 1515870810 + high_product(d, -1010580540);
    for (int step = 0; step < 3; step++)
        estimate += saturated(4 * (int64_t)high_product(estimate, one - high_product(d, estimate)));
    return saturated(2 * (int64_t)estimate);
}

/* For x >= 0. */
INLINE int32_t rounded_shift(int32_t x, int bits) { return (int32_t)((x + (INT64_C(1) << (bits - 1))) >> bits); }

/* y = 256 * e / sum(e) - 128, where table[d] = e, with 31 fraction bits, for a value d below the largest. */
KERNEL(integer_softmax)
{
    enum { SUM_WHOLE_BITS = 12 };
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *exponentials = address(&op->table, frame);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const int8_t *x = bytes_of(&in, &s);
        int8_t *y = bytes_of(&out, &s), largest = x[0];
        for (dim c = 1; c < in.channels; c++) largest = x[c] > largest ? x[c] : largest;
        uint64_t sum = 0;
        for (dim c = 0; c < in.channels; c++)
            sum += (uint64_t)rounded_shift(exponentials[largest - x[c]], SUM_WHOLE_BITS);
        const int unused_bits = leading_zeros(sum), bits_over_one = SUM_WHOLE_BITS + 32 - unused_bits;
        const int32_t share = reciprocal_of_one_plus((int32_t)((sum << unused_bits >> 32) - (UINT64_C(1) << 31)));
        for (dim c = 0; c < in.channels; c++)
            y[c] = (int8_t)min(
                rounded_shift(high_product(share, exponentials[largest - x[c]]), bits_over_one + 23) - 128, 127);
    }
}
