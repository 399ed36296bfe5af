/* The register tile, which does nearly all the arithmetic:
 *
 *   C[c_rows[m] + n] = epilogue(sum over k of A[a_rows[m] + a_depth[k]] * B[k][n])
 *
 * for one strip of at most TILE_WIDTH columns. Stride, dilation, groups and the direction of a convolution
 * are only different tables. */
#pragma once

#include "kernels/kernel.h"

#define TILE_WIDTH (TILE_VECTORS * VEC_LANES)

/* B, and a C that holds weights, lie in panels: rows of TIML_PANEL columns, with `stride` between panels. */
INLINE dim in_panels(dim column, dim stride) { return column / TIML_PANEL * stride + column % TIML_PANEL; }

/* Memory that will be needed next, to fetch meanwhile: a run of `bytes` for each of the product's panels. */
typedef struct {
    uintptr_t start;
    dim bytes, stride;
} wanted;

typedef struct {
    dim rows, width, depth;
    const float *a;
    const dim *a_rows, *a_depth;
    const float *b; /* readable in whole vectors */
    dim b_panel;
    const dim *c_rows; /* NULL for rows of `sums` that follow one another, `sums_stride` apart */

    /* Plain float sums, in whole vectors. With `resume`, the product adds to what they hold. */
    float *sums;
    dim sums_stride, sums_panel;
    bool resume;

    /* Where there is a sink, the result goes through it and not to `sums`, and c_rows index its map. */
    const sink *output;
    dim output_channel;

    wanted upcoming;
    bool skips_zeros; /* a tile leaves out the terms that are zero in all its rows */
} product;

enum { MARKED_TERMS = 64 };

/* A bit for each of `count` terms that is not zero in some row, or that lies apart from its neighbours. */
INLINE uint64_t terms_in_use(const float *const a[], int rows, const dim *offsets, dim count)
{
    uint64_t bits = 0;
    EACH_VECTOR(0, count) {
        const dim lanes = min(n, VEC_LANES), offset = offsets[c];
        ivec any = ivec_first_n(n);
        if (offsets[c + lanes - 1] - offset == lanes - 1) {
            any = ivec_splat(0);
            UNROLL for (int m = 0; m < rows; m++) any |= bits_of(vec_load_n(a[m] + offset, n));
        }
        bits |= vec_nonzero_bits(vec_with_bits(any)) << c;
    }
    return bits;
}

/* One of `parts` of some memory, for a product of `width` columns to fetch. */
INLINE wanted share_to_fetch(const void *start, dim bytes, dim part, dim parts, dim width)
{
    const dim share = ceil_div(bytes, parts), run = ceil_div(share, ceil_div(width, TIML_PANEL));
    return (wanted){(uintptr_t)start + (uintptr_t)(part * share), run, run};
}

#define multiply FOR_ISA(timl_multiply)
SHARED void multiply(const product *p);
