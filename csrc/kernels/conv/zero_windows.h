/* Winograd's method spreads a tile's rounding error over all of its outputs. Where a window holds only zeros, that
 * turns an exact 0 into noise, half of which a ReLU lets through with its whole gradient. So those windows are
 * found, and their outputs cleared. */
#pragma once

#include "winograd_transforms.h"

/* Whether any of x[0 .. channels) is not zero. On ordinary data the first few decide. */
INLINE bool any_nonzero(const float *x, dim channels)
{
    for (dim c = 0; c < channels; c += VEC_LANES)
        if (vec_nonzero_bits(vec_load_n(x + c, channels - c))) return true;
    return false;
}

/* Bit row * 4 + col is set where the window of output (row, col) holds only zeros, in a staged square of
 * (size, size, channels) inputs. Strides are in floats. */
static dim zero_windows(int size, const float *square, dim row_stride, dim col_stride, dim channels)
{
    assert(size == 6 || size == 8);
    const int kernel = size - OUTPUT_SIZE + 1;
    /* Every window covers a pixel whose row and col are one short of a multiple of the kernel. */
    bool covered = true;
    for (int row = kernel - 1; row < size; row += kernel)
        for (int col = kernel - 1; col < size; col += kernel)
            covered = covered && any_nonzero(square + row * row_stride + col * col_stride, channels);
    if (covered) return 0;

    unsigned lit[LARGEST_SIZE] = {0}; /* a bit for each col */
    for (int row = 0; row < size; row++)
        for (int col = 0; col < size; col++)
            lit[row] |= (unsigned)any_nonzero(square + row * row_stride + col * col_stride, channels) << col;
    dim blank = 0;
    for (int row = 0; row < OUTPUT_SIZE; row++) {
        unsigned band = 0;
        for (int tap = 0; tap < kernel; tap++) band |= lit[row + tap];
        for (int col = 0; col < OUTPUT_SIZE; col++)
            if ((band >> col & ((1u << kernel) - 1)) == 0) blank |= 1 << (row * OUTPUT_SIZE + col);
    }
    return blank;
}
