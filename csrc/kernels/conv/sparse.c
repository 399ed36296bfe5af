#include "sparse.h"

enum {
    SPARSE_VECTORS = SPARSE_WIDTH / VEC_LANES,
    ROWS = SPARSE_VECTORS < 8 ? 2 : 1, /* at once, so that eight sums take turns */
    ROWS_AHEAD = 2,                    /* rows */
    LINE_BYTES = 64,
    MOST_FETCHES = 4 /* of each panel at a time; more would hold up the work */
};

/* Times, as measured: of a row's term whose weights serve several rows, or only that one; of starting a row's segment.
 */
enum { TERM_COST = 16, LONE_TERM_COST = ROWS > 1 ? 20 : 19, SEGMENT_COST = 160 };
/* Of a row's part in finding a tile's terms; of finishing a row alone, which counts where terms are quick. */
enum { TILE_SEGMENT_COST = 80, ROW_COST = VEC_LANES > 8 ? 256 : 0 };

static dim segment_length(const product *p, dim first, dim step)
{
    const dim most = min(p->depth - first, SEGMENT), *offsets = p->a_depth + first;
    dim count = 1;
    while (count < most && offsets[count] - offsets[count - 1] == step) count++;
    return count;
}

static void mark_along_terms(const product *p, const float *a, dim count, uint64_t *marks)
{
    for (dim row = 0; row < p->rows; row++) {
        const float *terms = a + p->a_rows[row];
        uint64_t bits = 0;
        if (count == SEGMENT)
            UNROLL for (int k = 0; k < SEGMENT; k += VEC_LANES) bits |= vec_nonzero_bits(vec_load(terms + k)) << k;
        else
            for (dim k = 0; k < count; k += VEC_LANES) bits |= vec_nonzero_bits(vec_load_n(terms + k, count - k)) << k;
        marks[row] = bits;
    }
}

/* A lane has the bits of half a segment. */
static void mark_along_rows(const product *p, const float *a, dim count, dim step, uint64_t *marks)
{
    enum { HALF = SEGMENT / 2 };
    for (dim row = 0; row < p->rows; row += VEC_LANES) {
        uvec halves[2] = {0};
        UNROLL for (int part = 0; part < 2; part++)
            for (dim k = min(count, (part + 1) * HALF) - 1; k >= part * HALF; k--)
                halves[part] += halves[part] - (uvec)(vec_load_n(a + p->a_rows[row] + k * step, p->rows - row) != 0);
        for (dim lane = 0; lane < min(VEC_LANES, p->rows - row); lane++)
            marks[row + lane] = (uint64_t)halves[1][lane] << HALF | halves[0][lane];
    }
}

bool mark_terms(product p, dim blocks, sparsity *s)
{
    assert(s->step == 1 || p.a_rows[p.rows - 1] - p.a_rows[0] == p.rows - 1);
    const dim depth = p.depth, *const offsets = p.a_depth;
    uint64_t *marks = s->marks;
    dim alone = 0, paired = 0; /* terms. Neighbouring pixels often have their zeros in the same channels. */
    for (dim block = 0; block < blocks; block++) {
        const range part = part_of(depth, block, blocks);
        p.depth = length(part);
        p.a_depth = offsets + part.begin;
        for (dim first = 0, count; first < p.depth; first += count, marks += p.rows) {
            count = segment_length(&p, first, s->step);
            if (s->step == 1)
                mark_along_terms(&p, p.a + p.a_depth[first], count, marks);
            else
                mark_along_rows(&p, p.a + p.a_depth[first], count, s->step, marks);
            for (dim row = 0; row < p.rows; row++) {
                alone += __builtin_popcountll(marks[row]);
                paired += __builtin_popcountll(marks[row] | marks[min(row ^ 1, p.rows - 1)]);
            }
        }
    }
    s->in_pairs = ROWS > 1 && paired * TERM_COST < alone * LONE_TERM_COST;
    const dim terms = s->in_pairs ? paired * TERM_COST : alone * LONE_TERM_COST;
    return terms + (marks - s->marks) * SEGMENT_COST < p.rows * depth * TERM_COST;
}

bool choose_skipping(product *p, dim blocks, sparsity *s)
{
    enum { TALL = TILE_ROWS(TILE_VECTORS), ROWS_FOR_A_LOOK = 96, MOST_LOOKS = 4 };
    p->skips_zeros = false;
    if (p->rows < TALL) return mark_terms(*p, blocks, s);
    const dim looks = min(ceil_div(p->rows, ROWS_FOR_A_LOOK), MOST_LOOKS);
    dim by_rows = looks * ROW_COST, by_tiles = 0;
    for (dim look = 0; look < looks; look++) {
        const float *a[TALL];
        const dim *rows = p->a_rows + (p->rows - TALL) * (2 * look + 1) / (2 * looks);
        UNROLL for (int m = 0; m < TALL; m++) a[m] = p->a + rows[m];
        for (dim first = 0; first < p->depth; first += MARKED_TERMS) {
            const dim count = min(p->depth - first, MARKED_TERMS), *offsets = p->a_depth + first;
            by_rows += __builtin_popcountll(terms_in_use(a, 1, offsets, count)) * LONE_TERM_COST + SEGMENT_COST;
            by_tiles += __builtin_popcountll(terms_in_use(a, TALL, offsets, count)) * TERM_COST + TILE_SEGMENT_COST;
        }
    }
    const dim dense = looks * p->depth * TERM_COST;
    p->skips_zeros = by_tiles < dense;
    return by_rows < min(by_tiles, dense) && mark_terms(*p, blocks, s);
}

/* Rows of SPARSE_WIDTH, in whole panels. */
static void pack_segment(const product *p, dim first, dim count, float *packed)
{
    for (dim column = 0; column < round_up(p->width, TIML_PANEL); column += VEC_LANES) {
        const float *from = p->b + in_panels(column < p->width ? column : 0, p->b_panel) + first * TIML_PANEL;
        for (dim k = 0; k < count; k++) vec_store(packed + k * SPARSE_WIDTH + column, vec_load(from + k * TIML_PANEL));
    }
}

INLINE float *sums_of(const product *p, dim row)
{
    return p->sums + (p->c_rows && !p->output ? p->c_rows[row] : row * p->sums_stride);
}

/* As the tile does it, so as to round alike. */
INLINE void finish_row(const product *p, const sink *out, dim row, int vectors, vec sums[SPARSE_VECTORS])
{
    const dim channel = p->output_channel;
    dim left[SPARSE_VECTORS];
    /* Only the last panel may not be whole. */
    UNROLL for (int v = 0; v < vectors; v++)
        left[v] = (vectors - v) * VEC_LANES > TIML_PANEL ? VEC_LANES : p->width - v * VEC_LANES;
    if (p->resume)
        UNROLL for (int v = 0; v < vectors; v++)
            if (left[v] > 0) sums[v] += vec_load(sums_of(p, row) + in_panels(v * VEC_LANES, p->sums_panel));
    UNROLL for (int v = 0; v < vectors; v++) {
        const dim column = v * VEC_LANES, n = left[v];
        if (n <= 0) break;
        vec y = sums[v];
        if (!p->output) {
            vec_store(sums_of(p, row) + in_panels(column, p->sums_panel), y);
            continue;
        }
        const dim offset = p->c_rows[row] + channel + column;
        const vec shift = load_or(out->shift, channel + column, n, 0);
        y = out->scale ? vec_fma(y, vec_load_n(out->scale + channel + column, n), shift) : y + shift;
        if (out->addend.data) y += vec_load_n((const float *)out->addend.data + offset, n);
        if (out->low > -INFINITY) y = vec_max(vec_splat(out->low), y);
        if (out->high < INFINITY) y = vec_min(vec_splat(out->high), y);
        vec_store_n((float *)out->map.values.data + offset, y, n);
    }
}

/* Adds the first term that is `left`, and takes it off. */
INLINE void add_next(int vectors, vec sums[SPARSE_VECTORS], uint64_t *left, const float *terms, dim step,
                     const float *packed)
{
    const dim k = __builtin_ctzll(*left);
    const vec factor = vec_splat(terms[k * step]);
    const float *b = (const float *)unforeseen((uintptr_t)(packed + k * SPARSE_WIDTH));
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_fma(factor, vec_load(b + v * VEC_LANES), sums[v]);
    *left &= *left - 1;
}

/* The same for a term of all ROWS at once, which load its weights only once. */
INLINE void add_next_to_all(int vectors, vec sums[ROWS][SPARSE_VECTORS], uint64_t *left, const float *const terms[ROWS],
                            dim step, const float *packed)
{
    const dim k = __builtin_ctzll(*left);
    const float *b = (const float *)unforeseen((uintptr_t)(packed + k * SPARSE_WIDTH));
    UNROLL for (int v = 0; v < vectors; v++) {
        const vec weights = vec_load_once(b + v * VEC_LANES);
        UNROLL for (int m = 0; m < ROWS; m++) sums[m][v] = vec_fma(vec_splat(terms[m][k * step]), weights, sums[m][v]);
    }
    *left &= *left - 1;
}

/* Asks for where a row that is soon to come will end. */
INLINE void fetch_row(const product *p, dim row, int panels)
{
    const float *c =
        p->output ? (const float *)p->output->map.values.data + p->c_rows[row] + p->output_channel : sums_of(p, row);
    UNROLL for (int i = 0; i < panels; i++) __builtin_prefetch(c + i * (p->output ? TIML_PANEL : p->sums_panel), 1);
}

/* Meanwhile it fetches the next segment of B, or after the last one what is upcoming. */
INLINE void add_segment(const product *p, const sparsity *s, dim first, bool is_last, int panels)
{
    const int vectors = panels * TIML_PANEL / VEC_LANES;
    const float *a = p->a + p->a_depth[first], *packed = s->packed;
    const dim step = s->step, rows = p->rows, *a_rows = p->a_rows;
    const uint64_t *marks = s->marks;
    wanted next = {(uintptr_t)(p->b + first * TIML_PANEL) + SEGMENT * LINE_BYTES, SEGMENT * LINE_BYTES,
                   (dim)sizeof(float) * p->b_panel};
    if (is_last) next = p->upcoming;
    const dim lines = min(ceil_div(next.bytes, LINE_BYTES * ceil_div(rows, ROWS)), MOST_FETCHES);
    const uintptr_t end = next.start + (uintptr_t)next.bytes;
    float *running = s->running;
    for (dim row = 0; row < rows; row += ROWS, running += ROWS * SPARSE_WIDTH) {
        const float *terms[ROWS];
        uint64_t left[ROWS];
        vec sums[ROWS][SPARSE_VECTORS];
        for (const uintptr_t stop = next.start + (uintptr_t)(lines * LINE_BYTES); next.start < stop && next.start < end;
             next.start += LINE_BYTES)
            UNROLL for (int panel = 0; panel < panels; panel++)
                __builtin_prefetch((const void *)(next.start + (uintptr_t)(panel * next.stride)), 0, 2);
        UNROLL for (int m = 0; m < ROWS; m++) {
            const dim own = min(row + m, rows - 1), ahead = min(row + m + ROWS_AHEAD, rows - 1);
            if (step == 1)
                UNROLL for (int i = 0; i < SEGMENT / TIML_PANEL; i++)
                    __builtin_prefetch((const void *)((uintptr_t)(a + a_rows[ahead]) + (uintptr_t)(i * LINE_BYTES)));
            if (is_last) fetch_row(p, ahead, panels);
            terms[m] = a + a_rows[own];
            left[m] = marks[own];
            UNROLL for (int v = 0; v < vectors; v++)
                sums[m][v] = first ? vec_load(running + m * SPARSE_WIDTH + v * VEC_LANES) : vec_zero();
        }
        if (ROWS > 1 && s->in_pairs) {
            for (left[0] |= left[ROWS - 1]; left[0];) add_next_to_all(vectors, sums, &left[0], terms, step, packed);
            left[ROWS - 1] = 0;
        }
        while (left[0] && left[ROWS - 1])
            UNROLL for (int m = 0; m < ROWS; m++) add_next(vectors, sums[m], &left[m], terms[m], step, packed);
        UNROLL for (int m = 0; m < ROWS; m++) {
            while (left[m]) add_next(vectors, sums[m], &left[m], terms[m], step, packed);
            if (!is_last)
                UNROLL for (int v = 0; v < vectors; v++)
                    vec_store(running + m * SPARSE_WIDTH + v * VEC_LANES, sums[m][v]);
            else if (row + m < rows)
                finish_row(p, p->output, row + m, vectors, sums[m]);
        }
    }
}

#define DEFINE_SEGMENT(panels) \
    NOINLINE void add_to_##panels##_panels(const product *p, const sparsity *s, dim first, dim count) \
    { \
        if (first + count < p->depth) \
            add_segment(p, s, first, false, panels); \
        else \
            add_segment(p, s, first, true, panels); \
    }
#define EACH_WIDTH(X) X(3) X(4)
EACH_WIDTH(DEFINE_SEGMENT)

void multiply_sparse(const product *p, sparsity *s)
{
    assert(p->depth > 0 && fills_a_sparse_strip(p->width) && p->width <= SPARSE_WIDTH &&
           !(p->output && p->output->map.values.half));
    for (dim first = 0, count; first < p->depth; first += count, s->marks += p->rows) {
        count = segment_length(p, first, s->step);
        pack_segment(p, first, count, s->packed);
        (p->width > 3 * TIML_PANEL ? add_to_4_panels : add_to_3_panels)(p, s, first, count);
    }
}
