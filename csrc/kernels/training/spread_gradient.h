/* Winograd's transform of an output's gradient, which both backward products start from. */
#pragma once

#include "kernels/conv/winograd.h"

/* Reads the band's gradient in squares, with zeros where a tile overhangs the map. */
INLINE void spread_gradient(int size, const layout *l, const map *gradient, range band, dim channel, dim width,
                            float *to, dim tile_step, dim panel, dim position)
{
    for (dim tile = band.begin; tile < band.end; tile++, to += tile_step) {
        const box b = tile_box(l, tile, 1);
        const dim rows = gradient->rows - b.rows.begin, cols = gradient->cols - b.cols.begin;
        const float *corner =
            (const float *)pixel(gradient, b.samples.begin, b.rows.begin, b.cols.begin).data + channel;
        EACH_VECTOR(0, width)
        {
            vec square[OUTPUT_SIZE][OUTPUT_SIZE];
            UNROLL for (int row = 0; row < OUTPUT_SIZE; row++)
                UNROLL for (int col = 0; col < OUTPUT_SIZE; col++)
                    square[row][col] = row < rows && col < cols
                                           ? vec_load_n(corner + offset_in(gradient, 0, row, col) + c, n)
                                           : vec_zero();
            transform_square(SPREAD, size, OUTPUT_SIZE, false, false, (const float *)square, OUTPUT_SIZE * VEC_LANES,
                             VEC_LANES, to + in_panels(c, panel), size * position, position);
        }
    }
}
