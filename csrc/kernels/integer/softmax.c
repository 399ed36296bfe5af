/* int8 softmax. The output may be the input. */
#include "fractions.h"

/* y = 256 * e / sum(e) - 128, where table[d] = e, with 31 fraction bits, for a value d below the largest. */
KERNEL(integer_softmax)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int32_t *exponentials = address(&op->table, frame);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const int8_t *x = bytes_of(&in, &s);
        int8_t *y = bytes_of(&out, &s);
        const int32_t largest = largest_of(false, x, in.channels);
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
