/* Winograd's products for a 3x3 kernel on a few tiles, where storing the filters would cost more than using them.
 * A row of each filter is made in registers, and meets several tiles at once. Narrower vectors than 16 lanes come with
 * too few registers, or cannot broadcast as they multiply. */
#pragma once

#include "winograd.h"

enum { SIDE = 6, KERNEL_SIDE = 3, TILES_AT_ONCE = TILE_ROWS(TILE_VECTORS) * TILE_VECTORS / SIDE };

/* A vector of outputs, for one block of the inputs. */
typedef struct {
    const float *weights, *lifted;
    float *sums;
    dim tap_stride, terms, tiles;
    dim ahead; /* floats to the weights that are needed next */
    bool resume;
} few_tiles;

/* What `spread` leaves out unless it is `normed`. */
INLINE float norm_at(int index)
{
    return index == SIDE - 1 ? 1 : 1 / (index ? six.norms[(index - 1) / 2] : six.all[0]);
}

INLINE void multiply_row(int row, const layout *l, const few_tiles *job)
{
    const few_tiles f = *job;
    const dim position = l->tile_position;
    const float *tiles[TILES_AT_ONCE], *weights = f.weights;
    vec sums[SIDE][TILES_AT_ONCE] = {0};
    UNROLL for (int i = 0; i < TILES_AT_ONCE; i++)
        tiles[i] = f.lifted + row * SIDE * position + min(i, f.tiles - 1) * l->depth;
    for (dim term = 0; term < f.terms; term++, weights += TIML_PANEL) {
        vec taps[KERNEL_SIDE], middle[KERNEL_SIDE], line[SIDE];
        /* The rows share the fetching. */
        UNROLL for (int tap = row; tap < KERNEL_SIDE * KERNEL_SIDE; tap += SIDE)
            fetch_taps(1, weights + tap * f.tap_stride, 0, f.ahead);
        UNROLL for (int col = 0; col < KERNEL_SIDE; col++) {
            UNROLL for (int i = 0; i < KERNEL_SIDE; i++)
                taps[i] = vec_load(weights + (i * KERNEL_SIDE + col) * f.tap_stride);
            spread(SIDE, KERNEL_SIDE, false, taps, line);
            middle[col] = line[row];
        }
        spread(SIDE, KERNEL_SIDE, false, middle, line);
        UNROLL for (int col = 0; col < SIDE; col++)
            UNROLL for (int i = 0; i < TILES_AT_ONCE; i++)
                sums[col][i] = vec_fma(vec_splat(tiles[i][col * position + term]), line[col], sums[col][i]);
    }
    UNROLL for (int col = 0; col < SIDE; col++)
        UNROLL for (int i = 0; i < TILES_AT_ONCE; i++) {
            if (i >= f.tiles) continue;
            float *to = f.sums + (row * SIDE + col) * l->output_position + i * TIML_PANEL;
            const vec norm = vec_splat(norm_at(row) * norm_at(col));
            vec_store(to, vec_fma(sums[col][i], norm, f.resume ? vec_load(to) : vec_zero()));
        }
}

#define DEFINE_ROW(row) \
    NOINLINE void multiply_row_##row(const layout *l, const few_tiles *job) { multiply_row(row, l, job); }
#define CALL_ROW(row) multiply_row_##row(l, &part);
#define EACH_ROW(X) X(0) X(1) X(2) X(3) X(4) X(5)
EACH_ROW(DEFINE_ROW)

/* For a strip of `width` outputs, whose weights have `panel` between their panels. */
static void multiply_few_tiles(const layout *l, few_tiles all, dim width, dim panel)
{
    EACH_VECTOR(0, width)
    for (dim tile = 0; tile < all.tiles; tile += TILES_AT_ONCE) {
        few_tiles part = all;
        part.weights += in_panels(c, panel);
        part.lifted += tile * l->depth;
        part.sums += in_panels(c, l->output_panel) + tile * TIML_PANEL;
        part.tiles -= tile;
        if (tile || c % TIML_PANEL) part.ahead = 0;
        EACH_ROW(CALL_ROW)
    }
}
