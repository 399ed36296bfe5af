/* What the direct convolution's kernels share. */
#pragma once

#include "sparse.h"
#include "sweep.h"

enum { FLOAT = sizeof(float) };

INLINE sparsity sparsity_in(const timl_view *marks, const timl_view *segments, const timl_frame *frame)
{
    float *packed = scratch(segments, frame);
    return (sparsity){1, false, scratch(marks, frame), packed, packed ? packed + SEGMENT * SPARSE_WIDTH : NULL};
}

INLINE void multiply_either(const product *p, bool skips, sparsity *s)
{
    if (skips && fills_a_sparse_strip(p->width))
        multiply_sparse(p, s);
    else
        multiply(p);
}

/* The output channels whose weights a shard reads going forward. */
INLINE range own_outputs(dim outputs, const timl_frame *frame)
{
    const range strips = shard_of(ceil_div(outputs, TILE_WIDTH), frame);
    return (range){strips.begin * TILE_WIDTH, min(strips.end * TILE_WIDTH, outputs)};
}
