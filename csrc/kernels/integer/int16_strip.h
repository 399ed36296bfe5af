/* The products of a strip whose terms are 16-bit values. Its tiles sum in 32 bits while that is safe. */
#pragma once

#include "long_requantizer.h"
#include "strip.h"

enum { INT16_ROWS = VEC_LANES < 16 ? 4 : 8, INT16_VECTORS = 2 };

INLINE ivec plus_four_halves(bool extended, ivec sums, ivec weights, const char *terms)
{
#if DOT_TERMS == 2
    UNROLL for (int pair = 0; pair < 2; pair++) {
#if HAS_DOT_EXTENSION
        if (extended) sums = ivec_dot_halves_extended(sums, ivec_pair(weights, pair), word_at(terms + pair * WORD));
#endif
        if (!extended) sums = ivec_dot(sums, ivec_pair(weights, pair), word_at(terms + pair * WORD));
    }
#else
    (void)extended;
    int16_t halves[WORD];
    memcpy(halves, terms, sizeof halves);
    UNROLL for (int i = 0; i < WORD; i++) sums += ((ivec)((uvec)weights << (24 - 8 * i)) >> 24) * halves[i];
#endif
    return sums;
}

/* Some words of weights, times their terms, for the pixels from `first` on. It starts in the run `*run`, and leaves
 * there the one that comes next. */
INLINE void int16_products(int rows, int vectors, bool extended, const integer_strip *s, dim first, dim column,
                           range words, dim *run, ivec sums[][TILE_VECTORS])
{
    const char *terms[INT16_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        terms[row] = s->staged + s->windows[first + row];
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = ivec_splat(0);
    }
    for (dim word = words.begin; word < words.end; *run += word == (*run + 1) * s->run_words) {
        dim at = s->runs[*run] + (word - *run * s->run_words) * 2 * WORD;
        for (const dim end = min(words.end, (*run + 1) * s->run_words); word < end; word++, at += 2 * WORD) {
            ivec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = weights_at(s, word * TIML_PANEL + in_panels(column + v * VEC_LANES, s->panel));
            UNROLL for (int row = 0; row < rows; row++)
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[row][v] = plus_four_halves(extended, sums[row][v], weights[v], terms[row] + at);
        }
    }
}

/* Where the sums may pass 32 bits. */
typedef struct {
    ivec sums[TILE_VECTORS][INT16_ROWS];
    int64_t totals[TILE_VECTORS][INT16_ROWS][VEC_LANES];
} long_tile;

NOINLINE void add_tile_to_totals(long_tile *tile, dim rows, dim vectors, const long_requantizer *r, bool starts)
{
    keep_this_call();
    for (dim v = 0; v < vectors; v++)
        for (dim row = 0; row < rows; row++) {
            if (starts) start_totals(tile->totals[v][row], r[v].table, r[v].channel);
            add_to_totals(tile->totals[v][row], tile->sums[v][row]);
        }
}

NOINLINE void store_totals(const long_tile *tile, dim rows, dim vectors, const long_requantizer *r,
                           const integer_strip *s, dim first, dim column)
{
    keep_this_call();
    const limits l = limits_of(0, s->op->low, s->op->high);
    for (dim v = 0; v < vectors; v++, column += VEC_LANES)
        for (dim row = 0; row < rows; row++)
            store_halves((int16_t *)s->output + s->pixels[first + row] + s->channel + column,
                         requantize_any_totals(tile->totals[v][row], r + v), &l, s->width - column);
}

/* All pixels, for some vectors of outputs from `column` on. */
INLINE void multiply_int16_by(int rows, int vectors, bool extended, const integer_strip *given, dim column)
{
    const integer_strip own = *given, *s = &own; /* no store can then change it */
    const limits l = limits_of(0, s->op->low, s->op->high);
    const dim words = s->run_count * s->run_words, channel = s->channel + column, width = s->width - column;
    const bool long_sums = s->op->long_sums;
    bool is_quick = words * WORD <= SAFE_TERMS;
    long_requantizer r[TILE_VECTORS];
    long_tile tile;
    UNROLL for (int v = 0; v < vectors; v++) {
        r[v] = long_requantizer_of(s->scalers, channel + v * VEC_LANES, long_sums);
        is_quick &= r[v].is_quick;
    }
    for (dim first = 0; first < s->pixel_count; first += rows) {
        ivec sums[INT16_ROWS][TILE_VECTORS];
        int16_t *y = (int16_t *)s->output + channel;
        for (dim done = 0, run = 0; done < words; done += SAFE_TERMS / WORD) {
            int16_products(rows, vectors, extended, s, first, column, within(done, SAFE_TERMS / WORD, words), &run,
                           sums);
            UNROLL for (int row = 0; row < rows; row++)
                UNROLL for (int v = 0; v < vectors; v++)
                    if (is_quick)
                        store_halves(y + s->pixels[first + row] + v * VEC_LANES,
                                     scaled_total(sums[row][v] + r[v].bias, r + v, long_sums), &l,
                                     v + 1 < vectors ? VEC_LANES : width - v * VEC_LANES);
                    else
                        tile.sums[v][row] = sums[row][v];
            if (!is_quick) add_tile_to_totals(&tile, rows, vectors, r, done == 0);
        }
        if (!is_quick) store_totals(&tile, rows, vectors, r, given, first, column);
    }
}

INLINE void multiply_int16(bool extended, const integer_strip *s)
{
    const bool few = s->pixel_count <= FEW_PIXELS;
    if (few && s->width > (TILE_VECTORS - 1) * VEC_LANES) {
        multiply_int16_by(1, TILE_VECTORS, extended, s, 0);
        return;
    }
    for (dim column = 0; column < s->width;) {
        const bool is_narrow = few || s->width - column <= VEC_LANES;
        if (few)
            multiply_int16_by(1, 1, extended, s, column);
        else if (is_narrow)
            multiply_int16_by(INT16_ROWS, 1, extended, s, column);
        else
            multiply_int16_by(INT16_ROWS, INT16_VECTORS, extended, s, column);
        column += is_narrow ? VEC_LANES : INT16_VECTORS * VEC_LANES;
    }
}

NOINLINE void multiply_int16_strip(const integer_strip *s, bool extended)
{
    keep_this_call();
    if (DOT_TERMS == 2 && HAS_DOT_EXTENSION && extended)
        multiply_int16(true, s);
    else
        multiply_int16(false, s);
}
