#include "transpose.h"

enum {
    FEW = 4,    /* lines, which take fewer shuffles to mix directly than as a square */
    LONG = 256, /* a line of so many is worth aligning */
    /* Of the longer side: both sides of so much stay in cache, and are fetched in long runs. */
    STRETCH = VEC_LANES < 16 ? 256 : 1024
};

/* Lane i is value places[i] of some vectors in a row. */
INLINE vec picked(const vec *vectors, int count, ivec places)
{
    const ivec lanes = places % VEC_LANES;
    vec result = vec_permute(vectors[0], lanes);
    UNROLL for (int i = 1; i < count; i++)
        result = vec_select(places / VEC_LANES == i, vec_permute(vectors[i], lanes), result);
    return result;
}

INLINE void interleave(const float *from, dim from_step, float *to, int rows, dim cols)
{
    for (dim left = cols; left > 0; left -= VEC_LANES, from += VEC_LANES, to += rows * VEC_LANES) {
        vec lines[FEW];
        UNROLL for (int row = 0; row < rows; row++) lines[row] = vec_load_n(from + row * from_step, left);
        UNROLL for (int i = 0; i < rows; i++) {
            const ivec index = ivec_lane_numbers() + i * VEC_LANES;
            const dim n = left * rows - i * VEC_LANES;
            if (n > 0) vec_store_n(to + i * VEC_LANES, picked(lines, rows, index % rows * VEC_LANES + index / rows), n);
        }
    }
}

INLINE void deinterleave(const float *from, float *to, dim to_step, dim rows, int cols)
{
    for (dim left = rows; left > 0; left -= VEC_LANES, from += cols * VEC_LANES, to += VEC_LANES) {
        vec mixed[FEW];
        UNROLL for (int i = 0; i < cols; i++) {
            const dim n = left * cols - i * VEC_LANES;
            mixed[i] = n > 0 ? vec_load_n(from + i * VEC_LANES, n) : vec_zero();
        }
        UNROLL for (int col = 0; col < cols; col++)
            vec_store_n(to + col * to_step, picked(mixed, cols, ivec_lane_numbers() * cols + col), left);
    }
}

void take_alternate(const float *from, float *to, dim count)
{
    for (dim left = count; left > 0; left -= VEC_LANES, from += 2 * VEC_LANES, to += VEC_LANES) {
        const dim n = 2 * left - 1;
        const vec pair[] = {vec_load_n(from, n),
                            n > VEC_LANES ? vec_load_n(from + VEC_LANES, n - VEC_LANES) : vec_zero()};
        vec_store_n(to, picked(pair, 2, ivec_lane_numbers() * 2), left);
    }
}

/* `rows` and `cols` count what is left. */
INLINE void turn_square(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols)
{
    vec square[VEC_LANES];
    UNROLL for (int i = 0; i < VEC_LANES; i++)
        square[i] = i < rows ? vec_load_n(from + i * from_step, cols) : vec_zero();
    vec_transpose(square);
    UNROLL for (int i = 0; i < VEC_LANES; i++)
        if (i < cols) vec_store_n(to + i * to_step, square[i], rows);
}

static void turn_squares(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols)
{
    const bool is_wide = cols > rows;
    const dim longer = max(rows, cols), shorter = min(rows, cols);
    /* Long lines that are a power of two apart crowd each other out of cache, so none of their vectors must span two of
     * its lines. */
    const uintptr_t start = is_wide ? (uintptr_t)from : (uintptr_t)to;
    const bool aligns = longer >= LONG && (is_wide ? from_step : to_step) % VEC_LANES == 0;
    const dim head = aligns ? (dim)(-start % sizeof(vec) / sizeof(float)) : 0;
    for (dim first = 0, end = head ? head : STRETCH; first < longer; first = end, end += STRETCH)
        for (dim across = 0; across < shorter; across += VEC_LANES)
            for (dim along = first; along < min(end, longer); along += VEC_LANES) {
                const dim row = is_wide ? across : along, col = is_wide ? along : across;
                const dim down = (is_wide ? rows : min(end, rows)) - row,
                          right = (is_wide ? min(end, cols) : cols) - col;
                const float *corner = from + row * from_step + col;
                if (down >= VEC_LANES && right >= VEC_LANES)
                    turn_square(corner, from_step, to + col * to_step + row, to_step, VEC_LANES, VEC_LANES);
                else if (VEC_LANES > 8 && down >= VEC_LANES && right == VEC_LANES / 2)
                    turn_square(corner, from_step, to + col * to_step + row, to_step, VEC_LANES, VEC_LANES / 2);
                else if (VEC_LANES > 8 && down == VEC_LANES / 2 && right >= VEC_LANES)
                    turn_square(corner, from_step, to + col * to_step + row, to_step, VEC_LANES / 2, VEC_LANES);
                else
                    turn_square(corner, from_step, to + col * to_step + row, to_step, down, right);
            }
}

void transpose(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols)
{
    assert(rows > 0 && cols > 0);
    const dim planes_in = to_step == rows ? rows : 0, planes_out = from_step == cols ? cols : 0;
    if (planes_in == 1 || planes_out == 1)
        memcpy(to, from, sizeof(float) * (size_t)(rows * cols));
    else if (planes_in == 2)
        interleave(from, from_step, to, 2, cols);
    else if (planes_in == 3)
        interleave(from, from_step, to, 3, cols);
    else if (planes_in == 4)
        interleave(from, from_step, to, 4, cols);
    else if (planes_out == 2)
        deinterleave(from, to, to_step, rows, 2);
    else if (planes_out == 3)
        deinterleave(from, to, to_step, rows, 3);
    else if (planes_out == 4)
        deinterleave(from, to, to_step, rows, 4);
    else
        turn_squares(from, from_step, to, to_step, rows, cols);
}
