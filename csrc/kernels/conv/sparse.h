/* The register tile's product, for an A that is half zeros or more, as after a ReLU.
 *
 * It takes one row at a time, and only the terms that are not zero. No weight is then used twice in a row, so a segment
 * of B must stay in the first-level cache. Terms are added in the tile's order, so both give the same sums. */
#pragma once

#include "tile.h"

/* A segment is up to SEGMENT terms that lie `step` apart in A. */
enum { SPARSE_WIDTH = TIML_SPARSE_WIDTH, SEGMENT = TIML_SPARSE_SEGMENT };

typedef struct {
    dim step;
    bool in_pairs;   /* two rows take every term that either has */
    uint64_t *marks; /* [segment][row], with a bit for each term that is not zero */
    float *packed;   /* SEGMENT x SPARSE_WIDTH */
    float *running;  /* rows x SPARSE_WIDTH */
} sparsity;

/* Marks the terms of a product whose depth is cut into `blocks`, and says whether skipping beats the tile.
 * Either its terms lie side by side, or its rows do. */
#define mark_terms FOR_ISA(timl_mark_terms)
SHARED bool mark_terms(product p, dim blocks, sparsity *s);

/* The same, but it first judges by a few rows. Where neighbouring rows have their zeros in the same terms, it has the
 * tile skip those instead, and says no. */
#define choose_skipping FOR_ISA(timl_choose_skipping)
SHARED bool choose_skipping(product *p, dim blocks, sparsity *s);

/* Fewer columns do not pay for finding each term. */
INLINE bool fills_a_sparse_strip(dim columns) { return columns > 2 * TIML_PANEL; }

/* How many of the columns that are `left` go together. It avoids leaving too few for another sparse strip. */
INLINE dim strip_width(dim left, bool skips)
{
    if (!skips || !fills_a_sparse_strip(left)) return min(left, TILE_WIDTH);
    const dim panels = ceil_div(left, TIML_PANEL);
    return min(left, panels == 6 || panels == 9 ? 3 * TIML_PANEL : SPARSE_WIDTH);
}

/* For one block, and up to SPARSE_WIDTH columns. `marks` moves on to the next block's. */
#define multiply_sparse FOR_ISA(timl_multiply_sparse)
SHARED void multiply_sparse(const product *p, sparsity *s);
