/* Sums of outer products: sums[r][c] += sum over k < count of a[r][k * a_step] * b[k * b_step + c]. */
#pragma once

#include "operands.h"

typedef struct {
    float *sums;
    dim pitch; /* between their rows */
    const float *a[FLOAT_ROWS], *b;
    dim a_step, b_step;
    dim rows, cols, count;
} outer_products;

/* A quad of cols, for a constant number of `rows` from `first_row` on. */
ALWAYS_INLINE void add_outer_block(const outer_products *o, dim first_row, int rows, dim col, dim n)
{
    const float *a[FLOAT_ROWS], *b = o->b + col;
    quad totals[FLOAT_ROWS];
    const quad first = quad_load(b, n);
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = o->a[first_row + r];
        totals[r] = quad_multiply(first, quad_splat(*a[r]));
    }
    const dim a_step = o->a_step, b_step = o->b_step;
    dim left = o->count - 1;
    if (left) ROLLED do
        {
            b += b_step;
            /* As one offset for all rows, each load would need a sum of its own just before it. */
            UNROLL for (int r = 0; r < rows; r++) a[r] = (const float *)unforeseen((uintptr_t)(a[r] + a_step));
            float by[FLOAT_ROWS];
            UNROLL for (int r = 0; r < rows; r++) by[r] = *a[r];
            const quad terms = quad_load(b, n);
            UNROLL for (int r = 0; r < rows; r++) totals[r] = quad_fma_by(terms, by[r], totals[r], n);
        }
    while (--left);
    const dim pitch = o->pitch;
    float *sums = o->sums + first_row * pitch + col;
    UNROLL for (int r = 0; r < rows; r++)
        quad_store(sums + r * pitch, quad_add(quad_load(sums + r * pitch, n), totals[r]), n);
}

ALWAYS_INLINE void add_outer_quad(const outer_products *o, dim col, dim n)
{
    if (FLOAT_ROWS > 1 && o->rows == FLOAT_ROWS)
        add_outer_block(o, 0, FLOAT_ROWS, col, n);
    else
        ROLLED for (dim r = 0; r < o->rows; r++) add_outer_block(o, r, 1, col, n);
}

NOINLINE void add_outer_products(const outer_products *o)
{
    keep_this_call();
#define ADD_OUTER_QUAD(c, n) add_outer_quad(o, c, n)
    EACH_QUAD(o->cols, ADD_OUTER_QUAD);
}
