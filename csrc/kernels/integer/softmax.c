/* int8 softmax. The output may be the input. */
#include "integer.h"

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
