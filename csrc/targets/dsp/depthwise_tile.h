/* The DSP instructions' depthwise tiles, which take two taps in each product. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"
#include "planes_of_two.h"

enum { STAGED_OFFSET = 0 };

/* Four channels of one pixel. */
ALWAYS_INLINE void sum_window(bool int16, const plane_job *job, const int8_t *x, uint32_t *sums)
{
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    const int8_t *w = job->weights;
    for (const dim *tap = job->taps, *end = tap + job->tap_count; tap < end; tap += 2, w += 8) {
        const int8_t *a = x + tap[0], *b = x + tap[1];
        UNROLL for (int pair = 0; pair < 2; pair++) {
            const uint32_t first = word_from(a + (int16 ? 4 * pair : 0)),
                           second = word_from(b + (int16 ? 4 * pair : 0));
            const uint32_t by = aligned_word(w + 4 * pair),
                           bytes = pair ? high_halves(first, second) : low_halves(first, second);
            const uint32_t even = int16 ? low_halves(first, second) : sxtb16(bytes);
            const uint32_t odd = int16 ? high_halves(first, second) : sxtb16_ror8(bytes);
            totals[2 * pair] = smlad(totals[2 * pair], even, sxtb16(by));
            totals[2 * pair + 1] = smlad(totals[2 * pair + 1], odd, sxtb16_ror8(by));
        }
    }
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) sums[c] = totals[c];
}

INLINE bool has_a_plane_tile(const timl_scalar_depthwise_op *op, const requantization *r, dim count)
{
    return (void)r, (void)count, HAS_PLANES_OF_TWO && op->block == 2;
}
