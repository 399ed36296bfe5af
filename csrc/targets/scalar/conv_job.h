/* What a convolution hands to its tiles.
 *
 * The windows of two pixels are staged together, as a `line`: a word for each term, and then each pixel's offset in the
 * output. A step is two terms. A block's weights are [step][8], in an order of the target's own. */
#pragma once

#include "outputs.h"

enum { STEP_BYTES = 2 * BLOCK_OUTPUTS };

/* One block of outputs, for all the staged pixels. Assembly reads the first ten members. */
typedef struct {
    const int8_t *weights;
    dim steps;
    const uint32_t *lines, *lines_end;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    int8_t *output;   /* the block's first channel, at the map's first pixel */
    int32_t rounding; /* twice the zero point, plus 1 */
    dim skipped;      /* the steps that the first turn of an unrolled loop leaves out */
} block_job;
