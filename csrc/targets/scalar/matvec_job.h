/* What a product of one pixel hands to its tile. */
#pragma once

#include "outputs.h"

enum { VECTOR_OUTPUTS = 8 };

/* Some terms, a multiple of four, for some blocks of outputs. */
typedef struct {
    const int8_t *x, *weights;
    dim terms;
    dim block_bytes; /* from one block's weights to the next's */
    uint32_t start;  /* of each sum whose weights are stored with an offset */
    uint32_t *sums, *sums_end;
} vector_part;
