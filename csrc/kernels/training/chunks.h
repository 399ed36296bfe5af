/* Long sums go a chunk of pixels at a time: the chunk stays in cache while each vector of channels visits it,
 * and rounding error grows with the number of chunks, not of pixels. */
#pragma once

#include "kernels/kernel.h"

enum { CHUNK_PIXELS = 16 };

typedef struct {
    const float *data;
    dim count, step;
} chunk;

/* Pixels are numbered through the whole batch. A chunk stays within a sample, unless each has just one. */
INLINE chunk chunk_at(const map *m, dim first, dim end)
{
    assert(m->rows == 1 && !m->values.half);
    const dim count = min(CHUNK_PIXELS, end - first), col = first % m->cols;
    const float *data = pixel(m, first / m->cols, 0, col).data;
    return m->cols == 1 ? (chunk){data, count, m->sample_stride} : (chunk){data, min(count, m->cols - col), m->col_stride};
}

/* Fetches the same place in the next chunk: hardware does not foresee this order. */
ALWAYS_INLINE void fetch_ahead(const float *p, dim step)
{
    __builtin_prefetch((const void *)((uintptr_t)p + sizeof(float) * CHUNK_PIXELS * (uintptr_t)step), 0, 2);
}

ALWAYS_INLINE vec read_chunk(const chunk *k, dim index, dim channel, dim n)
{
    const float *p = k->data + index * k->step + channel;
    fetch_ahead(p, k->step);
    return vec_load_n(p, n);
}
