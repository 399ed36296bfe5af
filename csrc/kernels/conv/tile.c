#include "tile.h"

enum { LINE = 64, TERMS_PER_LINE = 4, TERMS_PER_FETCH = TILE_VECTORS > 2 ? 4 : 2, LONG_SUM = 32 };

typedef vec tile_sums[TIML_MOST_TILE_ROWS][TILE_VECTORS];

INLINE void add_term(int rows, int vectors, tile_sums sums, const float *const a[], dim offset, const float *b, dim b_panel)
{
    vec columns[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) columns[v] = vec_load(b + in_panels(v * VEC_LANES, b_panel));
    UNROLL for (int m = 0; m < rows; m++) {
        const vec factor = vec_splat(a[m][offset]);
        UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = vec_fma(factor, columns[v], sums[m][v]);
    }
}

NOINLINE void finish_halves(const product *p, dim row, int rows, tile_sums sums)
{
    EACH_VECTOR(0, p->width) {
        const epilogue e = epilogue_at(p->output, p->output_channel + c, n);
        for (int m = 0; m < rows; m++) finish(&e, p->c_rows[row + m], sums[m][c / VEC_LANES]);
    }
}

INLINE void finish_tile(const product *p, dim row, int rows, int vectors, tile_sums sums)
{
    const sink *out = p->output;
    if (out->map.values.half) {
        tile_sums spilled;
        UNROLL for (int m = 0; m < rows; m++)
            UNROLL for (int v = 0; v < vectors; v++) spilled[m][v] = sums[m][v];
        finish_halves(p, row, rows, spilled);
        return;
    }
    const dim channel = p->output_channel, *c_rows = p->c_rows + row;
    dim left[TILE_VECTORS]; /* only the last vector may not be whole */
    UNROLL for (int v = 0; v < vectors; v++) left[v] = v < vectors - 1 ? VEC_LANES : p->width - v * VEC_LANES;
    /* Each step is left out where it does nothing: after a short sum, they are much of the work. */
    if (out->scale)
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec scale = vec_load_n(out->scale + channel + v * VEC_LANES, left[v]);
            const vec shift = load_or(out->shift, channel + v * VEC_LANES, left[v], 0);
            UNROLL for (int m = 0; m < rows; m++) sums[m][v] = vec_fma(sums[m][v], scale, shift);
        }
    else if (out->shift)
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec shift = vec_load_n(out->shift + channel + v * VEC_LANES, left[v]);
            UNROLL for (int m = 0; m < rows; m++) sums[m][v] += shift;
        }
    if (out->addend.data) {
        const float *addend = (const float *)out->addend.data + channel;
        UNROLL for (int m = 0; m < rows; m++)
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] += vec_load_n(addend + c_rows[m] + v * VEC_LANES, left[v]);
    }
    if (out->low > -INFINITY)
        UNROLL for (int m = 0; m < rows; m++)
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = vec_max(vec_splat(out->low), sums[m][v]);
    if (out->high < INFINITY)
        UNROLL for (int m = 0; m < rows; m++)
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = vec_min(vec_splat(out->high), sums[m][v]);
    float *c = (float *)out->map.values.data + channel;
    UNROLL for (int m = 0; m < rows; m++) {
        float *line = c + c_rows[m];
        UNROLL for (int v = 0; v < vectors; v++) vec_store_n(line + v * VEC_LANES, sums[m][v], left[v]);
    }
}

INLINE float *sums_row(const product *p, dim row)
{
    return p->sums + (p->c_rows && !p->output ? p->c_rows[row] : row * p->sums_stride);
}

/* Asks early for the lines that a tile will end in, so that they arrive while it multiplies. */
INLINE void fetch_results(const product *p, dim row, int rows, int panels)
{
    if (p->output && p->output->map.values.half) return;
    const float *c = p->output ? (const float *)p->output->map.values.data + p->output_channel : p->sums;
    const dim panel = p->output ? TIML_PANEL : p->sums_panel;
    UNROLL for (int m = 0; m < rows; m++)
        UNROLL for (int i = 0; i < panels; i++) __builtin_prefetch(c + p->c_rows[row + m] + i * panel, 1);
}

/* Tiles of one size, down `share` of the rows. `rows` and `vectors` are constants, so the sums stay in
 * registers. The upcoming memory is fetched from `next` on, `step` bytes at a time. Returns how far that got. */
INLINE uintptr_t run_tiles(const product *p, range share, uintptr_t next, uintptr_t step, int rows, int vectors)
{
    const int panels = (vectors * VEC_LANES + TIML_PANEL - 1) / TIML_PANEL;
    const dim b_panel = p->b_panel, sums_panel = p->sums_panel;
    /* Hardware foresees rows that follow one another, and a short sum would end before they came. */
    const bool fetches_results = p->c_rows && p->depth > LONG_SUM;
    for (dim row = share.begin; row < share.end; row += rows) {
        tile_sums sums;
        const float *a[TIML_MOST_TILE_ROWS];
        UNROLL for (int m = 0; m < rows; m++) {
            a[m] = p->a + p->a_rows[row + m];
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = vec_zero();
        }
        if (fetches_results) fetch_results(p, row, rows, panels);

        const float *b = p->b;
        const dim *offset = p->a_depth, *const end = offset + p->depth;
        if (vectors > 1 && p->skips_zeros)
            for (dim count; offset < end; offset += count, b += count * TIML_PANEL) {
                count = min((dim)(end - offset), MARKED_TERMS);
                for (uint64_t left = terms_in_use(a, rows, offset, count); left; left &= left - 1, next += step / TERMS_PER_FETCH) {
                    const dim term = __builtin_ctzll(left);
                    UNROLL for (int i = 0; i < panels; i++) __builtin_prefetch((const void *)(next + (uintptr_t)(i * p->upcoming.stride)), 0, 2);
                    add_term(rows, vectors, sums, a, offset[term], b + term * TIML_PANEL, b_panel);
                }
            }
        else if (step)
            for (const dim *const stop = offset + (p->depth & -TERMS_PER_FETCH); offset < stop; next += step) {
                UNROLL for (int i = 0; i < panels; i++) __builtin_prefetch((const void *)(next + (uintptr_t)(i * p->upcoming.stride)), 0, 2);
                UNROLL for (int k = 0; k < TERMS_PER_FETCH; k++, offset++, b += TIML_PANEL) add_term(rows, vectors, sums, a, *offset, b, b_panel);
            }
        _Pragma("GCC unroll 2") for (; offset < end; offset++, b += TIML_PANEL) add_term(rows, vectors, sums, a, *offset, b, b_panel);

        row = (dim)unforeseen((uintptr_t)row); /* or else each row's offsets would be kept, in no register to spare */
        if (p->resume)
            UNROLL for (int m = 0; m < rows; m++)
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[m][v] += vec_load(sums_row(p, row + m) + in_panels(v * VEC_LANES, sums_panel));
        if (p->output)
            finish_tile(p, row, rows, vectors, sums);
        else
            UNROLL for (int m = 0; m < rows; m++) {
                float *line = sums_row(p, row + m);
                UNROLL for (int v = 0; v < vectors; v++) vec_store(line + in_panels(v * VEC_LANES, sums_panel), sums[m][v]);
            }
    }
    return next;
}

/* One function for each tile that this instruction set has registers for; the others are empty. */
#define EACH_HEIGHT(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors) X(7, vectors) X(8, vectors)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define DEFINE_TILE(rows, vectors) \
    NOINLINE uintptr_t tiles_##rows##x##vectors(const product *p, range share, uintptr_t next, uintptr_t step) \
    { \
        return vectors <= TILE_VECTORS && rows <= TILE_ROWS(vectors) ? run_tiles(p, share, next, step, rows, (int)min(vectors, TILE_VECTORS)) : 0; \
    }
#define CALL_TILE(rows, vectors) case vectors * TIML_MOST_TILE_ROWS + rows: return tiles_##rows##x##vectors(p, share, next, step);
EACH_TILE(DEFINE_TILE)

/* A table of functions would need relocating, and so take static RAM in exported C. */
static uintptr_t run_tiles_of(dim rows, dim vectors, const product *p, range share, uintptr_t next, uintptr_t step)
{
    switch (vectors * TIML_MOST_TILE_ROWS + rows) { EACH_TILE(CALL_TILE) }
    return 0;
}

void multiply(const product *p)
{
    assert(p->rows > 0 && p->width > 0 && p->width <= TILE_WIDTH);
    const dim vectors = ceil_div(p->width, VEC_LANES);
    /* Tiles of nearly equal height: a last tile of one or two rows would wait on its own sums. */
    const dim count = ceil_div(p->rows, TILE_ROWS(vectors)), height = p->rows / count;
    const dim taller = p->rows % count * (height + 1);
    const dim fetches = max(count * (p->depth / TERMS_PER_FETCH), 1);
    const uintptr_t step = (uintptr_t)min(ceil_div(p->upcoming.bytes, fetches), LINE * TERMS_PER_FETCH / TERMS_PER_LINE);
    const uintptr_t next = taller ? run_tiles_of(height + 1, vectors, p, (range){0, taller}, p->upcoming.start, step) : p->upcoming.start;
    run_tiles_of(height, vectors, p, (range){taller, p->rows}, next, step);
}
