/* What a convolution hands to its tiles.
 *
 * The windows of two pixels are staged together, as a `line`: a word for each term, and then each pixel's offset in the
 * output. A step is two terms. A block's weights are [step][8], in an order of the target's own. */
#pragma once

#include "outputs.h"

/* An exported file says first whether any layer needs the general tile. */
#ifndef TIML_HAS_GENERAL_TILE
#define TIML_HAS_GENERAL_TILE 1
#endif

enum { STEP_BYTES = 2 * BLOCK_OUTPUTS };

/* Some pairs of pixels that follow each other in a row, to be staged from so many runs of terms each. */
typedef struct {
    uint32_t *line;
    const int8_t *first, *second;
    dim pairs;
    uint32_t offset; /* the first pixel's, in the output */
    dim terms;       /* of a run */
    dim runs;
    uint32_t offset_step;
    dim run_extra,
        pair_extra; /* bytes from the end of a run to the next, and from the run after the last to the next pair */
    dim padding;    /* words between a line's runs and its offsets */
} pairs_job;

/* Blocks of outputs, for all the staged pixels. The first five members are those of the first block. */
typedef struct {
    const int8_t *weights;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    int8_t *output;      /* the block's first channel, at the map's first pixel */
    int8_t *last_output; /* the last block's */
    dim factor_step;     /* from block to block */
    dim steps;
    uint32_t *room; /* for a copy of a block's weights, or NULL */
    const uint32_t *lines, *lines_end;
    int32_t rounding;  /* twice the zero point, plus 1 */
    int32_t is_signed; /* 0 if the limits make every negative sum the zero point */
    bool has_odd_lines, general;
    int8_t outputs; /* of a block; only the general tile takes fewer than four */
} blocks_job;

ALWAYS_INLINE bool is_general(const blocks_job *job) { return TIML_HAS_GENERAL_TILE && job->general; }
ALWAYS_INLINE dim outputs_of(const blocks_job *job) { return TIML_HAS_GENERAL_TILE ? job->outputs : BLOCK_OUTPUTS; }
