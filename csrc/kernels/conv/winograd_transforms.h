/* Winograd's transforms for 4x4 outputs of a 3x3 or 5x5 kernel, on squares of `size` 6 or 8.
 *
 * Read as polynomials, the operands are evaluated at 0, at pairs of points +p and -p, and at infinity:
 *
 *   outputs         = gather(spread(weights) / norm * lift(inputs))
 *   weight gradient = gather(spread(output gradient) * lift(inputs) / norm)
 *   input gradient  = scatter(spread(weights) / norm * spread(output gradient)), where squares overlap
 *
 * `spread` evaluates and `lift` applies the Lagrange polynomials; `gather` and `scatter` are their transposes. Every size is
 * a constant once these are inlined, so the loops and tables fold away. */
#pragma once

#include "kernels/kernel.h"

enum { OUTPUT_SIZE = 4, LARGEST_SIZE = 8 };

typedef struct {
    float points[3];
    float others[3][2]; /* the product of (x^2 - q^2) over the other points q, below its leading 1 */
    float all[3];       /* the same over all points */
    float norms[3];     /* 2 p^2 others(p^2); the norm at 0 is all[0] */
} interpolation;

/* 5/8 and 3/2 lose less to rounding than the usual 1 and 2. */
static const interpolation six = {{0.625f, 1.5f}, {{-2.25f}, {-0.390625f}}, {0.87890625f, -2.640625f}, {-1.45263671875f, 8.3671875f}};
static const interpolation eight = {{1, 2, 0.5f}, {{1, -4.25f}, {0.25f, -1.25f}, {4, -5}}, {-1, 5.25f, -5.25f}, {-4.5f, 90, 1.40625f}};

INLINE const interpolation *interpolation_for(int size) { return size == 6 ? &six : &eight; }

INLINE float term_at(const interpolation *t, int pair, int power, bool normed)
{
    float value = normed ? 1 / t->norms[pair] : 1;
    UNROLL for (int i = 0; i < power; i++) value *= t->points[pair];
    return value;
}

INLINE vec monic(const float *coefficients, int degree, const vec *x)
{
    vec sum = x[2 * degree];
    UNROLL for (int i = 0; i < degree; i++) sum += coefficients[i] * x[2 * i];
    return sum;
}

INLINE void lift(int size, const vec *x, vec *y)
{
    const interpolation *t = interpolation_for(size);
    const int pairs = size / 2 - 1;
    y[0] = monic(t->all, pairs, x);
    y[size - 1] = monic(t->all, pairs, x + 1);
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        const vec even = monic(t->others[pair], pairs - 1, x + 2), odd = monic(t->others[pair], pairs - 1, x + 1);
        y[2 * pair + 1] = even + t->points[pair] * odd;
        y[2 * pair + 2] = even - t->points[pair] * odd;
    }
}

INLINE void spread(int size, int count, bool normed, const vec *x, vec *y)
{
    const interpolation *t = interpolation_for(size);
    const int pairs = size / 2 - 1;
    y[0] = x[0] * (normed ? 1 / t->all[0] : 1);
    y[size - 1] = x[count - 1];
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        vec even = x[0] * term_at(t, pair, 0, normed), odd = x[1];
        UNROLL for (int i = 2; i < count; i += 2) even += x[i] * term_at(t, pair, i, normed);
        UNROLL for (int i = 3; i < count; i += 2) odd += x[i] * term_at(t, pair, i - 1, false);
        y[2 * pair + 1] = even + odd * term_at(t, pair, 1, normed);
        y[2 * pair + 2] = even - odd * term_at(t, pair, 1, normed);
    }
}

INLINE void gather(int size, int count, bool normed, const vec *x, vec *y)
{
    const interpolation *t = interpolation_for(size);
    const int pairs = size / 2 - 1;
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        const vec even = x[2 * pair + 1] + x[2 * pair + 2], odd = x[2 * pair + 1] - x[2 * pair + 2];
        UNROLL for (int i = 0; i < count; i++) {
            const vec term = (i % 2 ? odd : even) * term_at(t, pair, i, normed);
            y[i] = pair ? y[i] + term : term;
        }
    }
    y[0] += x[0] * (normed ? 1 / t->all[0] : 1);
    y[count - 1] += x[size - 1];
}

/* The transpose of `monic`. */
INLINE void add_monic(const float *coefficients, int degree, vec x, vec *y)
{
    y[2 * degree] += x;
    UNROLL for (int i = 0; i < degree; i++) y[2 * i] += coefficients[i] * x;
}

INLINE void scatter(int size, const vec *x, vec *y)
{
    const interpolation *t = interpolation_for(size);
    const int pairs = size / 2 - 1;
    UNROLL for (int i = 0; i < size; i++) y[i] = -vec_zero(); /* adding to this folds away */
    add_monic(t->all, pairs, x[0], y);
    add_monic(t->all, pairs, x[size - 1], y + 1);
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        add_monic(t->others[pair], pairs - 1, x[2 * pair + 1] + x[2 * pair + 2], y + 2);
        add_monic(t->others[pair], pairs - 1, t->points[pair] * (x[2 * pair + 1] - x[2 * pair + 2]), y + 1);
    }
}

typedef enum { LIFT, SPREAD, GATHER, SCATTER } transform;

INLINE void transform_line(transform kind, int size, int count, bool normed, const vec *x, vec *y)
{
    if (kind == LIFT)
        lift(size, x, y);
    else if (kind == SPREAD)
        spread(size, count, normed, x, y);
    else if (kind == GATHER)
        gather(size, count, normed, x, y);
    else
        scatter(size, x, y);
}

/* Applies a transform down the columns, then along the rows, of a square of vectors. `count` is the smaller
 * side of a spread or a gather. Strides are in floats.
 * A square fits in no processor's registers, so unrolling it would only cost build time and instruction cache. */
INLINE void transform_square(transform kind, int size, int count, bool normed, bool add,
                             const float *from, dim from_row, dim from_col, float *to, dim to_row, dim to_col)
{
    const int inputs = kind == SPREAD ? count : size, outputs = kind == GATHER ? count : size;
    vec middle[LARGEST_SIZE][LARGEST_SIZE], x[LARGEST_SIZE], y[LARGEST_SIZE];
    ROLLED for (int col = 0; col < inputs; col++, from += from_col) {
        UNROLL for (int row = 0; row < inputs; row++) x[row] = vec_load(from + row * from_row);
        transform_line(kind, size, count, normed, x, y);
        UNROLL for (int row = 0; row < outputs; row++) middle[row][col] = y[row];
    }
    ROLLED for (int row = 0; row < outputs; row++, to += to_row) {
        transform_line(kind, size, count, normed, middle[row], y);
        UNROLL for (int col = 0; col < outputs; col++)
            vec_store(to + col * to_col, add ? y[col] + vec_load(to + col * to_col) : y[col]);
    }
}
