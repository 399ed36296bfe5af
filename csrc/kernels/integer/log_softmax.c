/* The logarithm of an integer softmax. The output may be the input. */
#include "fractions.h"

/* Halves round away from zero. */
INLINE int32_t signed_shift(int32_t x, int bits) { return x < 0 ? -rounded_shift(-x, bits) : rounded_shift(x, bits); }

/* With 26 fraction bits, of a sum of at least 1. With s = 2^-1/4, the sum is r * 2^power / s, for an r between s^2
 * and 1. A rational function of r - s then gives the rest. */
static int32_t logarithm(uint64_t sum)
{
    enum { LOG_2 = 1488522236, S = 1805811301, ROOT_HALF = 1518500250, QUARTER = 1 << 23 };
    enum { CUBE = 117049297, SQUARE = 127690142, INNER = 1057819769, SLOPE = 638450708 };
    const int spare_bits = (int)max(33 - leading_zeros(sum), 0);
    const int32_t z = (int32_t)(sum >> spare_bits);
    const int to_half = leading_zeros((uint64_t)z) - 33;
    const int to_root = leading_zeros((uint64_t)high_product(z, ROOT_HALF)) - 33;
    const int32_t r =
        (int32_t)min(saturated(2 * (int64_t)high_product(z << to_half, ROOT_HALF)), saturated((int64_t)z << to_root));
    const int32_t quarters = 4 * (SUM_WHOLE_BITS + spare_bits) - (int32_t)min(4 * to_half + 3, 4 * to_root + 1);
    const int32_t mean = (int32_t)(((int64_t)r + S + 1) / 2), q = 2 * (r - S), square = high_product(q, q);
    const int32_t above = high_product(q, r) + high_product(high_product(q, square), CUBE);
    const int32_t below = high_product(mean, INNER + q + high_product(SQUARE, square)) + high_product(SLOPE, q);
    const int32_t rest = high_product(signed_shift(above, 6), reciprocal_of_one_plus(below));
    return saturated(2 * ((int64_t)high_product(quarters * QUARTER, LOG_2) + rest));
}

/* e^-d is table[d % 256] * table[256 + d / 256], with 31 fraction bits. The first factor of `scalers` gives a distance
 * from the largest value the logarithm's scale, and the second gives their sum the output's.
 * A value more than `farthest` below the largest gives the lowest output. */
INLINE void log_softmax(bool int16, const timl_integer_log_softmax_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *exponentials = address(&op->table, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const fixed_point of_distance = factor_at(table, 0), of_result = factor_at(table, 1);
    const limits l = widest_limits(int16, op->output_zero);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const void *x = integers_of(int16, &in, &s);
        void *y = integers_of(int16, &out, &s);
        const int32_t largest = largest_of(int16, x, in.channels), farthest = (int32_t)op->farthest;
        uint64_t sum = 0;
        for (dim c = 0; c < in.channels; c++) {
            const int32_t d = largest - integer_at(int16, x, c);
            const int32_t e =
                int16 ? high_product(exponentials[d & 255], exponentials[256 + (d >> 8)]) : exponentials[d];
            sum += (uint64_t)rounded_shift(e, SUM_WHOLE_BITS);
        }
        const int32_t log_sum = logarithm(sum) >> op->dropped_bits;
        EACH_VECTOR(0, in.channels)
        {
            const ivec below = load_integers(int16, x, c, n) - largest;
            const ivec distance = requantize(ivec_max(below, ivec_splat(-farthest)), &of_distance);
            const ivec logarithms = ivec_max(distance, ivec_splat(-INT32_MAX + (int32_t)max(log_sum, 0))) - log_sum;
            const ivec result = int16 ? requantize_saturating(logarithms, &of_result)
                                      : (logarithms + (1 << 21) + (logarithms >> 31)) >> 22;
            store_integers(int16, y, c, ivec_select(below < -farthest, l.low, clamp(result, &l)), n);
        }
    }
}

KERNEL(integer_log_softmax) { IN_ITS_WIDTH(&op->output, log_softmax, op, frame); }
